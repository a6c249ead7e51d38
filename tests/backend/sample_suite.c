#include "sample_suite.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "test_device.h"

enum { ROWS = TEST_SEQUENCES, MOST_SLICES = 4, FIRST_TOKEN = 7 };

static const sampling_params PARAMS[ROWS] = {
    {1, 1, 1, 0, 0.9F, NO_MASK},          {64, 1, 1, 0, 0.73F, NO_MASK},
    {64, 0.05F, 0.5F, 0, 0.95F, NO_MASK}, {20, 2, 1, 0.9F, 0.81F, NO_MASK},
    {2, 0.7F, 1, 0, 0.999F, NO_MASK},     {63, 1.5F, 0.3F, 0.2F, 0.41F, NO_MASK},
    {5, 1, 0.01F, 0, 0.999F, NO_MASK},    {33, 0.9F, 0.95F, 0.05F, 0, NO_MASK},
};

/* With `masked`, rows take turns to allow every token, about half, a few, and none. */
static bool masked;
enum { MASKS = 3 };

static int mask_of_row(int row) {
    return masked ? (row + 1) % (MASKS + 1) : NO_MASK;
}

static bool allows(int mask, int token) {
    return mask == NO_MASK || (mask == 1 && noise(4, 0, token) > 0) ||
           (mask == 2 && token % 1777 == 40);
}

static void add_sampling(test_device *dev, batch *step) {
    sampling_params *sampling = test_device_host(dev, ROWS, sizeof *sampling);
    uint32_t *masks = test_device_host(dev, (size_t)MASKS * TEST_MASK_WORDS, sizeof *masks);
    for (int row = 0; row < ROWS; row++) {
        sampling[row] = PARAMS[row];
        sampling[row].mask = mask_of_row(row);
    }
    for (int mask = 1; masked && mask <= MASKS; mask++)
        for (int token = 0; token < TEST_MASK_WORDS * MASK_BITS; token++)
            masks[(mask - 1) * TEST_MASK_WORDS + token / MASK_BITS] |= (uint32_t)allows(mask, token)
                                                                       << token % MASK_BITS;
    step->outputs = ROWS;
    step->sampling = sampling;
    step->masks = masks;
    step->mask_words = TEST_MASK_WORDS;
}

typedef struct {
    float logit;
    int token;
} entry;

typedef float logit_at(int row, int column);

static int best_first(const void *left, const void *right) {
    const entry *a = left;
    const entry *b = right;
    return a->logit != b->logit ? (a->logit < b->logit ? 1 : -1) : a->token - b->token;
}

/* Sorted, and padded to a full list. NULL if a logit is not finite. */
static const entry *sort_logits(test_device *dev, logit_at *logit, int row, infer_range columns) {
    int count = columns.end - columns.first;
    entry *entries = test_device_host(dev, (size_t)count + MAX_TOP_K, sizeof *entries);
    for (int i = 0; i < count + MAX_TOP_K; i++) {
        int column = columns.first + i;
        entries[i] = (entry){i < count ? logit(row, column) : -INFINITY, FIRST_TOKEN + column};
        if (i < count && !isfinite(entries[i].logit))
            return NULL;
        if (!allows(mask_of_row(row), entries[i].token))
            entries[i].logit = -INFINITY;
    }
    qsort(entries, (size_t)count, sizeof *entries, best_first);
    return entries;
}

static int expected_token(const entry *sorted, sampling_params params) {
    if (sorted[0].logit == -INFINITY)
        return SAMPLE_ALL_MASKED;
    double sums[MAX_TOP_K + 1] = {0};
    for (int i = 0; i < params.top_k; i++)
        sums[i + 1] =
            sums[i] + exp(((double)sorted[i].logit - sorted[0].logit) / params.temperature);
    int kept = 1;
    while (kept < params.top_k && sums[kept] < params.top_p * sums[params.top_k] &&
           sums[kept + 1] - sums[kept] >= params.min_p)
        kept++;
    int index = 0;
    while (sums[index + 1] <= params.uniform * sums[kept])
        index++;
    return sorted[index].token;
}

static void check_list(const float *list, const entry *sorted, int row) {
    if (!sorted) {
        assert_true(isnan(list[0]));
        return;
    }
    for (int i = 0; i < PARAMS[row].top_k; i++) {
        if (list[i] != sorted[i].logit)
            fail_msg("row %d, entry %d: got %g, wanted %g", row, i, list[i], sorted[i].logit);
        if (isfinite(list[i]))
            check_close("token", row, i, list[MAX_TOP_K + i], sorted[i].token, 0);
    }
}

static call list_slice(test_device *dev, logit_at *logit, infer_range columns, float *list,
                       int stride) {
    tensor logits = tensor_new(dev, ROWS, columns.end - columns.first, true);
    for (int row = 0; row < ROWS; row++)
        for (int column = columns.first; column < columns.end; column++)
            *tensor_at(&logits, row, column - columns.first) = logit(row, column);
    tensor_write(dev, &logits);
    activation out = {list, TOP_K_LIST, stride};
    return (call){OP_TOP_K, true, .top_k = {logits.on_device, out, FIRST_TOKEN + columns.first}};
}

