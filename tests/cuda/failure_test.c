/* Whatever fails on simulated GPUs, all ranks stop, one says why, and nothing leaks. */
#include <pthread.h>

#include "backend/cuda/rank.h"
#include "sim.h"
#include "test_device.h"

enum { RANKS = 2, FLOATS = 8 };

/* From open to close, with one step of collectives. */
typedef struct {
    int gpus;
    int reductions;
    bool oneshot, plain;
    bool loses_messages; /* rank 1's, as when peer access is broken */

    const backend *cuda;
    gpu_group *group;
    pthread_barrier_t together;
    atomic_int next_rank;
    atomic_bool failed;
    infer_error error; /* the first */
    uint64_t step_allocations;
} trial;

/* Ends a phase, on all ranks together. */
static bool all_succeed(trial *run, bool succeeded, const infer_error *error) {
    if (!succeeded && !atomic_exchange(&run->failed, true)) {
        run->error = *error;
        run->cuda->abort(run->group);
    }
    pthread_barrier_wait(&run->together);
    bool failed = atomic_load(&run->failed);
    pthread_barrier_wait(&run->together);
    return !failed;
}

static bool queue_step(trial *run, device *self, comm *ranks, float *values, infer_error *error) {
    static const infer_range held[RANKS] = {{0, 1}, {1, 2}};
    const float ones[FLOATS] = {1, 1, 1, 1, 1, 1, 1, 1};
    if (!run->cuda->write(self, values, ones, sizeof ones, error))
        return false;
    for (int i = 0; i < run->reductions; i++)
        if (!ranks->all_reduce(ranks, values, 1, false, error))
            return false;
    gather_args args = {{values, 1, 1}, {values + 1, RANKS, RANKS}, held};
    return ranks->all_gather(ranks, &args, 1, error);
}

static bool check_step(trial *run, device *self, const float *values, infer_error *error) {
    float got[FLOATS];
    return run->cuda->read(self, got, values, sizeof got, error) &&
           (got[RANKS] == (float)(1 << run->reductions) ||
            FAIL(error, INFER_ERROR_NUMERIC, "a wrong sum: %g", got[RANKS]));
}

static void run_step(trial *run, device *self, comm *ranks, float *values) {
    infer_error error;
    if (run->loses_messages) {
        oneshot_links *links = &run->group->ranks[ranks->rank]->oneshot;
        links->timeout_nanoseconds = 1000000;
        if (ranks->rank == 1)
            links->inboxes[0] = links->inbox;
    }
    uint64_t allocations = sim_get_trace().allocations;
    if (!all_succeed(run, queue_step(run, self, ranks, values, &error), &error))
        return;
    all_succeed(run, check_step(run, self, values, &error), &error);
    if (ranks->rank == 0)
        run->step_allocations = sim_get_trace().allocations - allocations;
}

static void *run_rank(void *argument) {
    trial *run = argument;
    infer_error error;
    step_limits limits = {.rows = 1, .sequences = 1, .sum_width = 1, .collective_floats = FLOATS};
    int rank = atomic_fetch_add(&run->next_rank, 1);
    device *self = run->cuda->attach(run->group, rank, &limits, &error);
    float *values = self ? run->cuda->allocate(self, FLOATS * sizeof(float), &error) : NULL;
    if (all_succeed(run, values, &error)) {
        comm *ranks = run->cuda->connect(self, &error);
        if (all_succeed(run, ranks, &error) && ranks)
            run_step(run, self, ranks, values);
    }
    if (self)
        run->cuda->detach(self);
    return NULL;
}

static bool run_trial(trial *run) {
    group_options options = {RANKS, .gpus = (int[]){0, 1}, .gpu_count = run->gpus};
    options.switches.oneshot = run->oneshot;
    options.switches.plain = run->plain;
    run->cuda = cuda_backend(&run->error);
    run->group = run->cuda ? run->cuda->open(&options, &run->error) : NULL;
    if (run->group) {
        pthread_barrier_init(&run->together, NULL, RANKS);
        pthread_t threads[RANKS];
        for (int rank = 0; rank < RANKS; rank++)
            assert_int_equal(pthread_create(&threads[rank], NULL, run_rank, run), 0);
        for (int rank = 0; rank < RANKS; rank++)
            pthread_join(threads[rank], NULL);
        pthread_barrier_destroy(&run->together);
        run->cuda->close(run->group);
    }
    sim_clear_faults();
    assert_int_equal(sim_get_trace().live, 0);
    return run->group && !run->failed;
}

TEST(a_step_allocates_nothing) {
    for (int gpus = 1; gpus <= RANKS; gpus++) {
        trial run = {.gpus = gpus, .reductions = 20};
        assert_ok(run_trial(&run), &run.error);
        assert_int_equal(run.step_allocations, 0);
    }
}

