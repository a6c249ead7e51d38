#include "experts_case.h"

#include "base/numbers.h"
#include "bounded.h"
#include "quantized_weights.h"

enum { NAN_ROW = 3 };

static int size_of(infer_range range) {
    return range.end - range.first;
}

step_limits experts_limits(const experts_case *test) {
    step_limits limits = test_device_limits(0);
    limits.rows = MAX(size_of(test->rows), limits.sequences);
    limits.experts = test->experts;
    limits.experts_per_token = test->top_k;
    limits.expert_columns = test->columns;
    limits.expert_width = test->width;
    return limits;
}

static void choose(const experts_case *test, int row, float *route, bool *used) {
    bool taken[MAX_EXPERTS] = {false};
    for (int slot = 0; slot < test->top_k; slot++) {
        float luck = noise(3, row, slot);
        bool usual = slot == row % test->top_k && row % 8 != 7;
        int expert = usual ? 1 % test->experts : (int)(luck * luck * (float)test->experts);
        while (taken[expert])
            expert = (expert + 1) % test->experts;
        taken[expert] = true;
        used[expert] = true;
        route[slot] = (float)expert;
        route[test->top_k + slot] = 1 + noise(4, row, slot);
    }
}

static void make_inputs(test_device *dev, const experts_case *test, experts_outcome *made,
                        bool *used) {
    int rows = size_of(test->rows);
    made->in = tensor_new(dev, rows, test->columns, test->ragged);
    made->routes = tensor_new(dev, rows, 2 * test->top_k, test->ragged);
    for (int row = 0; row < rows; row++) {
        int number = test->rows.first + row;
        for (int i = 0; i < test->columns; i++)
            *tensor_at(&made->in, row, i) = round_to_bf16(noise(1, number, i) / 2);
        if (number == NAN_ROW)
            *tensor_at(&made->in, row, 0) = NAN;
        choose(test, number, tensor_at(&made->routes, row, 0), used);
    }
    tensor_write(dev, &made->in);
    tensor_write(dev, &made->routes);
}

static void load_quantized(test_device *dev, const weights *to, int expert) {
    const matrix *shape = &to->on_device;
    weight_view from = random_view(dev, shape->format, expert + shape->rows, shape->columns);
    for (int i = 0; shape->format.indexed_blocks && i < shape->columns; i++)
        ((uint16_t *)from.index)[i] = (from.index[i] + expert) % shape->format.indexed_blocks;
    from = view_from(from, expert, 0);
    load_into(dev, shape, from);
    for (int i = 0; i < shape->rows * shape->columns; i++)
        to->values[i] = view_value(&from, i / shape->columns, i % shape->columns);
}

static weight_format stored_format(const experts_case *test, weight_format quantized) {
    return format_is_plain(quantized) ? plain_format(test->stored) : quantized;
}

static matrix_stack make_stack(test_device *dev, const experts_case *test, matrix shape,
                               const bool *used, weights *each) {
    matrix_stack stack = {shape, ROUND_UP(dev->backend->matrix_bytes(&shape), DEVICE_ALIGNMENT)};
    size_t bytes = stack.stride * (size_t)size_of(test->held);
    stack.first.data = test_device_upload_garbage(dev, bytes);
    for (int i = 0; i < size_of(test->held) && bytes > 0; i++) {
        int expert = test->held.first + i;
        if (!used[expert])
            continue;
        each[i] =
            (weights){shape, test_device_host(dev, shape.rows, shape.columns * sizeof(float))};
        each[i].on_device.data = (char *)stack.first.data + i * stack.stride;
        if (format_is_plain(shape.format))
            weights_load(dev, &each[i], test->stored, (expert + 1) * shape.rows);
        else
            load_quantized(dev, &each[i], expert);
    }
    return stack;
}

static tensor make_bias(test_device *dev, const experts_case *test, bool wanted, int width,
                        uint32_t seed) {
    if (!wanted || width == 0 || size_of(test->held) == 0)
        return (tensor){0};
    tensor made = tensor_new(dev, size_of(test->held), width, false);
    for (int row = 0; row < made.rows; row++)
        for (int i = 0; i < width; i++)
            *tensor_at(&made, row, i) = noise(seed, test->held.first + row, i);
    tensor_write(dev, &made);
    return made;
}

