#include "choice_suite.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "rig.h"

enum { ROWS = RIG_SEQUENCES, MOST_SLICES = 4, FIRST_TOKEN = 7 };

static const draw RULES[ROWS] = {
    {1, 1, 1, 0, 0.9F},       {64, 1, 1, 0, 0.73F},        {64, 0.05F, 0.5F, 0, 0.95F},
    {20, 2, 1, 0.9F, 0.81F},  {2, 0.7F, 1, 0, 0.999F},     {63, 1.5F, 0.3F, 0.2F, 0.41F},
    {5, 1, 0.01F, 0, 0.999F}, {33, 0.9F, 0.95F, 0.05F, 0},
};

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
static const entry *sort_logits(rig *bench, logit_at *logit, int row, infer_range columns) {
    int count = columns.end - columns.first;
    entry *entries = rig_host(bench, (size_t)count + MAX_CANDIDATES, sizeof *entries);
    for (int i = 0; i < count + MAX_CANDIDATES; i++) {
        int column = columns.first + i;
        entries[i] = (entry){i < count ? logit(row, column) : -INFINITY, FIRST_TOKEN + column};
        if (i < count && !isfinite(entries[i].logit))
            return NULL;
    }
    qsort(entries, (size_t)count, sizeof *entries, best_first);
    return entries;
}

static int expected_token(const entry *sorted, draw rule) {
    double sums[MAX_CANDIDATES + 1] = {0};
    for (int i = 0; i < rule.candidates; i++)
        sums[i + 1] = sums[i] + exp(((double)sorted[i].logit - sorted[0].logit) / rule.temperature);
    int kept = 1;
    while (kept < rule.candidates && sums[kept] < rule.top_p * sums[rule.candidates] &&
           sums[kept + 1] - sums[kept] >= rule.min_p)
        kept++;
    int index = 0;
    while (sums[index + 1] <= rule.uniform * sums[kept])
        index++;
    return sorted[index].token;
}

static void check_list(const float *list, const entry *sorted, int row) {
    if (!sorted) {
        assert_true(isnan(list[0]));
        return;
    }
    for (int i = 0; i < RULES[row].candidates; i++) {
        if (list[i] != sorted[i].logit)
            fail_msg("row %d, entry %d: got %g, wanted %g", row, i, list[i], sorted[i].logit);
        if (isfinite(list[i]))
            check_close("token", row, i, list[MAX_CANDIDATES + i], sorted[i].token, 0);
    }
}

static call list_slice(rig *bench, logit_at *logit, infer_range columns, float *list, int stride) {
    tensor logits = tensor_new(bench, ROWS, columns.end - columns.first, true);
    for (int row = 0; row < ROWS; row++)
        for (int column = columns.first; column < columns.end; column++)
            *tensor_at(&logits, row, column - columns.first) = logit(row, column);
    tensor_write(bench, &logits);
    activation out = {list, CANDIDATE_LIST, stride};
    return (call){OP_CANDIDATES, true,
                  .candidates = {logits.on_device, out, FIRST_TOKEN + columns.first}};
}

