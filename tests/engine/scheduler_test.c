#include "backend/batch.h"
#include "engine/scheduler.h"
#include "testing.h"

enum { MOST_PAGES = 512, SEQUENCES = 8, ROWS = 256, MIXED = 32, PLENTY = SEQUENCES * MOST_PAGES };

static arena memory;
static scheduler schedule;

static void start(int rows, int pages) {
    step_limits limits = {.rows = rows,
                          .sequences = SEQUENCES,
                          .outputs = SEQUENCES,
                          .page_stride = MOST_PAGES,
                          .tables = 1};
    scheduler_options options = {{{1, {{.kind = STATE_PAGED}}}, pages, .idle_pages = pages},
                                 .mixed_cost = MIXED};
    infer_error error;
    assert_ok(scheduler_init(&schedule, &limits, options, &memory, &error), &error);
}

/* Its tokens are all `token`. */
static sequence *add(int length, int32_t token) {
    infer_error error;
    sequence *s = ARENA_NEW(&memory, sequence, 1, &error);
    int32_t *tokens = ARENA_NEW(&memory, int32_t, (size_t)MOST_PAGES * PAGE_TOKENS, &error);
    assert_ok(s && tokens, &error);
    for (int i = 0; i < MOST_PAGES * PAGE_TOKENS; i++)
        tokens[i] = token;
    *s = (sequence){.tokens.data = (char *)tokens, .length = length, .next_output = length - 1};
    scheduler_add(&schedule, s);
    return s;
}

static batch_header step(void) {
    scheduler_next_step(&schedule);
    scheduler_advance(&schedule);
    batch_header made = {0};
    for (sequence *s = TAILQ_FIRST(&schedule.running); s; s = TAILQ_NEXT(s, link)) {
        made.rows += s->rows;
        made.sequences += s->rows > 0;
        made.outputs += s->outputs;
        scheduler_commit(&schedule, s, s->computed);
        s->length += s->computed == s->length;
    }
    assert_in_range(made.rows, 1, schedule.limits.rows);
    assert_in_range(made.outputs, 0, schedule.limits.outputs);
    return made;
}

/* ---- Sharing a step ---- */

TEST(a_lone_prompt_gets_whole_steps_at_any_depth) {
    start(ROWS, PLENTY);
    schedule.options.position_cost = 0.01;
    add(10 * ROWS + 5, 1);
    for (int i = 0; i < 10; i++)
        assert_int_equal(step().rows, ROWS);
    assert_int_equal(step().rows, 5);
}

TEST(a_short_prompt_passes_several_long_ones_in_one_short_step) {
    start(ROWS, PLENTY);
    sequence *oldest = add(5000, 1), *longest = add(6000, 2), *shorter = add(3000, 3);
    step();
    assert_int_equal(oldest->rows, ROWS / 2);
    assert_int_equal(shorter->rows, ROWS / 2);
    assert_int_equal(longest->rows, 0);
    sequence *tiny = add(3, 4);
    assert_int_equal(step().rows, MIXED);
    assert_true(tiny->replying);
    scheduler_remove(&schedule, tiny);
    sequence *medium = add(100, 5);
    assert_int_equal(step().rows, 200);
    assert_true(medium->replying);
}

TEST(a_prompt_is_short_if_most_of_it_is_cached) {
    start(ROWS, PLENTY);
    sequence *turn = add(20 * ROWS, 1);
    while (!turn->replying)
        step();
    scheduler_remove(&schedule, turn);
    add(10 * ROWS, 2);
    add(10 * ROWS, 3);
    turn = add(20 * ROWS + 10, 1);
    step();
    assert_true(turn->replying);
}

TEST(a_flood_of_short_prompts_starves_no_long_one) {
    start(ROWS, PLENTY);
    sequence *first = add(1000, 1), *second = add(2000, 2);
    for (int token = 3, steps = 0; !second->replying; steps++) {
        assert_true(steps <= 3000 / (MIXED / 2));
        while (schedule.waiting_count < SEQUENCES)
            add(12, token++);
        step();
        for (sequence *s = TAILQ_FIRST(&schedule.running), *next; s; s = next) {
            next = TAILQ_NEXT(s, link);
            if (s->replying)
                scheduler_remove(&schedule, s);
        }
    }
    assert_true(first->replying);
}