static double deadline_for(int rows, int32_t position) {
    enum { MOST_ROWS = 8192 };
    static int32_t positions[MOST_ROWS], zeros[MOST_ROWS];
    for (int row = 0; row < rows; row++)
        positions[row] = position;
    batch step = {.rows = rows,
                  .sequences = 1,
                  .page_stride = 1,
                  .tokens = zeros,
                  .positions = positions,
                  .row_sequences = zeros,
                  .sequence_starts = (int32_t[]){0, rows},
                  .state_slots = zeros};
    infer_error error;
    const backend *cuda = cuda_backend(&error);
    gpu_group *group = cuda->open(&(group_options){.ranks = 1}, &error);
    step_limits limits = {.rows = rows, .sequences = 1, .page_stride = 1};
    device *self = cuda->attach(group, 0, &limits, &error);
    assert_ok(self && cuda->connect(self, &error) && cuda->begin(self, &step, &error), &error);
    double seconds = deadline_of(group, 0);
    cuda->detach(self);
    cuda->close(group);
    return seconds;
}

TEST(a_long_step_gets_a_longer_deadline) {
    assert_float_equal(deadline_for(2048, 100), 120, 0);
    assert_float_equal(deadline_for(8192, 100), 240, 0);
    assert_float_equal(deadline_for(2048, 131072), 480, 0);
}

TEST(oneshot_calls_stay_apart_in_any_order) {
    for (unsigned order = SIM_FORWARD; order < SIM_FIRST_SEED + 4; order++) {
        trial run = {.gpus = 1 + (int)order / 2 % RANKS, .reductions = 7, .oneshot = true};
        sim_set_order(order);
        assert_ok(run_trial(&run), &run.error);
        assert_int_equal(run.step_allocations, 0);
    }
}

TEST(a_lost_oneshot_message_ends_in_an_error) {
    trial run = {.gpus = RANKS, .reductions = 3, .oneshot = true, .loses_messages = true};
    assert_false(run_trial(&run));
    assert_int_equal(run.error.status, INFER_ERROR_DEVICE);
    assert_contains(run.error.message, "one-shot all-reduce waited 0.001 s");
    assert_contains(run.error.message, "peer access may be broken");
    assert_contains(run.error.message, "--allreduce nccl");
}

TEST(a_oneshot_timeout_on_a_shared_gpu_does_not_blame_the_links) {
    trial run = {.gpus = 1, .reductions = 3, .oneshot = true, .loses_messages = true};
    assert_false(run_trial(&run));
    assert_contains(run.error.message, "ranks share a GPU");
    assert_contains(run.error.message, "--allreduce nccl");
    assert_null(strstr(run.error.message, "peer access"));
}

/* Each of these fails at its first call, then at its second, and so on to its last. There are no
 * graphs, as a failed capture is no error. */
static void fail_each_call(int gpus, bool oneshot, const char *const *functions) {
    for (; *functions; functions++) {
        for (uint64_t nth = 1;; nth++) {
            trial run = {.gpus = gpus, .reductions = 1, .oneshot = oneshot, .plain = true};
            uint64_t faults = sim_get_trace().faults;
            sim_fail_call(*functions, nth, false);
            bool succeeded = run_trial(&run);
            if (sim_get_trace().faults == faults) {
                assert_ok(succeeded, &run.error);
                assert_true(nth > 1);
                break;
            }
            assert_false(succeeded);
            assert_true(run.error.status == INFER_ERROR_DEVICE ||
                        run.error.status == INFER_ERROR_MEMORY);
            assert_contains(run.error.message, "GPU ");
        }
    }
}

TEST(a_failed_call_stops_ranks_that_share_a_gpu) {
    fail_each_call(1, false,
                   (const char *[]){"cudaMemGetInfo", "cudaMalloc", "cudaMallocHost",
                                    "cublasCreate", "cublasGemmEx", "cudaEventRecord",
                                    "cudaStreamWaitEvent", "cudaMemcpyAsync", NULL});
}

TEST(a_failed_call_stops_ranks_in_nccl) {
    fail_each_call(RANKS, false,
                   (const char *[]){"ncclCommInitAll", "ncclGroupStart", "ncclGroupEnd",
                                    "ncclAllReduce", "ncclAllGather", "cudaMemcpyAsync", NULL});
}

/* A failed launch leaves the other rank's kernel waiting, until the abort reaches it. */
TEST(a_failed_call_stops_oneshot_kernels) {
    fail_each_call(RANKS, true,
                   (const char *[]){"cudaDeviceCanAccessPeer", "cudaDeviceEnablePeerAccess",
                                    "cudaMallocHost", "cudaLaunchKernel", NULL});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_allocates_nothing),
        cmocka_unit_test(a_long_step_gets_a_longer_deadline),
        cmocka_unit_test(oneshot_calls_stay_apart_in_any_order),
        cmocka_unit_test(a_lost_oneshot_message_ends_in_an_error),
        cmocka_unit_test(a_oneshot_timeout_on_a_shared_gpu_does_not_blame_the_links),
        cmocka_unit_test(a_failed_call_stops_ranks_that_share_a_gpu),
        cmocka_unit_test(a_failed_call_stops_ranks_in_nccl),
        cmocka_unit_test(a_failed_call_stops_oneshot_kernels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
