#include "graph/scan.h"

#include "base/numbers.h"
#include "graph/parts.h"

scan_shape scan_axes(builder *b, int heads, int head_size, int groups, int state_size) {
    scan_shape s = {.inner = head_axis(b, "Mamba heads", heads, head_size, NONE)};
    s.groups = head_axis(b, "Mamba groups", groups, state_size, s.inner);
    s.heads = head_axis(b, "Mamba heads", heads, 1, s.inner);
    if (builder_ok(b))
        b->program.axes[s.inner].group = heads / groups * head_size;
    return s;
}

void add_convolution(builder *b, const axis_id parts[CONVOLUTIONS], int taps, weight_id *filters,
                     weight_id *biases) {
    axis_id tap_axis = builder_whole_axis(b, "taps", taps);
    int rows = 0;
    for (int i = 0; i < CONVOLUTIONS; i++)
        rows += builder_channels(b, parts[i]);
    for (int i = 0, first = 0; i < CONVOLUTIONS; first += builder_channels(b, parts[i++])) {
        weight filter = builder_tensor(b, WEIGHT_ARRAY, "conv1d", ".weight", parts[i], tap_axis);
        filter.published.shape = (shape){3, {rows, 1, taps}};
        filters[i] = builder_add_part(b, filter, first, rows);
        if (biases)
            biases[i] = builder_add_part(
                b, builder_tensor(b, WEIGHT_BIAS, "conv1d", ".bias", parts[i], NONE), first, rows);
    }
}

value project_and_scan(builder *b, const scan_shape *s, value x) {
    static const char *const head_tensors[] = {
        [SCAN_A_LOG] = "A_log", [SCAN_SKIP] = "D", [SCAN_DT_BIAS] = "dt_bias"};
    const axis_id outs[] = {[SCAN_Z] = s->inner,
                            [SCAN_X] = s->inner,
                            [SCAN_B] = s->groups,
                            [SCAN_C] = s->groups,
                            [SCAN_DT] = s->heads};
    value parts[COUNT_OF(outs)];
    fused_linear(b, "in_proj", x, COUNT_OF(outs), outs, s->projection_bias, parts);
    if (builder_ok(b))
        b->program.modules[b->program.module_count - 1].kind = MODULE_MIXER_INPUT;

    op fresh = builder_op(b, OP_SCAN, parts[SCAN_Z]);
    memcpy(fresh.inputs, parts, sizeof parts);
    for (size_t i = 0; i < COUNT_OF(head_tensors); i++)
        fresh.weights[i] = builder_add_vector(b, WEIGHT_ARRAY, head_tensors[i], s->heads);
    add_convolution(b, outs + SCAN_X, s->taps, fresh.weights + SCAN_TAPS,
                    s->conv_bias ? fresh.weights + SCAN_CONV_BIASES : NULL);
    fresh.scan.least_step = s->least_step;
    fresh.scan.most_step = s->most_step;
    return builder_emit(b, fresh);
}
