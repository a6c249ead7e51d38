#include "delta_suite.h"

#include "base/numbers.h"
#include "delta_case.h"

/* Float32 sums, and the errors of expf compounded over a long prompt. */
#define FLOAT32_BOUND 0x1p-14
/* A chunk rounds q, k, the state, both triangles, and what they multiply. */
enum { ROUNDINGS = 8 };

/* Prompts in pieces, some shorter than the taps, beside sequences that decode. */
static const step_schedule MIXED = {{{19, 1, 0}, {1, 2, 3}, {1, 1, 1}, {6, 0, 1}, {0, 13, 2}}};
static const step_schedule BRIEF = {{{7, 1}, {1, 2}}};
static const step_schedule LONG = {{{170, 3}, {65, 1}, {1, 32}, {1, 1}}};

static void check_within(const op_suite *suite, delta_case test, const step_schedule *schedule,
                         double bound) {
    test_device dev = test_device_open_within(suite->backend, suite->options, delta_limits(&test));
    delta_check(&dev, &test, schedule, delta_run(&dev, &test, schedule), bound);
    test_device_close(&dev);
}

static void check(const op_suite *suite, delta_case test, const step_schedule *schedule) {
    check_within(suite, test, schedule, FLOAT32_BOUND + ROUNDINGS * suite->delta_rounding);
}

/* The fields without names are heads, key size, value size, group size and taps. */
static void delta_takes_any_heads(void **state) {
    static const delta_case cases[] = {
        {{0, 1}, 1, 1, 1, .taps = 2},
        {{0, 4}, 16, 16, 2, .taps = 4},
        {{5, 9}, 19, 7, 3, MAX_TAPS, .ragged = true},
        {{1, 3}, 6, 37, 8, 3, .ragged = true},
        {{0, 9}, 4, 3, 9, .taps = 4},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check(*state, cases[i], &MIXED);
}

static void delta_takes_large_heads(void **state) {
    check(*state, (delta_case){{1, 3}, 128, 128, 2, .taps = 4}, &BRIEF);
    check(*state, (delta_case){{0, 1}, 100, MAX_STATE_SIZE - 6, 1, 4, .ragged = true}, &BRIEF);
    check(*state, (delta_case){{0, 1}, MAX_STATE_SIZE, 72, 1, .taps = 4}, &BRIEF);
}

static void delta_decodes_in_float32(void **state) {
    static const step_schedule schedule = {{{1, 1}, {1, 0, 1}, {1, 1, 1}, {1}, {1, 1}, {1, 1}}};
    check_within(*state, (delta_case){{1, 4}, 21, 18, 2, 4, .ragged = true}, &schedule,
                 FLOAT32_BOUND);
}

static void delta_reads_long_prompts(void **state) {
    check(*state, (delta_case){{0, 2}, 24, 8, 2, .taps = 4}, &LONG);
}

static void delta_is_stable_with_extreme_gates_and_keys(void **state) {
    check(*state, (delta_case){{0, 2}, 8, 8, 2, 4, .sharp = true}, &LONG);
    check(*state, (delta_case){{0, 1}, 16, 8, 1, 4, .repeated = true}, &LONG);
    check(*state, (delta_case){{0, 1}, 8, 8, 1, 4, .keyless = true}, &BRIEF);
}

static void deterministic_delta_has_the_same_bits_for_any_heads_and_steps(void **state) {
    enum { POSITIONS = 24, HEADS = 5, SIZE = 19 };
    static const step_schedule at_once = {{{POSITIONS}}};
    static const step_schedule in_pieces = {{{1, 3}, {1, 1}, {7}, {1}, {13, 9}, {1}}};
    const op_suite *suite = *state;
    group_options options = suite->options;
    options.switches.deterministic = true;
    delta_case test = {{0, HEADS}, 21, SIZE, 3, .taps = 4};
    test_device dev = test_device_open_within(suite->backend, options, delta_limits(&test));
    const float *whole = delta_run(&dev, &test, &at_once);
    delta_check(&dev, &test, &at_once, whole, FLOAT32_BOUND);
    test.heads = (infer_range){2, 4};
    test.ragged = true;
    const float *part = delta_run(&dev, &test, &in_pieces);
    size_t width = (size_t)(test.heads.end - test.heads.first) * SIZE;
    for (size_t position = 0; position < POSITIONS; position++)
        assert_memory_equal(part + position * width,
                            whole + (position * HEADS + test.heads.first) * SIZE,
                            width * sizeof(float));
    test_device_close(&dev);
}

int delta_suite_run(const op_suite *suite) {
    void *state = (void *)suite;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(delta_takes_any_heads, state),
        cmocka_unit_test_prestate(delta_takes_large_heads, state),
        cmocka_unit_test_prestate(delta_decodes_in_float32, state),
        cmocka_unit_test_prestate(delta_reads_long_prompts, state),
        cmocka_unit_test_prestate(delta_is_stable_with_extreme_gates_and_keys, state),
        cmocka_unit_test_prestate(deterministic_delta_has_the_same_bits_for_any_heads_and_steps,
                                  state),
    };
    return cmocka_run_group_tests_name(suite->name, tests, NULL, NULL);
}
