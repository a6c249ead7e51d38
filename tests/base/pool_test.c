#include "base/pool.h"

#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#include "testing.h"

enum { THREADS = 5, MOST_TASKS = 40 };

typedef struct {
    int runs[MOST_TASKS];
    int runs_by_thread[THREADS]; /* not atomic: no two running tasks share a thread */
} tally;

static void count_run(const void *context, int task, int thread) {
    tally *counts = (tally *)context;
    counts->runs[task]++;
    counts->runs_by_thread[thread]++;
}

static void run_many_jobs(int threads, bool spin) {
    infer_error error;
    pool *workers = pool_create(threads, spin, &error);
    assert_ok(workers, &error);
    for (int job = 0; job < 2000; job++) {
        int count = job % (MOST_TASKS + 1);
        tally counts = {0};
        pool_run(workers, count_run, &counts, count);
        for (int task = 0; task < MOST_TASKS; task++)
            assert_int_equal(counts.runs[task], task < count);
        if (count == 1)
            assert_int_equal(counts.runs_by_thread[0], 1);
    }
    pool_destroy(workers);
}

TEST(runs_each_task_once) {
    run_many_jobs(1, false);
    run_many_jobs(2, true);
    run_many_jobs(THREADS, false);
}

/* Task 0 is first in its thread's run, and returns only when all the others have. */
static void stall_on_the_first(const void *context, int task, int thread) {
    (void)thread;
    atomic_int *finished = (atomic_int *)context;
    while (task == 0 && atomic_load(finished) < MOST_TASKS - 1)
        sched_yield();
    atomic_fetch_add(finished, 1);
}

TEST(takes_over_from_a_stalled_thread) {
    infer_error error;
    pool *workers = pool_create(2, false, &error);
    assert_ok(workers, &error);
    atomic_int finished = 0;
    pool_run(workers, stall_on_the_first, &finished, MOST_TASKS);
    assert_int_equal(atomic_load(&finished), MOST_TASKS);
    pool_destroy(workers);
}

static bool count_step(const void *context, int step, int thread, int threads) {
    if (thread < threads)
        atomic_fetch_add((atomic_int *)context, 1);
    return step < MOST_TASKS;
}

TEST(runs_an_idle_task_between_jobs) {
    infer_error error;
    pool *workers = pool_create(2, true, &error);
    assert_ok(workers, &error);
    atomic_int steps = 0;
    pool_set_idle_task(workers, count_step, &steps);
    while (atomic_load(&steps) == 0) {
        tally counts = {0};
        pool_run(workers, count_run, &counts, MOST_TASKS);
        for (int task = 0; task < MOST_TASKS; task++)
            assert_int_equal(counts.runs[task], 1);
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
    pool_destroy(workers);
}

static double process_seconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

/* Workers that polled would use the whole pause. A busy machine can only lower the figure. */
TEST(sleeps_when_idle) {
    const struct timespec pause = {.tv_nsec = 200000000};
    infer_error error;
    pool *workers = pool_create(2, true, &error);
    assert_ok(workers, &error);
    pool_run(workers, count_run, &(tally){0}, MOST_TASKS);
    double before = process_seconds();
    nanosleep(&pause, NULL);
    assert_true(process_seconds() - before < 0.05);
    pool_destroy(workers);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_each_task_once),
        cmocka_unit_test(takes_over_from_a_stalled_thread),
        cmocka_unit_test(runs_an_idle_task_between_jobs),
        cmocka_unit_test(sleeps_when_idle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
