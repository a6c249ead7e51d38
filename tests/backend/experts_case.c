#include "experts_case.h"

#include "base/numbers.h"
#include "bounded.h"

enum { NAN_ROW = 3 };

static int size_of(infer_range range) {
    return range.end - range.first;
}

step_limits experts_limits(const experts_case *test) {
    step_limits limits = rig_limits(0);
    limits.rows = MAX(size_of(test->rows), limits.sequences);
    limits.experts = test->experts;
    limits.choices = test->choices;
    limits.expert_columns = test->columns;
    limits.expert_width = test->width;
    return limits;
}

static void choose(const experts_case *test, int row, float *route, bool *used) {
    bool taken[MAX_EXPERTS] = {false};
    for (int choice = 0; choice < test->choices; choice++) {
        float luck = noise(3, row, choice);
        bool usual = choice == row % test->choices && row % 8 != 7;
        int expert = usual ? 1 % test->experts : (int)(luck * luck * (float)test->experts);
        while (taken[expert])
            expert = (expert + 1) % test->experts;
        taken[expert] = true;
        used[expert] = true;
        route[choice] = (float)expert;
        route[test->choices + choice] = 1 + noise(4, row, choice);
    }
}

static void make_inputs(rig *bench, const experts_case *test, experts_outcome *made, bool *used) {
    int rows = size_of(test->rows);
    made->in = tensor_new(bench, rows, test->columns, test->ragged);
    made->routes = tensor_new(bench, rows, 2 * test->choices, test->ragged);
    for (int row = 0; row < rows; row++) {
        int number = test->rows.first + row;
        for (int i = 0; i < test->columns; i++)
            *tensor_at(&made->in, row, i) = round_to_bf16(noise(1, number, i) / 2);
        if (number == NAN_ROW)
            *tensor_at(&made->in, row, 0) = NAN;
        choose(test, number, tensor_at(&made->routes, row, 0), used);
    }
    tensor_write(bench, &made->in);
    tensor_write(bench, &made->routes);
}

static matrix_stack make_stack(rig *bench, const experts_case *test, matrix shape, const bool *used,
                               weights *each) {
    matrix_stack stack = {shape, ROUND_UP(bench->backend->matrix_bytes(&shape), DEVICE_ALIGNMENT)};
    size_t bytes = stack.stride * (size_t)size_of(test->held);
    stack.first.data = rig_upload_garbage(bench, bytes);
    for (int i = 0; i < size_of(test->held) && bytes > 0; i++) {
        int expert = test->held.first + i;
        if (!used[expert])
            continue;
        each[i] = (weights){shape, rig_host(bench, shape.rows, shape.columns * sizeof(float))};
        each[i].on_device.data = (char *)stack.first.data + i * stack.stride;
        weights_load(bench, &each[i], test->stored, (expert + 1) * shape.rows);
    }
    return stack;
}

experts_outcome experts_run(rig *bench, const experts_case *test) {
    int rows = size_of(test->rows);
    experts_outcome made = {
        .results = tensor_new(bench, rows, test->choices * test->columns, test->ragged),
        .combined = tensor_new(bench, rows, test->columns, test->ragged),
        .up = rig_host(bench, size_of(test->held), sizeof(weights)),
        .down = rig_host(bench, size_of(test->held), sizeof(weights)),
    };
    bool used[MAX_EXPERTS] = {false};
    make_inputs(bench, test, &made, used);
    weight_format stored = plain_format(test->stored);
    matrix up = bench->backend->choose_format(test->gated ? 2 * test->width : test->width,
                                              test->columns, stored, USE_EXPERTS);
    matrix down = bench->backend->choose_format(test->columns, test->width, stored, USE_EXPERTS);
    experts_args args = {
        .in = made.in.on_device,
        .routes = made.routes.on_device,
        .out = made.results.on_device,
        .up = make_stack(bench, test, up, used, made.up),
        .down = make_stack(bench, test, down, used, made.down),
        .first_expert = test->held.first,
        .experts = size_of(test->held),
        .fn = test->gated ? FN_SWIGLU : FN_RELU2,
    };
    call calls[] = {
        {OP_EXPERTS, .experts = args},
        {OP_COMBINE, .combine = {args.out, args.routes, made.combined.on_device}, .fused = true},
    };
    batch step = rig_prompt(bench, rows);
    rig_step(bench, &step, calls, COUNT_OF(calls));
    tensor_read(bench, &made.results);
    tensor_read(bench, &made.combined);
    return made;
}

static bounded dot(const weights *weight, int row, const bounded *in) {
    int columns = weight->on_device.columns;
    bounded sum = {0};
    for (int i = 0; i < columns; i++)
        add_term(&sum, times(in[i], exactly(weight->values[row * columns + i])), columns);
    return sum;
}

/* The values of one row, on their way through one expert. */
typedef struct {
    bounded *in, *inner;
    double rounding;
} passage;

static void check_result(const experts_case *test, const experts_outcome *got, passage values,
                         int row, int choice) {
    int expert = (int)*tensor_at(&got->routes, row, choice) - test->held.first;
    bool held = expert >= 0 && expert < size_of(test->held) && test->width > 0;
    for (int i = 0; held && i < test->width; i++) {
        const weights *up = &got->up[expert];
        bounded first = dot(up, i, values.in);
        bounded inner = test->gated
                            ? times(bounded_silu(first), dot(up, test->width + i, values.in))
                            : bounded_relu2(first);
        values.inner[i] = with_relative_error(inner, values.rounding);
    }
    for (int i = 0; i < test->columns; i++) {
        bounded wanted = held ? dot(&got->down[expert], i, values.inner) : exactly(0);
        int column = choice * test->columns + i;
        check_close("experts", row, column, *tensor_at(&got->results, row, column), wanted.value,
                    wanted.error);
    }
}

static void check_combined(const experts_case *test, const experts_outcome *got, int row) {
    for (int i = 0; i < test->columns; i++) {
        bounded sum = {0};
        for (int choice = 0; choice < test->choices; choice++) {
            float result = *tensor_at(&got->results, row, choice * test->columns + i);
            float weight = *tensor_at(&got->routes, row, test->choices + choice);
            add_term(&sum, times(exactly(result), exactly(weight)), test->choices);
        }
        check_close("combine", row, i, *tensor_at(&got->combined, row, i), sum.value, sum.error);
    }
}

void experts_check(rig *bench, const experts_case *test, const experts_outcome *got,
                   double rounding) {
    passage values = {rig_host(bench, test->columns, sizeof(bounded)),
                      rig_host(bench, test->width, sizeof(bounded)), rounding};
    for (int row = 0; row < size_of(test->rows); row++) {
        for (int i = 0; i < test->columns; i++)
            values.in[i] = exactly(*tensor_at(&got->in, row, i));
        for (int choice = 0; choice < test->choices; choice++)
            check_result(test, got, values, row, choice);
        check_combined(test, got, row);
    }
}