TEST(steps_stay_cheap_while_a_stream_runs) {
    start(ROWS, PLENTY);
    schedule.options.position_cost = 0.01;
    sequence *reader = add(8000, 1);
    step();
    sequence *talker = add(1, 2);
    for (int i = 0; i < 50; i++) {
        double row_cost = 1 + 0.01 * reader->computed;
        step();
        assert_int_equal(talker->rows, 1);
        assert_in_range(reader->rows, (int)(MIXED / row_cost), (int)(MIXED / row_cost) + 2);
    }
    schedule.options.position_cost = 1; /* one row costs more than the whole step should */
    scheduler_remove(&schedule, talker);
    talker = add(1, 3);
    sequence *tiny = add(2, 4);
    step();
    assert_int_equal(reader->rows, 1);
    assert_true(talker->replying && tiny->replying);
    scheduler_remove(&schedule, talker);
    scheduler_remove(&schedule, tiny);
    assert_int_equal(step().rows, ROWS);
}

TEST(a_prompt_that_wants_all_its_logits_leaves_outputs_for_others) {
    start(ROWS, PLENTY);
    add(1000, 1)->next_output = 0;
    sequence *tiny = add(3, 2);
    assert_int_equal(step().outputs, SEQUENCES);
    assert_true(tiny->replying);
}

TEST(with_a_row_for_each_sequence_all_move) {
    start(SEQUENCES, PLENTY);
    sequence *reader = add(100, 0);
    for (int i = 1; i <= SEQUENCES; i++)
        add(1, i);
    assert_int_equal(step().sequences, SEQUENCES);
    assert_int_equal(reader->rows, 1);
    assert_int_equal(schedule.waiting_count, 1);
}

TEST(a_trial_reads_its_prompts_in_order_in_whole_steps) {
    start(ROWS, PLENTY);
    schedule.prompts_first = true;
    sequence *first = add(ROWS + 1, 1), *second = add(ROWS + 1, 2);
    assert_int_equal(step().sequences, 1);
    assert_int_equal(step().rows, ROWS);
    assert_int_equal(step().rows, 2);
    assert_true(first->replying && second->replying);
    assert_int_equal(step().sequences, 2);
}

/* ---- Pages ---- */

TEST(one_that_waits_for_pages_is_overtaken_but_not_starved) {
    start(ROWS, 10);
    sequence *holder = add(4 * PAGE_TOKENS + 1, 1), *large = add(9 * PAGE_TOKENS + 1, 2);
    sequence *small = add(3, 3);
    step();
    assert_true(small->replying && !large->running);
    scheduler_remove(&schedule, holder);
    sequence *late = add(3, 4);
    step();
    assert_false(large->running || late->running);
    scheduler_remove(&schedule, small);
    step();
    assert_true(large->replying);
}

TEST(a_short_prompt_does_not_wait_for_a_prefix_that_is_not_moving) {
    start(ROWS, PLENTY);
    add(4000, 1);
    add(5000, 2);
    step();
    add(6000, 3);
    step();
    sequence *twin = add(6000, 3), *tiny = add(PAGE_TOKENS + 1, 3);
    step();
    assert_true(tiny->replying && !twin->running);
}

TEST(a_long_prompt_shares_its_steps_with_decoding) {
    start(8, MOST_PAGES);
    sequence *talker = add(2, 1), *reader = add(20, 2);
    batch_header first = step();
    assert_int_equal(first.rows, 8);
    assert_int_equal(first.outputs, 1);
    step();
    assert_int_equal(talker->rows, 1);
    assert_int_equal(reader->rows, 7);
    assert_int_equal(reader->computed, 6 + 7);
    assert_int_not_equal(talker->slot, reader->slot);
}