/* The logits are cut into slices as ranks would hold them. `cuts` has each start, and the end. */
static void check_choice(const op_suite *suite, logit_at *logit, const int *cuts, int slices) {
    rig bench = rig_open(suite->backend, suite->options, 0);
    tensor lists = tensor_new(&bench, ROWS, slices * CANDIDATE_LIST, false);
    call calls[MOST_SLICES + 1];
    for (int i = 0; i < slices; i++)
        calls[i] =
            list_slice(&bench, logit, (infer_range){cuts[i], cuts[i + 1]},
                       &lists.on_device.data[(size_t)i * CANDIDATE_LIST], lists.on_device.stride);
    int32_t tokens[ROWS];
    int32_t *chosen = rig_upload_garbage(&bench, sizeof tokens);
    calls[slices] = (call){OP_CHOOSE, true, .choose = {lists.on_device, chosen}};
    batch step = rig_prompt(&bench, ROWS);
    step.outputs = ROWS;
    step.draws = RULES;
    rig_step(&bench, &step, calls, slices + 1);

    infer_error error;
    assert_ok(bench.backend->read(bench.device, tokens, chosen, sizeof tokens, &error), &error);
    tensor_read(&bench, &lists);
    for (int row = 0; row < ROWS; row++) {
        for (int i = 0; i < slices; i++)
            check_list(tensor_at(&lists, row, i * CANDIDATE_LIST),
                       sort_logits(&bench, logit, row, (infer_range){cuts[i], cuts[i + 1]}), row);
        const entry *all = sort_logits(&bench, logit, row, (infer_range){0, cuts[slices]});
        assert_int_equal(tokens[row], all ? expected_token(all, RULES[row]) : -1);
    }
    rig_close(&bench);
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

static void chooses_from_one_list(void **state) {
    static const int widths[] = {1, 3, 64, 257, 4097, 20011};
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        check_choice(*state, varied, (int[]){0, widths[i]}, 1);
    check_choice(*state, clustered, (int[]){0, 8192}, 1);
}

static void chooses_from_a_huge_vocabulary(void **state) {
    const op_suite *suite = *state;
    if (suite->small)
        skip();
    check_choice(suite, varied, (int[]){0, 270001}, 1);
}

static void chooses_from_empty_and_short_slices(void **state) {
    check_choice(*state, varied, (int[]){0, 0, 5, 5, 47}, 4);
    check_choice(*state, varied, (int[]){0, 5000, 5030, 5030}, 3);
}

static void prefers_the_lower_of_equal_tokens(void **state) {
    check_choice(*state, tied, (int[]){0, 30, 900, 9900}, 3);
}

static void chooses_nothing_from_logits_that_are_not_finite(void **state) {
    check_choice(*state, spoiled, (int[]){0, 5000}, 1);
    check_choice(*state, spoiled, (int[]){0, 100, 4500, 5000}, 3);
}

/* A choice of -1 embeds as zeros, like any token that the table lacks. */
static void embeds_the_tokens_that_were_chosen(void **state) {
    enum { TOKENS = 9, WIDTH = 21, COUNT = 5 };
    static const int32_t chosen[] = {FIRST_TOKEN + 8, -1, FIRST_TOKEN + 2, 3};
    static const int32_t tokens[COUNT] = {-3, FIRST_TOKEN + 5, -1, -2, -4};
    static const int entries[COUNT] = {2, 5, 8, -1, -1};
    const op_suite *suite = *state;
    rig bench = rig_open(suite->backend, suite->options, 0);
    weights table = weights_new(&bench, TOKENS, WIDTH, bench.backend->matrix_type(DTYPE_BF16));
    weights_load(&bench, &table, DTYPE_BF16, 0);
    tensor out = tensor_new(&bench, COUNT, WIDTH, true);
    embed_args args = {table.on_device, FIRST_TOKEN, out.on_device,
                       rig_upload(&bench, chosen, sizeof chosen)};
    batch step = rig_prompt(&bench, COUNT);
    step.tokens = tokens;
    rig_step(&bench, &step, &(call){OP_EMBED, .embed = args}, 1);
    tensor_read(&bench, &out);
    for (int row = 0; row < COUNT; row++)
        for (int i = 0; i < WIDTH; i++)
            check_close("embed", row, i, *tensor_at(&out, row, i),
                        entries[row] < 0 ? 0 : table.values[entries[row] * WIDTH + i], 0);
    rig_close(&bench);
}

int choice_suite_run(const op_suite *suite) {
    void *state = (void *)suite;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(chooses_from_one_list, state),
        cmocka_unit_test_prestate(chooses_from_a_huge_vocabulary, state),
        cmocka_unit_test_prestate(chooses_from_empty_and_short_slices, state),
        cmocka_unit_test_prestate(prefers_the_lower_of_equal_tokens, state),
        cmocka_unit_test_prestate(chooses_nothing_from_logits_that_are_not_finite, state),
        cmocka_unit_test_prestate(embeds_the_tokens_that_were_chosen, state),
    };
    return cmocka_run_group_tests_name("choice", tests, NULL, NULL);
}
