/* The simulated NCCL: its results, its refusals and its faults. */
#include "sim.h"
#include "testing.h"

#include <cublas_v2.h>
#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define assert_success(call) assert_int_equal(call, 0)

enum { RANKS = 8 };

static ncclComm_t communicators[RANKS];
static cudaStream_t streams[RANKS];
static float *values[RANKS]; /* [RANKS] each, pinned; rank r's start as r + 1 */

static int set_up(void **state) {
    (void)state;
    sim_clear_faults();
    for (int rank = 0; rank < RANKS; rank++) {
        assert_success(cudaSetDevice(rank));
        assert_success(cudaStreamCreate(&streams[rank]));
        assert_success(cudaMallocHost((void **)&values[rank], RANKS * sizeof(float)));
        for (int i = 0; i < RANKS; i++)
            values[rank][i] = (float)rank + 1;
    }
    return ncclCommInitAll(communicators, RANKS, NULL);
}

static int tear_down(void **state) {
    (void)state;
    for (int rank = 0; rank < RANKS; rank++)
        assert_success(ncclCommAbort(communicators[rank]));
    for (int rank = 0; rank < RANKS; rank++) {
        assert_success(cudaStreamSynchronize(streams[rank]));
        assert_success(cudaStreamDestroy(streams[rank]));
        assert_success(cudaFreeHost(values[rank]));
    }
    return sim_get_trace().live != 0;
}

static ncclResult_t sum_on(int rank) {
    return ncclAllReduce(values[rank], values[rank], 1, ncclFloat, ncclSum, communicators[rank],
                         streams[rank]);
}

static void sum_first_values(void) {
    assert_success(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++)
        assert_success(sum_on(rank));
    assert_success(ncclGroupEnd());
}

TEST(dlopen_finds_the_simulator) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    assert_non_null(library);
    assert_non_null(dlsym(library, "sim_get_trace"));
    assert_success(dlclose(library));
}

TEST(collectives_run_in_order) {
    static const float EXPECTED[RANKS] = {36, 2, 3, 4, 5, 6, 7, 8};
    sum_first_values();
    assert_success(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++) {
        float *own = values[rank];
        assert_success(
            ncclAllGather(own + rank, own, 1, ncclFloat, communicators[rank], streams[rank]));
    }
    assert_success(ncclGroupEnd());
    for (int rank = 0; rank < RANKS; rank++) {
        assert_success(cudaStreamSynchronize(streams[rank]));
        assert_memory_equal(values[rank], EXPECTED, sizeof EXPECTED);
    }
}

TEST(two_ranks_on_one_gpu_are_refused) {
    ncclComm_t pair[2];
    assert_int_equal(ncclCommInitAll(pair, 2, (int[]){3, 3}), ncclInvalidUsage);
}

TEST(a_stream_of_another_device_is_refused) {
    assert_int_equal(
        ncclAllReduce(values[0], values[0], 1, ncclFloat, ncclSum, communicators[0], streams[1]),
        ncclUnhandledCudaError);
}

TEST(a_group_with_a_failed_call_makes_none) {
    assert_success(ncclGroupStart());
    assert_success(sum_on(0));
    sim_fail_call("ncclAllReduce", 1, false);
    assert_int_equal(sum_on(1), ncclSystemError);
    assert_int_equal(ncclGroupEnd(), ncclSystemError);
    assert_success(cudaStreamQuery(streams[0]));
}

/* ---- Bugs that end the program ---- */

static void assert_dies(void (*bug)(void), const char *message) {
    int ends[2];
    assert_success(pipe(ends));
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        dup2(ends[1], STDERR_FILENO);
        bug();
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    char said[512] = "";
    assert_true(read(ends[0], said, sizeof said - 1) >= 0);
    assert_int_equal(waitpid(child, NULL, 0), child);
    close(ends[0]);
    assert_contains(said, message);
}

static void connect_alone(void) {
    sum_on(0);
}

static void *poll_first_rank(void *state) {
    ncclCommGetAsyncError(communicators[0], state);
    return NULL;
}

static void poll_during_a_group(void) {
    pthread_t thread;
    ncclResult_t state = ncclSuccess;
    ncclGroupStart();
    sum_on(0);
    pthread_create(&thread, NULL, poll_first_rank, &state);
    pthread_join(thread, NULL);
}

/* Leaves rank 0 in a collective that the others have yet to launch. */
static void run_ahead(void) {
    sum_first_values();
    cudaSetDevice(0);
    sum_on(0);
}

