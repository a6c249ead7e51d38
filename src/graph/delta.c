#include "graph/delta.h"

#include "graph/parts.h"
#include "graph/scan.h"

delta_shape delta_axes(builder *b, delta_sizes sizes) {
    delta_shape d = {.values =
                         head_axis(b, "value heads", sizes.value_heads, sizes.value_size, NONE)};
    d.keys = head_axis(b, "key heads", sizes.key_heads, sizes.key_size, d.values);
    d.heads = head_axis(b, "value heads", sizes.value_heads, 1, d.values);
    /* Ranks that share a key head each compute its q and k. */
    if (builder_ok(b))
        b->program.axes[d.values].group = sizes.value_heads / sizes.key_heads * sizes.value_size;
    return d;
}

static void project(builder *b, const delta_shape *d, const axis_id *outs, value x, value *parts) {
    module_id first = b->program.module_count;
    if (d->grouped) {
        int groups = builder_ok(b) ? axis_units(&b->program.axes[d->keys]) : 1;
        grouped_linear(b, "in_proj_qkvz", x, groups, DELTA_B, outs, false, parts);
        grouped_linear(b, "in_proj_ba", x, groups, DELTA_INPUTS - DELTA_B, outs + DELTA_B, false,
                       parts + DELTA_B);
    } else {
        fused_linear(b, "in_proj_qkv", x, DELTA_Z, outs, false, parts);
        parts[DELTA_Z] = linear(b, "in_proj_z", x, outs[DELTA_Z], false);
        parts[DELTA_B] = linear(b, "in_proj_b", x, outs[DELTA_B], false);
        parts[DELTA_A] = linear(b, "in_proj_a", x, outs[DELTA_A], false);
    }
    for (module_id id = first; id < b->program.module_count; id++)
        b->program.modules[id].kind = MODULE_DELTA_INPUT;
}

value project_and_delta(builder *b, const delta_shape *d, value x) {
    const axis_id outs[DELTA_INPUTS] = {d->keys, d->keys, d->values, d->values, d->heads, d->heads};
    value parts[DELTA_INPUTS];
    project(b, d, outs, x, parts);
    if (!builder_ok(b))
        return NONE;

    op fresh = builder_op(b, OP_DELTA, parts[DELTA_V]);
    memcpy(fresh.inputs, parts, sizeof parts);
    axis_id head = builder_whole_axis(b, "head channels", b->program.axes[d->values].unit);
    fresh.weights[DELTA_A_LOG] = builder_add_vector(b, WEIGHT_ARRAY, "A_log", d->heads);
    fresh.weights[DELTA_DT_BIAS] = builder_add_vector(b, WEIGHT_ARRAY, "dt_bias", d->heads);
    /* This gain is stored as it is, whatever the model's other norms do. */
    fresh.weights[DELTA_GAIN] = builder_add_vector(b, WEIGHT_GAIN, "norm.weight", head);
    add_convolution(b, outs, d->taps, fresh.weights + DELTA_TAPS, NULL);
    fresh.delta.epsilon = d->epsilon;
    return builder_emit(b, fresh);
}
