#include "engine/scheduler.h"
#include "testing.h"

enum { MOST_PAGES = 8 };

static arena memory;
static scheduler schedule;

static void start(int rows, int pages) {
    step_limits limits = {.rows = rows, .sequences = 4, .outputs = 4, .page_stride = MOST_PAGES};
    infer_error error;
    assert_ok(scheduler_init(&schedule, &limits, pages, pages, &memory, &error), &error);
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

static const batch *step(void) {
    const batch *made = scheduler_next_step(&schedule);
    for (sequence *s = TAILQ_FIRST(&schedule.running); s; s = TAILQ_NEXT(s, link)) {
        scheduler_advance(&schedule, s);
        s->length += s->computed == s->length;
    }
    return made;
}

TEST(a_long_prompt_shares_its_steps_with_decoding) {
    start(8, MOST_PAGES);
    sequence *talker = add(2, 1), *reader = add(20, 2);
    const batch *first = step();
    assert_int_equal(first->rows, 8);
    assert_int_equal(first->outputs, 1);
    const batch *second = step();
    assert_int_equal(talker->rows, 1);
    assert_int_equal(reader->rows, 7);
    assert_int_equal(second->positions[1], 6);
    assert_int_not_equal(second->state_slots[0], second->state_slots[1]);
}

TEST(the_youngest_gives_way_and_later_resumes) {
    start(64, 3);
    sequence *old = add(PAGE_TOKENS, 1), *young = add(PAGE_TOKENS, 2);
    step();
    step();
    assert_true(old->running && !young->running);
    scheduler_remove(&schedule, old);
    const batch *resumed = step();
    assert_int_equal(resumed->rows, 1); /* its full page was still there */
    assert_int_equal(resumed->positions[0], PAGE_TOKENS);
    assert_int_equal(young->reused, 0);
    scheduler_remove(&schedule, young);
    assert_int_equal(schedule.pool.unused, 3);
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
    assert_int_equal(step()->rows, 2 * length);
    assert_true(stranger->running && !twin->running);
    assert_int_equal(step()->rows, 3);
    assert_int_equal(twin->reused, 2 * PAGE_TOKENS);
}

TEST(a_twin_does_not_wait_for_a_prompt_that_left) {
    start(2 * PAGE_TOKENS, MOST_PAGES);
    sequence *first = add(PAGE_TOKENS + 1, 1), *twin = add(PAGE_TOKENS + 1, 1);
    scheduler_next_step(&schedule);
    scheduler_remove(&schedule, first);
    assert_int_equal(step()->rows, PAGE_TOKENS + 1);
    assert_true(twin->running);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_prompt_shares_its_steps_with_decoding),
        cmocka_unit_test(the_youngest_gives_way_and_later_resumes),
        cmocka_unit_test(a_page_that_was_given_to_another_is_not_shared),
        cmocka_unit_test(prompts_that_arrive_together_compute_their_common_start_once),
        cmocka_unit_test(a_twin_does_not_wait_for_a_prompt_that_left),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&memory);
    return failures;
}