static void allocate_too_soon(void) {
    void *memory = NULL;
    run_ahead();
    cudaMalloc(&memory, 1);
}

static void load_too_soon(void) {
    run_ahead();
    cudaFuncSetAttribute(load_too_soon, cudaFuncAttributeMaxDynamicSharedMemorySize, 0);
}

static void multiply_too_soon(void) {
    const float one = 1;
    cublasHandle_t handle = NULL;
    cudaSetDevice(0);
    cublasCreate(&handle);
    run_ahead();
    cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, 1, 1, 1, &one, values[0], CUDA_R_32F, 1,
                 values[0], CUDA_R_32F, 1, &one, values[1], CUDA_R_32F, 1, CUBLAS_COMPUTE_32F,
                 CUBLAS_GEMM_DEFAULT);
}

TEST(the_first_call_of_a_size_waits_for_every_rank) {
    assert_dies(connect_alone, "deadlock: the host waits for every rank to make the NCCL call");
}

TEST(a_communicator_has_one_thread_at_a_time) {
    assert_dies(poll_during_a_group, "two threads use one NCCL communicator");
}

TEST(the_driver_may_wait_for_a_collective_that_is_half_launched) {
    assert_dies(allocate_too_soon, "deadlock: cudaMalloc waits for GPU 0, where ncclAllReduce");
    assert_dies(load_too_soon, "deadlock: loading a kernel waits for GPU 0");
    assert_dies(multiply_too_soon, "deadlock: cuBLAS, loading a kernel for a new shape, waits");
}

/* ---- Faults ---- */

TEST(a_stalled_collective_ends_only_by_abort) {
    ncclResult_t status = ncclSuccess;
    sim_fail_collective(SIM_ERROR, 2);
    sum_first_values();
    assert_success(cudaStreamQuery(streams[0]));
    sum_first_values();
    assert_int_equal(cudaStreamQuery(streams[0]), cudaErrorNotReady);
    assert_success(ncclCommGetAsyncError(communicators[0], &status));
    assert_int_equal(status, ncclSystemError);
    assert_success(ncclCommAbort(communicators[0]));
    communicators[0] = NULL;
    assert_success(cudaStreamQuery(streams[0]));
    assert_int_equal(cudaStreamQuery(streams[1]), cudaErrorNotReady);
}

TEST(a_corrupt_collective_spoils_the_last_rank) {
    sim_fail_collective(SIM_CORRUPT, 1);
    sum_first_values();
    for (int rank = 0; rank < RANKS; rank++) {
        assert_success(cudaStreamSynchronize(streams[rank]));
        assert_int_equal(values[rank][0] == 36, rank < RANKS - 1);
    }
}

TEST(a_message_waits_for_its_receiver_and_for_no_other_rank) {
    for (int round = 0; round < 2; round++) {
        /* Only the first must be in a group, as it connects the two. */
        assert_success(round == 0 ? ncclGroupStart() : ncclSuccess);
        assert_success(ncclSend(values[2], 2, ncclFloat, 5, communicators[2], streams[2]));
        assert_int_equal(cudaStreamQuery(streams[2]), round == 0 ? cudaSuccess : cudaErrorNotReady);
        assert_success(ncclRecv(values[5] + round, 2, ncclFloat, 2, communicators[5], streams[5]));
        assert_success(round == 0 ? ncclGroupEnd() : ncclSuccess);
        assert_success(cudaStreamSynchronize(streams[5]));
        assert_success(cudaStreamSynchronize(streams[2]));
    }
    assert_memory_equal(values[5], ((float[]){3, 3, 3, 6}), 4 * sizeof(float));
    assert_int_equal(ncclSend(values[0], 1, ncclFloat, RANKS, communicators[0], streams[0]),
                     ncclInvalidArgument);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    setenv("INFER_SIM_PATIENCE_MS", "100", true); /* with one thread, no wait is ever long */
    const struct CMUnitTest tests[] = {
        CASE(dlopen_finds_the_simulator),
        CASE(collectives_run_in_order),
        CASE(a_message_waits_for_its_receiver_and_for_no_other_rank),
        CASE(two_ranks_on_one_gpu_are_refused),
        CASE(a_stream_of_another_device_is_refused),
        CASE(a_group_with_a_failed_call_makes_none),
        CASE(the_first_call_of_a_size_waits_for_every_rank),
        CASE(a_communicator_has_one_thread_at_a_time),
        CASE(the_driver_may_wait_for_a_collective_that_is_half_launched),
        CASE(a_stalled_collective_ends_only_by_abort),
        CASE(a_corrupt_collective_spoils_the_last_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
