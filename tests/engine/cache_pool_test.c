#include "engine/cache_pool.h"
#include "testing.h"

enum { PAGES = 10, MOST_IDLE = 3 };

typedef struct {
    int32_t token, page;
} key;

static arena memory;
static cache_pool pool;

static int start(void **state) {
    (void)state;
    infer_error error;
    bool ok = cache_pool_init(&pool, PAGES, sizeof(key), &memory, &error);
    pool.most_idle = MOST_IDLE;
    return !ok;
}

static int32_t fill(int32_t token, int page) {
    return cache_pool_publish(&pool, cache_pool_take(&pool), &(key){token, page});
}

/* A sequence of `count` pages, all of whose tokens are `token`, comes and goes. */
static void run(int count, int32_t token) {
    int32_t taken[PAGES];
    for (int i = 0; i < count; i++)
        taken[i] = fill(token, i);
    while (count > 0)
        cache_pool_release(&pool, taken[--count], true);
}

static int cached(int32_t token) {
    int count = 0;
    while (cache_pool_find(&pool, &(key){token, count}) != NO_ENTRY)
        count++;
    return count;
}

TEST(trimming_keeps_the_start_of_the_latest_prefix) {
    run(2, 1);
    assert_false(cache_pool_needs_trimming(&pool));
    run(5, 2);
    infer_range older = cache_pool_trim(&pool), tail = cache_pool_trim(&pool);
    assert_false(cache_pool_needs_trimming(&pool));
    assert_int_equal(older.first, 0);
    assert_int_equal(older.end, 2);
    assert_int_equal(tail.first, 2 + MOST_IDLE);
    assert_int_equal(tail.end, PAGES);
    assert_int_equal(cached(1), 0);
    assert_int_equal(cached(2), MOST_IDLE);
}

TEST(every_page_can_still_be_taken_once_and_cached_ones_go_last) {
    run(6, 1);
    cache_pool_trim(&pool);
    assert_int_equal(pool.unused, PAGES);
    unsigned taken = 0;
    for (int i = 0; i < PAGES; i++) {
        assert_int_equal(cached(1), PAGES - i < MOST_IDLE ? PAGES - i : MOST_IDLE);
        taken |= 1U << cache_pool_take(&pool);
    }
    assert_int_equal(taken, (1U << PAGES) - 1);
    assert_int_equal(pool.unused, 0);
}

TEST(cheap_entries_go_first_unless_they_were_shared) {
    run(PAGES - 2, 1);
    int32_t shared = fill(2, 0), cheap = fill(3, 0);
    cache_pool_share(&pool, shared);
    cache_pool_release(&pool, shared, false);
    cache_pool_release(&pool, shared, false);
    cache_pool_release(&pool, cheap, false);
    assert_int_equal(cache_pool_take(&pool), cheap);
    cache_pool_take(&pool);
    assert_int_equal(cached(1), PAGES - 3);
    assert_int_equal(cached(2), 1);
}

TEST(equal_content_is_held_once_and_a_serial_is_never_reused) {
    int32_t first = fill(1, 0);
    uint64_t serial = cache_pool_serial(&pool, first);
    assert_int_equal(fill(1, 0), first);
    assert_int_equal(pool.unused, PAGES - 1);
    for (int users = 2; users > 0; users--) {
        cache_pool_forget(&pool, &(key){1, 0});
        assert_int_equal(cached(1), 1);
        cache_pool_release(&pool, first, true);
    }
    cache_pool_forget(&pool, &(key){1, 0});
    assert_int_equal(cached(1), 0);
    assert_int_equal(fill(1, 0), first);
    assert_int_not_equal(cache_pool_serial(&pool, first), serial);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(trimming_keeps_the_start_of_the_latest_prefix, start),
        cmocka_unit_test_setup(every_page_can_still_be_taken_once_and_cached_ones_go_last, start),
        cmocka_unit_test_setup(cheap_entries_go_first_unless_they_were_shared, start),
        cmocka_unit_test_setup(equal_content_is_held_once_and_a_serial_is_never_reused, start),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&memory);
    return failures;
}
