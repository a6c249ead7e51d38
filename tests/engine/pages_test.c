#include "engine/pages.h"
#include "testing.h"

enum { PAGES = 10, MOST_IDLE = 3 };

static arena memory;
static page_pool pool;

static int start(void **state) {
    (void)state;
    infer_error error;
    return !pages_init(&pool, PAGES, MOST_IDLE, &memory, &error);
}

/* A sequence of `count` pages, all of whose tokens are `token`, comes and goes. */
static void run(int count, int32_t token) {
    int32_t tokens[PAGE_TOKENS] = {token}, taken[PAGES];
    prefix_id prefix = EMPTY_PREFIX;
    for (int i = 0; i < count; i++) {
        taken[i] = pages_take(&pool);
        pages_publish(&pool, taken[i], &prefix, tokens);
    }
    while (count > 0)
        pages_release(&pool, taken[--count]);
}

static int cached(int32_t token) {
    int32_t tokens[PAGE_TOKENS] = {token}, found[PAGES + 1];
    prefix_id prefix = EMPTY_PREFIX;
    int count = 0;
    while ((found[count] = pages_share(&pool, &prefix, tokens)) != NO_PAGE)
        count++;
    for (int i = count; i-- > 0;)
        pages_release(&pool, found[i]);
    return count;
}

TEST(trimming_keeps_the_start_of_the_latest_prefix) {
    run(2, 1);
    assert_false(pages_need_trimming(&pool));
    run(5, 2);
    infer_range older = pages_trim(&pool), tail = pages_trim(&pool);
    assert_false(pages_need_trimming(&pool));
    assert_int_equal(older.first, 0);
    assert_int_equal(older.end, 2);
    assert_int_equal(tail.first, 2 + MOST_IDLE);
    assert_int_equal(tail.end, PAGES);
    assert_int_equal(cached(1), 0);
    assert_int_equal(cached(2), MOST_IDLE);
}

TEST(every_page_can_still_be_taken_once_and_cached_ones_go_last) {
    run(6, 1);
    pages_trim(&pool);
    assert_int_equal(pool.unused, PAGES);
    unsigned taken = 0;
    for (int i = 0; i < PAGES; i++) {
        assert_int_equal(cached(1), PAGES - i < MOST_IDLE ? PAGES - i : MOST_IDLE);
        taken |= 1U << pages_take(&pool);
    }
    assert_int_equal(taken, (1U << PAGES) - 1);
    assert_int_equal(pool.unused, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(trimming_keeps_the_start_of_the_latest_prefix, start),
        cmocka_unit_test_setup(every_page_can_still_be_taken_once_and_cached_ones_go_last, start),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&memory);
    return failures;
}