experts_outcome experts_run(test_device *dev, const experts_case *test) {
    int rows = size_of(test->rows);
    experts_outcome made = {
        .results = tensor_new(dev, rows, test->top_k * test->columns, test->ragged),
        .combined = tensor_new(dev, rows, test->columns, test->ragged),
        .up = test_device_host(dev, size_of(test->held), sizeof(weights)),
        .down = test_device_host(dev, size_of(test->held), sizeof(weights)),
        .gate_bias = make_bias(dev, test, test->inner_biases && test->gated, test->width, 5),
        .up_bias = make_bias(dev, test, test->inner_biases, test->width, 6),
        .down_bias = make_bias(dev, test, test->down_bias, test->columns, 7),
    };
    bool used[MAX_EXPERTS] = {false};
    make_inputs(dev, test, &made, used);
    matrix up =
        dev->backend->choose_format(test->gated ? 2 * test->width : test->width, test->columns,
                                    stored_format(test, test->up_format), USE_EXPERTS);
    matrix down = dev->backend->choose_format(test->columns, test->width,
                                              stored_format(test, test->down_format), USE_EXPERTS);
    experts_args args = {
        .in = made.in.on_device,
        .routes = made.routes.on_device,
        .out = made.results.on_device,
        .up = make_stack(dev, test, up, used, made.up),
        .down = make_stack(dev, test, down, used, made.down),
        .first_expert = test->held.first,
        .experts = size_of(test->held),
        .fn = test->gated ? FN_SWIGLU : FN_RELU2,
        .gate_bias = made.gate_bias.on_device.data,
        .up_bias = made.up_bias.on_device.data,
        .down_bias = made.down_bias.on_device.data,
        .weights_input = test->weights_input,
    };
    combine_args combine = {args.out, args.routes, made.combined.on_device, test->weights_input};
    call calls[] = {
        {OP_EXPERTS, .experts = args},
        {OP_COMBINE, .combine = combine, .fused = true},
    };
    batch step = test_device_prompt(dev, rows);
    test_device_step(dev, &step, calls, COUNT_OF(calls));
    tensor_read(dev, &made.results);
    tensor_read(dev, &made.combined);
    return made;
}

static bounded dot(const experts_case *test, const weights *weight, int row, const bounded *in) {
    int columns = weight->on_device.columns;
    bounded sum = {0};
    for (int i = 0; i < columns; i++) {
        double value = weight->values[row * columns + i];
        add_term(&sum, times(in[i], (bounded){value, test->weight_rounding * fabs(value)}),
                 columns);
    }
    return sum;
}

static bounded with_bias(bounded x, const tensor *bias, int expert, int column) {
    if (bias->rows == 0)
        return x;
    x.value += *tensor_at(bias, expert, column);
    return with_relative_error(x, F32_ERROR);
}

/* The values of one row, on their way through one expert. */
typedef struct {
    bounded *in, *inner;
    double rounding;
} row_values;

static void check_result(const experts_case *test, const experts_outcome *got, row_values values,
                         int row, int slot) {
    int expert = (int)*tensor_at(&got->routes, row, slot) - test->held.first;
    bool held = expert >= 0 && expert < size_of(test->held);
    bounded weight = exactly(*tensor_at(&got->routes, row, test->top_k + slot));
    for (int i = 0; i < test->columns; i++) {
        values.in[i] = exactly(*tensor_at(&got->in, row, i));
        if (test->weights_input)
            values.in[i] = with_relative_error(times(values.in[i], weight), values.rounding);
    }
    for (int i = 0; held && i < test->width; i++) {
        const weights *both = &got->up[expert];
        bounded up = with_bias(dot(test, both, test->gated ? test->width + i : i, values.in),
                               &got->up_bias, expert, i);
        bounded gate = with_bias(dot(test, both, i, values.in), &got->gate_bias, expert, i);
        bounded inner = test->gated ? times(bounded_silu(gate), up) : bounded_relu2(up);
        values.inner[i] = with_relative_error(inner, values.rounding);
    }
    for (int i = 0; i < test->columns; i++) {
        bounded wanted = exactly(0);
        if (held)
            wanted = with_bias(dot(test, &got->down[expert], i, values.inner), &got->down_bias,
                               expert, i);
        int column = slot * test->columns + i;
        check_close("experts", row, column, *tensor_at(&got->results, row, column), wanted.value,
                    wanted.error);
    }
}

static void check_combined(const experts_case *test, const experts_outcome *got, int row) {
    for (int i = 0; i < test->columns; i++) {
        bounded sum = {0};
        for (int slot = 0; slot < test->top_k; slot++) {
            float result = *tensor_at(&got->results, row, slot * test->columns + i);
            float weight =
                test->weights_input ? 1 : *tensor_at(&got->routes, row, test->top_k + slot);
            add_term(&sum, times(exactly(result), exactly(weight)), test->top_k);
        }
        check_close("combine", row, i, *tensor_at(&got->combined, row, i), sum.value, sum.error);
    }
}

void experts_check(test_device *dev, const experts_case *test, const experts_outcome *got,
                   double rounding) {
    row_values values = {test_device_host(dev, test->columns, sizeof(bounded)),
                         test_device_host(dev, test->width, sizeof(bounded)), rounding};
    for (int row = 0; row < size_of(test->rows); row++) {
        for (int slot = 0; slot < test->top_k; slot++)
            check_result(test, got, values, row, slot);
        check_combined(test, got, row);
    }
}