TEST(the_youngest_gives_way_and_later_resumes) {
    start(64, 3);
    sequence *old = add(PAGE_TOKENS, 1), *young = add(PAGE_TOKENS, 2);
    step();
    step();
    assert_true(old->running && !young->running);
    scheduler_remove(&schedule, old);
    assert_int_equal(step().rows, 1); /* its full page was still there */
    assert_int_equal(young->computed, PAGE_TOKENS + 1);
    assert_int_equal(young->reused, 0);
    scheduler_remove(&schedule, young);
    assert_int_equal(schedule.cache.pages.unused, 3);
}

TEST(a_page_that_was_given_to_another_is_not_shared) {
    start(64, 2);
    for (int turn = 0; turn < 3; turn++) {
        sequence *s = add(PAGE_TOKENS + 1, turn % 2);
        step();
        assert_int_equal(s->reused, 0);
        scheduler_remove(&schedule, s);
    }
}

TEST(prompts_that_arrive_together_compute_their_common_start_once) {
    start(8 * PAGE_TOKENS, MOST_PAGES);
    const int length = 2 * PAGE_TOKENS + 1;
    add(length, 1);
    sequence *twin = add(length, 1), *stranger = add(length, 2);
    assert_int_equal(step().rows, 2 * length);
    assert_true(stranger->running && !twin->running);
    assert_int_equal(step().rows, 3);
    assert_int_equal(twin->reused, 2 * PAGE_TOKENS);
}

TEST(a_twin_does_not_wait_for_a_prompt_that_left) {
    start(2 * PAGE_TOKENS, MOST_PAGES);
    sequence *first = add(PAGE_TOKENS + 1, 1), *twin = add(PAGE_TOKENS + 1, 1);
    scheduler_next_step(&schedule);
    scheduler_remove(&schedule, first);
    assert_int_equal(step().rows, PAGE_TOKENS + 1);
    assert_true(twin->running);
}

/* On a GPU, the next step may be scheduled before this one is committed. */
TEST(a_resumed_reply_takes_no_drafts_while_its_earlier_rows_run) {
    start(ROWS, PLENTY);
    sequence *s = add(ROWS + 1, 1);
    s->replying = true;
    scheduler_next_step(&schedule);
    scheduler_advance(&schedule);
    assert_int_equal(s->length - s->computed, 1);
    assert_int_equal(scheduler_most_drafts(&schedule, s), 0);
    scheduler_commit(&schedule, s, s->computed);
    assert_int_equal(scheduler_most_drafts(&schedule, s), MAX_DRAFTS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lone_prompt_gets_whole_steps_at_any_depth),
        cmocka_unit_test(a_short_prompt_passes_several_long_ones_in_one_short_step),
        cmocka_unit_test(a_prompt_is_short_if_most_of_it_is_cached),
        cmocka_unit_test(a_flood_of_short_prompts_starves_no_long_one),
        cmocka_unit_test(steps_stay_cheap_while_a_stream_runs),
        cmocka_unit_test(a_prompt_that_wants_all_its_logits_leaves_outputs_for_others),
        cmocka_unit_test(with_a_row_for_each_sequence_all_move),
        cmocka_unit_test(a_trial_reads_its_prompts_in_order_in_whole_steps),
        cmocka_unit_test(one_that_waits_for_pages_is_overtaken_but_not_starved),
        cmocka_unit_test(a_short_prompt_does_not_wait_for_a_prefix_that_is_not_moving),
        cmocka_unit_test(a_long_prompt_shares_its_steps_with_decoding),
        cmocka_unit_test(the_youngest_gives_way_and_later_resumes),
        cmocka_unit_test(a_page_that_was_given_to_another_is_not_shared),
        cmocka_unit_test(prompts_that_arrive_together_compute_their_common_start_once),
        cmocka_unit_test(a_twin_does_not_wait_for_a_prompt_that_left),
        cmocka_unit_test(a_resumed_reply_takes_no_drafts_while_its_earlier_rows_run),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&memory);
    return failures;
}
