#include "mixture_suite.h"

#include "base/numbers.h"
#include "bounded.h"
#include "experts_case.h"
#include "route_case.h"
#include "scan_case.h"

static void squares_what_is_positive(void **state) {
    const op_suite *suite = *state;
    static const int shapes[][2] = {{1, 1}, {3, 77}, {18, 1203}};
    test_device dev =
        test_device_open_within(suite->backend, suite->options, test_device_limits(0));
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        int rows = shapes[i][0];
        int width = shapes[i][1];
        tensor in = tensor_noise(&dev, rows, width, rows % 2, 1, 9);
        tensor out = tensor_new(&dev, rows, width, rows % 2);
        if (rows > 1)
            *tensor_at(&in, 1, width - 1) = NAN;
        tensor_write(&dev, &in);
        batch step = test_device_prompt(&dev, rows);
        test_device_step(&dev, &step,
                         &(call){OP_POINTWISE, .pointwise = {in.on_device, in.on_device,
                                                             out.on_device, FN_RELU2}},
                         1);
        tensor_read(&dev, &out);
        for (int row = 0; row < rows; row++)
            for (int column = 0; column < width; column++)
                check_close("relu2", row, column, *tensor_at(&out, row, column),
                            bounded_relu2(exactly(*tensor_at(&in, row, column))).value, 0);
    }
    test_device_close(&dev);
}

