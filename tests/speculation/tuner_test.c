/* The tuner and its cost curve, on made-up machines whose steps take known times. */
#include <math.h>

#include "base/numbers.h"
#include "speculation/tuner.h"
#include "testing.h"

enum { MOST = INFER_MAX_DRAFT_TOKENS, MOST_SEQUENCES = 16, KNEE = 8, CONTEXT = 500 };

typedef double machine(int rows);

static double bound_by_memory(int rows) {
    return 0.01 * (1 + 0.002 * rows);
}

static double few_cores(int rows) {
    return 0.01 * hypot(1, rows / 3.0);
}

static double bound_by_arithmetic(int rows) {
    return 0.01 * rows;
}

/* Its kernel has tiles of six rows. */
static double tiled(int rows) {
    int tiles = DIVIDE_UP(rows, 6);
    return 0.01 * (0.2 + tiles);
}

typedef struct {
    guesses offers[MOST_SEQUENCES];
    ranked_draft ranking[MOST_SEQUENCES * MOST];
    int lengths[MOST_SEQUENCES];
    step_costs costs;
    draft_choice choice;
    unsigned seed;
} trial;

static void offer(trial *t, int sequence, float chance) {
    t->offers[sequence].count = 0;
    for (int i = 0; i < MOST; i++)
        guesses_add(&t->offers[sequence], 0, chance);
}

static void begin(trial *t, int sequences, float chance) {
    *t = (trial){.choice = {&t->costs, sequences, 512, t->offers, 0, t->ranking}};
    step_costs_init(&t->costs, KNEE);
    for (int i = 0; i < sequences; i++)
        offer(t, i, chance);
}

static double tokens_of(const guesses *offered, int length) {
    guesses checked = *offered;
    checked.count = length;
    return 1 + guesses_worth(&checked);
}

/* The machine's speed halves now and then. Times are off by up to 15%, and one in 50 by more. */
static double measure(trial *t, double seconds, int step) {
    t->seed = t->seed * 1664525U + 1013904223U;
    double noise = (t->seed >> 8) * 0x1p-24;
    return seconds * (step % 140 < 70 ? 1 : 2) * (noise < 0.02 ? 8 : 0.85 + 0.3 * noise);
}

/* Returns the rate over that of plain steps. */
static double run(trial *t, machine *seconds_of, int steps) {
    int sequences = t->choice.sequences;
    double tokens = 0, seconds = 0;
    for (int step = 0; step < steps; step++) {
        tuner_choose(&t->choice, t->lengths);
        int rows = sequences;
        for (int i = 0; i < sequences; i++) {
            rows += t->lengths[i];
            tokens += tokens_of(&t->offers[i], t->lengths[i]);
        }
        seconds += seconds_of(rows);
        step_costs_add(&t->costs, rows, CONTEXT, measure(t, seconds_of(rows), step));
    }
    return tokens / seconds * seconds_of(sequences) / sequences;
}

static double best_fixed_gain(const trial *t, machine *seconds_of) {
    int sequences = t->choice.sequences;
    double best = 0;
    for (int length = 0; length <= MOST; length++)
        best = fmax(best, tokens_of(t->offers, length) * seconds_of(sequences) /
                              seconds_of(sequences * (1 + length)));
    return best;
}

TEST(it_comes_near_the_best_fixed_length_while_it_learns) {
    static machine *const machines[] = {bound_by_memory, few_cores, bound_by_arithmetic, tiled};
    static const float chances[] = {0.05F, 0.3F, 0.6F, 0.95F};
    static trial t;
    for (size_t m = 0; m < COUNT_OF(machines); m++) {
        for (size_t c = 0; c < COUNT_OF(chances); c++) {
            for (int sequences = 1; sequences <= MOST_SEQUENCES; sequences *= 4) {
                begin(&t, sequences, chances[c]);
                double gain = run(&t, machines[m], 300), best = best_fixed_gain(&t, machines[m]);
                if (gain < 0.88 * best || (chances[c] < 0.5F && gain < 0.97))
                    fail_msg("machine %zu, chance %g, %d sequences: %.3f of %.3f", m, chances[c],
                             sequences, gain, best);
            }
        }
    }
}

TEST(the_likeliest_drafts_of_all_sequences_get_the_rows) {
    static trial t;
    begin(&t, 3, 0.05F);
    offer(&t, 1, 0.95F);
    offer(&t, 2, 0.85F);
    t.choice.most_rows = 3 + 4;
    assert_true(tuner_choose(&t.choice, t.lengths) > 1);
    assert_memory_equal(t.lengths, ((int[]){0, 3, 1}), 3 * sizeof(int));
    t.choice.most_rows = 3;
    assert_true(tuner_choose(&t.choice, t.lengths) == 1);
    assert_memory_equal(t.lengths, ((int[]){0, 0, 0}), 3 * sizeof(int));
}

TEST(the_time_of_drafting_counts) {
    static trial t;
    begin(&t, 1, 0.6F);
    assert_true(tuner_choose(&t.choice, NULL) > 1.5);
    t.choice.drafting_seconds = 2 * step_costs_seconds(&t.costs, 1);
    assert_true(tuner_choose(&t.choice, NULL) < 1);
}

TEST(drafts_that_once_lost_are_tried_again) {
    static trial t;
    begin(&t, 1, 0.6F);
    run(&t, bound_by_arithmetic, 300);
    assert_true(run(&t, bound_by_arithmetic, 300) > 0.98);
    run(&t, bound_by_memory, 1000);
    assert_true(run(&t, bound_by_memory, 100) > 2);
}

TEST(a_longer_context_does_not_bend_the_curve) {
    step_costs costs;
    step_costs_init(&costs, KNEE);
    for (int step = 0; step < 40; step++)
        step_costs_add(&costs, step % 2 ? 1 : 4, CONTEXT, few_cores(step % 2 ? 1 : 4));
    for (int step = 0; step < 40; step++)
        step_costs_add(&costs, 4, 20 * CONTEXT, 5 * few_cores(4));
    assert_true(fabs(step_costs_seconds(&costs, 1) / (5 * few_cores(1)) - 1) < 0.05);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_comes_near_the_best_fixed_length_while_it_learns),
        cmocka_unit_test(the_likeliest_drafts_of_all_sequences_get_the_rows),
        cmocka_unit_test(the_time_of_drafting_counts),
        cmocka_unit_test(drafts_that_once_lost_are_tried_again),
        cmocka_unit_test(a_longer_context_does_not_bend_the_curve),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
