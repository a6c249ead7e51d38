/* Ranks fail together. */
#include "base/barrier.h"
#include "runtime/rank_threads.h"
#include "testing.h"

enum { RANKS = 4 };

typedef struct {
    barrier collective;
    int failing; /* the rank that never gets there */
} team;

static bool meet(void *context, int rank, infer_error *error) {
    team *self = context;
    if (rank == self->failing)
        return FAIL_MEMORY(error);
    return barrier_wait(&self->collective, NULL, NULL) || FAIL(error, INFER_CANCELLED, "stopped");
}

static void stop_all(void *context) {
    barrier_abort(&((team *)context)->collective);
}

static void check_each_rank(bool (*run)(rank_threads *, rank_job *, infer_error *)) {
    for (int failing = 0; failing < RANKS; failing++) {
        team ranks = {.collective.threads = RANKS, .failing = -1};
        infer_error error, wanted;
        rank_threads *threads = rank_threads_open((infer_range){0, RANKS}, RANKS, false,
                                                  (rank_hooks){&ranks, stop_all, NULL}, &error);
        assert_ok(threads && run(threads, meet, &error), &error);
        ranks.failing = failing;
        assert_false(run(threads, meet, &error));
        error_set(&wanted, INFER_ERROR_MEMORY, "rank %d: out of memory", failing);
        assert_int_equal(error.status, wanted.status);
        assert_string_equal(error.message, wanted.message);
        assert_true(rank_threads_close(threads));
    }
}

TEST(one_failure_stops_all_and_is_reported_with_its_rank) {
    check_each_rank(rank_threads_run);
    check_each_rank(rank_threads_run_as_first);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_failure_stops_all_and_is_reported_with_its_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