/* The logits are cut into slices as ranks would hold them. `cuts` has each start, and the end. */
static void check_sampling(const op_suite *suite, logit_at *logit, const int *cuts, int slices) {
    test_device dev = test_device_open(suite->backend, suite->options, 0);
    tensor lists = tensor_new(&dev, ROWS, slices * TOP_K_LIST, false);
    call calls[MOST_SLICES + 1];
    for (int i = 0; i < slices; i++)
        calls[i] =
            list_slice(&dev, logit, (infer_range){cuts[i], cuts[i + 1]},
                       &lists.on_device.data[(size_t)i * TOP_K_LIST], lists.on_device.stride);
    int32_t tokens[ROWS];
    int32_t *sampled = test_device_upload_garbage(&dev, sizeof tokens);
    calls[slices] = (call){OP_SAMPLE, true, .sample = {lists.on_device, sampled}};
    batch step = test_device_prompt(&dev, ROWS);
    add_sampling(&dev, &step);
    test_device_step(&dev, &step, calls, slices + 1);

    infer_error error;
    assert_ok(dev.backend->read(dev.device, tokens, sampled, sizeof tokens, &error), &error);
    tensor_read(&dev, &lists);
    for (int row = 0; row < ROWS; row++) {
        for (int i = 0; i < slices; i++)
            check_list(tensor_at(&lists, row, i * TOP_K_LIST),
                       sort_logits(&dev, logit, row, (infer_range){cuts[i], cuts[i + 1]}), row);
        const entry *all = sort_logits(&dev, logit, row, (infer_range){0, cuts[slices]});
        assert_int_equal(tokens[row], all ? expected_token(all, PARAMS[row]) : SAMPLE_NOT_FINITE);
    }
    test_device_close(&dev);
}

static float varied(int row, int column) {
    return 6 * noise(1, row, column) - 5.9F;
}

/* The best are zeros, of both signs. */
static float tied(int row, int column) {
    float value = noise(2, row, column);
    return value > 0.98F ? (column % 2 ? 0.0F : -0.0F) : floorf(value) - 1;
}

/* The best are a power of two apart, so that few of a GPU's threads have them all. */
static float clustered(int row, int column) {
    return noise(3, row, column) + (column % 256 < 5 ? 3.0F : 0.0F);
}

static float spoiled(int row, int column) {
    static const float faults[] = {NAN, INFINITY, -INFINITY, -NAN};
    return row % 3 != 2 && column == row * 700 ? faults[row % 4] : varied(row, column);
}

static void samples_from_one_list(void **state) {
    static const int widths[] = {1, 3, 64, 257, 4097, 20011};
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        check_sampling(*state, varied, (int[]){0, widths[i]}, 1);
    check_sampling(*state, clustered, (int[]){0, 8192}, 1);
}

static void samples_from_a_huge_vocabulary(void **state) {
    const op_suite *suite = *state;
    if (suite->small)
        skip();
    check_sampling(suite, varied, (int[]){0, 270001}, 1);
}

static void samples_from_empty_and_short_slices(void **state) {
    check_sampling(*state, varied, (int[]){0, 0, 5, 5, 47}, 4);
    check_sampling(*state, varied, (int[]){0, 5000, 5030, 5030}, 3);
}

static void prefers_the_lower_of_equal_tokens(void **state) {
    check_sampling(*state, tied, (int[]){0, 30, 900, 9900}, 3);
}

static void samples_nothing_from_logits_that_are_not_finite(void **state) {
    check_sampling(*state, spoiled, (int[]){0, 5000}, 1);
    check_sampling(*state, spoiled, (int[]){0, 100, 4500, 5000}, 3);
}

static void samples_only_what_each_rows_mask_allows(void **state) {
    masked = true;
    check_sampling(*state, varied, (int[]){0, 9001}, 1);
    check_sampling(*state, tied, (int[]){0, 30, 30, 900, 9900}, 4);
    check_sampling(*state, spoiled, (int[]){0, 100, 4500, 5000}, 3);
    masked = false;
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
        cmocka_unit_test_prestate(samples_from_one_list, state),
        cmocka_unit_test_prestate(samples_from_a_huge_vocabulary, state),
        cmocka_unit_test_prestate(samples_from_empty_and_short_slices, state),
        cmocka_unit_test_prestate(prefers_the_lower_of_equal_tokens, state),
        cmocka_unit_test_prestate(samples_nothing_from_logits_that_are_not_finite, state),
        cmocka_unit_test_prestate(samples_only_what_each_rows_mask_allows, state),
        cmocka_unit_test_prestate(embeds_the_tokens_that_were_sampled, state),
    };
    return cmocka_run_group_tests_name("sample", tests, NULL, NULL);
}