static void routes(void **state) {
    /* Rows, experts, top_k. */
    static const route_case cases[] = {
        {3, 1, 1, .normalize = true},
        {1, 8, 2, .normalize = true},
        {9, 5, 5, .sigmoid = true},
        {40, 128, 8, .normalize = true},
        {7, 33, 3, .offset = 300}, /* exp overflows */
        {6, 60, 4, .biased = true, .offset = -300},
        {21, 128, 6, .sigmoid = true, .normalize = true, .biased = true},
        {4, MAX_EXPERTS, MAX_ROUTER_TOP_K, .normalize = false},
        {5, 1001, 17, .sigmoid = true, .biased = true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        route_check(*state, cases[i]);
}

static void routes_within_the_best_groups(void **state) {
    /* Rows, experts, top_k, groups, open groups. */
    static const route_case cases[] = {
        {30, 8, 2, 4, 1, .sigmoid = true, .normalize = true, .biased = true},
        {17, 15, 6, 5, 2, .sigmoid = true},
        {8, 12, 3, 2, 2, .biased = true},
        {19, 256, 8, 8, 4, .sigmoid = true, .normalize = true, .biased = true},
        {4, MAX_EXPERTS, 9, MAX_EXPERTS / 2, 40, .sigmoid = true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        route_check(*state, cases[i]);
}

/* Both gated and not. */
static void check_experts(const op_suite *suite, const experts_case *cases, size_t count) {
    for (size_t i = 0; i < 2 * count; i++) {
        experts_case test = cases[i / 2];
        test.gated = i % 2;
        test_device dev =
            test_device_open_within(suite->backend, suite->options, experts_limits(&test));
        experts_outcome got = experts_run(&dev, &test);
        experts_check(&dev, &test, &got, suite->experts_rounding);
        test_device_close(&dev);
    }
}

/* The fields without names are rows; experts and top_k; those held; columns and width. */
static void runs_the_experts_of_a_few_rows(void **state) {
    static const experts_case cases[] = {
        {{0, 1}, 1, 1, {0, 1}, 1, 1, .stored = DTYPE_BF16},
        {{0, 1}, 16, 4, {0, 16}, 128, 64, .stored = DTYPE_BF16},
        {{0, 1}, 8, 3, {0, 8}, 131, 77, .ragged = true, .stored = DTYPE_F16},
        {{0, 5}, 6, 2, {0, 6}, 40, 19, .ragged = true, .stored = DTYPE_F32},
        {{0, 4}, MAX_EXPERTS, MAX_ROUTER_TOP_K, {0, MAX_EXPERTS}, 8, 5, .stored = DTYPE_BF16},
    };
    check_experts(*state, cases, COUNT_OF(cases));
}

static void runs_experts_with_uneven_loads(void **state) {
    const op_suite *suite = *state;
    static const experts_case cases[] = {
        {{0, 37}, 12, 3, {0, 12}, 64, 32, .stored = DTYPE_BF16},
        {{0, TEST_ROWS}, 40, 2, {0, 40}, 21, 11, .ragged = true, .stored = DTYPE_BF16},
        {{0, 70}, 3, 3, {0, 3}, 33, 70, .ragged = true, .stored = DTYPE_F16},
        {{0, 300}, MAX_EXPERTS, 2, {0, MAX_EXPERTS}, 8, 8, .stored = DTYPE_BF16},
        {{0, 140}, 2, 1, {0, 2}, 1301, 9, .stored = DTYPE_BF16},
        {{0, 140}, 2, 1, {0, 2}, 10, 1299, .stored = DTYPE_BF16},
    };
    check_experts(suite, cases, suite->small ? 3 : COUNT_OF(cases));
}

static void gives_zeros_for_experts_held_elsewhere(void **state) {
    static const experts_case cases[] = {
        {{0, 1}, 8, 4, {1, 3}, 48, 16, .stored = DTYPE_BF16},
        {{0, 50}, 9, 3, {2, 7}, 35, 18, .ragged = true, .stored = DTYPE_BF16},
        {{0, 1}, 4, 2, {4, 4}, 24, 16, .stored = DTYPE_BF16},
        {{0, 40}, 4, 2, {2, 2}, 24, 0, .ragged = true, .stored = DTYPE_BF16},
        {{0, 1}, 4, 2, {0, 4}, 24, 0, .stored = DTYPE_BF16},
        {{0, 40}, 4, 2, {0, 4}, 23, 0, .ragged = true, .stored = DTYPE_BF16},
    };
    check_experts(*state, cases, COUNT_OF(cases));
}

static void adds_the_biases_of_experts(void **state) {
    static const experts_case cases[] = {
        {{0, 1}, 8, 4, {0, 8}, 64, 32, .inner_biases = true, .down_bias = true},
        {{0, 5}, 6, 2, {1, 5}, 40, 19, .ragged = true, .inner_biases = true},
        {{0, 70}, 5, 2, {1, 4}, 35, 18, .ragged = true, .inner_biases = true, .down_bias = true},
        {{0, 1}, 4, 3, {1, 4}, 24, 0, .down_bias = true},
        {{0, 40}, 4, 2, {0, 3}, 23, 0, .ragged = true, .inner_biases = true, .down_bias = true},
    };
    check_experts(*state, cases, COUNT_OF(cases));
}

static void weights_the_inputs_of_experts(void **state) {
    static const experts_case cases[] = {
        {{0, 1}, 8, 1, {0, 8}, 64, 32, .weights_input = true},
        {{0, 5}, 6, 2, {1, 5}, 40, 19, .ragged = true, .inner_biases = true, .weights_input = true},
        {{0, 70}, 3, 2, {0, 3}, 35, 18, .ragged = true, .down_bias = true, .weights_input = true},
    };
    check_experts(*state, cases, COUNT_OF(cases));
}

static void check_scan(const op_suite *suite, scan_case test, const step_schedule *schedule) {
    test_device dev = test_device_open_within(suite->backend, suite->options, scan_limits(&test));
    scan_check(&dev, &test, schedule, scan_run(&dev, &test, schedule));
    test_device_close(&dev);
}

/* Prompts in chunks, some shorter than the taps, beside sequences that decode. */
static const step_schedule MIXED = {{{19, 1, 0}, {1, 2, 3}, {1, 1, 1}, {6, 0, 1}, {0, 13, 2}}};
static const step_schedule BRIEF = {{{5, 2}, {1, 1}}};

/* The fields without names are heads, head size, state size, group size and taps. */
static void scans(void **state) {
    static const scan_case cases[] = {
        {{0, 1}, 1, 1, 1, 2, .unbiased = true},
        {{0, 4}, 16, 16, 2, 4, .ragged = false},
        {{5, 9}, 7, 19, 3, 3, .ragged = true},
        {{1, 3}, 37, 5, 8, 4, .unbiased = true, .ragged = true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_scan(*state, cases[i], &MIXED);
}

static void scans_large_heads(void **state) {
    check_scan(*state, (scan_case){{3, 8}, 64, 128, 4, .taps = 4}, &BRIEF);
    check_scan(*state, (scan_case){{0, 2}, 80, MAX_STATE_SIZE, 1, 4, .ragged = true}, &BRIEF);
}

static void scans_with_any_taps(void **state) {
    for (int taps = 2; taps <= MAX_TAPS; taps++)
        check_scan(*state, (scan_case){{0, 2}, 9, 6, 2, taps, .ragged = taps % 2}, &MIXED);
}

static void scans_long_prompts(void **state) {
    static const step_schedule schedule = {{{250, 3}, {131, 1}, {1, 70}, {1, 1}}};
    check_scan(*state, (scan_case){{0, 2}, 8, 16, 2, .taps = 4}, &schedule);
}

static void scans_with_extreme_steps(void **state) {
    check_scan(*state, (scan_case){{0, 5}, 8, 8, 5, 4, .clamped = true}, &MIXED);
    check_scan(*state, (scan_case){{0, 5}, 8, 8, 5, 4, .sharp = true}, &MIXED);
}

static void scan_keeps_nan_to_its_channel(void **state) {
    check_scan(*state, (scan_case){{0, 2}, 8, 8, 2, 4, .poisoned = true}, &MIXED);
}

int mixture_suite_run(const op_suite *suite) {
    void *state = (void *)suite;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(squares_what_is_positive, state),
        cmocka_unit_test_prestate(routes, state),
        cmocka_unit_test_prestate(routes_within_the_best_groups, state),
        cmocka_unit_test_prestate(runs_the_experts_of_a_few_rows, state),
        cmocka_unit_test_prestate(runs_experts_with_uneven_loads, state),
        cmocka_unit_test_prestate(gives_zeros_for_experts_held_elsewhere, state),
        cmocka_unit_test_prestate(adds_the_biases_of_experts, state),
        cmocka_unit_test_prestate(weights_the_inputs_of_experts, state),
        cmocka_unit_test_prestate(scans, state),
        cmocka_unit_test_prestate(scans_large_heads, state),
        cmocka_unit_test_prestate(scans_with_any_taps, state),
        cmocka_unit_test_prestate(scans_long_prompts, state),
        cmocka_unit_test_prestate(scans_with_extreme_steps, state),
        cmocka_unit_test_prestate(scan_keeps_nan_to_its_channel, state),
    };
    return cmocka_run_group_tests_name(suite->name, tests, NULL, NULL);
}
