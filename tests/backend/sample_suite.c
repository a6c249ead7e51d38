#include "sample_suite.h"

#include <math.h>

#include "base/numbers.h"
#include "sample_case.h"

enum { FIRST_TOKEN = 7 };

static vocabulary_cuts whole(const sample_case *c) {
    return (vocabulary_cuts){1, {0, c->vocabulary}};
}

/* Cuts change no bit of the results. It frees the case. */
static void check_case(const op_suite *suite, sample_case c, vocabulary_cuts cuts) {
    sample_results got = sample_case_run(&c, suite, cuts);
    int near_ties = 0;
    sample_case_check(&c, &got, 1, &near_ties);
    assert_in_range(near_ties, 0, 1);
    if (cuts.parts > 1) {
        sample_results uncut = sample_case_run(&c, suite, whole(&c));
        assert_memory_equal(&got, &uncut, sizeof got);
    }
    sample_case_free(&c);
}

static void samples_as_a_sort_would_wherever_the_vocabulary_is_cut(void **state) {
    static const int sizes[][2] = {{1, 1}, {3, 4}, {64, 1}, {257, 3}, {4097, 1}, {9001, 2}};
    for (uint32_t i = 0; i < COUNT_OF(sizes); i++)
        check_case(*state, sample_case_new(sizes[i][0], i),
                   random_cuts(sizes[i][0], sizes[i][1], i));
    check_case(*state, sample_case_new(5030, 9), (vocabulary_cuts){4, {0, 0, 5000, 5030, 5030}});
}

static void samples_from_a_huge_vocabulary(void **state) {
    const op_suite *suite = *state;
    if (suite->small)
        skip();
    sample_case c = sample_case_new(270001, 10);
    check_case(suite, c, whole(&c));
}

/* They are a power of two apart, so that few of a GPU's threads have them all. */
static void finds_the_best_when_they_are_clustered(void **state) {
    sample_case c = sample_case_new(8192, 11);
    for (int row = 0; row < CASE_ROWS; row++) {
        c.params[row].top_k = MAX_TOP_K - 9 * row;
        for (int token = 0; token < c.vocabulary; token++)
            c.logits[row * c.vocabulary + token] =
                noise(3, row, token) + (token % 256 < 5 ? 3.0F : 0);
    }
    check_case(*state, c, whole(&c));
}

static void samples_nothing_from_logits_that_are_not_finite(void **state) {
    static const float faults[] = {NAN, INFINITY, -INFINITY, -NAN};
    for (uint32_t seed = 12; seed < 14; seed++) {
        sample_case c = sample_case_new(5000, seed);
        for (int row = 0; row < CASE_ROWS - 1; row++)
            c.logits[(size_t)row * (c.vocabulary + 800)] = faults[row % 4];
        check_case(*state, c, (vocabulary_cuts){3, {0, 100, 4500, 5000}});
    }
}

/* The tokens here were worked out by hand. */
static void cuts_and_draws_in_the_stated_order(void **state) {
    static const float chances[] = {0.1F, 0.4F, 0.05F, 0.3F, 0.15F};
    static const struct {
        sampling_params params;
        int32_t token;
    } rows[CASE_ROWS] = {
        {{0, 1, 1, 0, .uniform = 0.52F}, 2},       /* in the order of ids */
        {{0, 1, 1, 0.2F, .uniform = 0.54F}, 3},    /* min-p is a share of the best's chance */
        {{0, 1, 0.75F, 0, .uniform = 0.17F}, 4},   /* top-p keeps the token that crosses it */
        {{0, 1, 0.75F, 0, .uniform = 0.18F}, 3},   /* and draws from the least likely up */
        {{0, 0.5F, 0.5F, 0, .uniform = 0.01F}, 1}, /* after the temperature */
        {{3, 1, 0.75F, 0, .uniform = 0.99F}, 3},   /* it counts what top-k left */
        {{99, 1, 1, 0, .uniform = 0.04F}, 2},      {{0, 1e-30F, 1, 0, .uniform = 0.99F}, 1},
    };
    sample_case c = sample_case_new(COUNT_OF(chances), 0);
    for (int row = 0; row < CASE_ROWS; row++) {
        c.params[row] = rows[row].params;
        for (int token = 0; token < c.vocabulary; token++)
            c.logits[row * c.vocabulary + token] = logf(chances[token]) + 2;
    }
    sample_results got = sample_case_run(&c, *state, (vocabulary_cuts){2, {0, 2, 5}});
    for (int row = 0; row < CASE_ROWS; row++)
        assert_int_equal(got.rows[row].token, rows[row].token);
    sample_case_free(&c);
}

/* A sample of -1 embeds as zeros, like any token that the table lacks. */
static void embeds_the_tokens_that_were_sampled(void **state) {
    enum { TOKENS = 9, WIDTH = 21, COUNT = 5 };
    static const int32_t sampled[] = {FIRST_TOKEN + 8, -1, FIRST_TOKEN + 2, 3};
    static const int32_t tokens[COUNT] = {-3, FIRST_TOKEN + 5, -1, -2, -4};
    static const int entries[COUNT] = {2, 5, 8, -1, -1};
    const op_suite *suite = *state;
    test_device dev = test_device_open(suite->backend, suite->options, 0);
    weights table = weights_new(&dev, TOKENS, WIDTH, DTYPE_BF16);
    weights_load(&dev, &table, DTYPE_BF16, 0);
    tensor out = tensor_new(&dev, COUNT, WIDTH, true);
    embed_args args = {table.on_device, FIRST_TOKEN, out.on_device,
                       test_device_upload(&dev, sampled, sizeof sampled)};
    batch step = test_device_prompt(&dev, COUNT);
    step.tokens = tokens;
    test_device_step(&dev, &step, &(call){OP_EMBED, .embed = args}, 1);
    tensor_read(&dev, &out);
    for (int row = 0; row < COUNT; row++)
        for (int i = 0; i < WIDTH; i++)
            check_close("embed", row, i, *tensor_at(&out, row, i),
                        entries[row] < 0 ? 0 : table.values[entries[row] * WIDTH + i], 0);
    test_device_close(&dev);
}

int sample_suite_run(const op_suite *suite) {
    void *state = (void *)suite;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(samples_as_a_sort_would_wherever_the_vocabulary_is_cut, state),
        cmocka_unit_test_prestate(samples_from_a_huge_vocabulary, state),
        cmocka_unit_test_prestate(finds_the_best_when_they_are_clustered, state),
        cmocka_unit_test_prestate(samples_nothing_from_logits_that_are_not_finite, state),
        cmocka_unit_test_prestate(cuts_and_draws_in_the_stated_order, state),
        cmocka_unit_test_prestate(embeds_the_tokens_that_were_sampled, state),
    };
    return cmocka_run_group_tests_name("sample", tests, NULL, NULL);
}
