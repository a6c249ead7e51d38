/* The simulated CUDA runtime and cuBLAS keep the real ones' rules. */
#include "sim.h"
#include "testing.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#define assert_success(call) assert_int_equal(call, 0)

enum { BYTES = 4096 };

static cudaStream_t stream, side;
static cudaEvent_t event;
static char *device, *pinned;

static int set_up(void **state) {
    (void)state;
    sim_clear_faults();
    return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) ||
           cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking) || cudaEventCreate(&event) ||
           cudaMalloc((void **)&device, BYTES) || cudaMallocHost((void **)&pinned, BYTES);
}

static int tear_down(void **state) {
    (void)state;
    return cudaFree(device) || cudaFreeHost(pinned) || cudaEventDestroy(event) ||
           cudaStreamDestroy(side) || cudaStreamDestroy(stream) || sim_get_trace().live;
}

TEST(pageable_memory_is_read_at_once_and_pinned_memory_is_written_late) {
    char rows[] = "abcd";
    assert_success(cudaMemcpyAsync(device, rows, 4, cudaMemcpyHostToDevice, stream));
    rows[0] = 'x';
    assert_success(cudaMemcpyAsync(pinned, device, 4, cudaMemcpyDeviceToHost, stream));
    assert_memory_not_equal(pinned, "abcd", 4);
    assert_success(cudaStreamQuery(stream));
    assert_memory_equal(pinned, "abcd", 4);
    assert_int_equal(cudaMemcpy(rows, device, 1, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
}

TEST(a_copy_may_not_overlap_itself) {
    assert_success(cudaMemcpyAsync(device + 2, device, 2, cudaMemcpyDefault, stream));
    assert_int_equal(cudaMemcpyAsync(device + 1, device, 2, cudaMemcpyDefault, stream),
                     cudaErrorInvalidValue);
}

TEST(a_wait_runs_another_stream_only_up_to_the_record) {
    assert_success(cudaMemsetAsync(device, 1, 1, side));
    assert_success(cudaEventRecord(event, side));
    assert_success(cudaMemsetAsync(device, 2, 1, side));
    assert_success(cudaStreamWaitEvent(stream, event, 0));
    assert_success(cudaEventRecord(event, side));
    assert_success(cudaMemcpyAsync(pinned, device, 1, cudaMemcpyDeviceToHost, stream));
    assert_success(cudaStreamSynchronize(stream));
    assert_int_equal(*pinned, 1);
}

TEST(a_blocking_stream_follows_the_default_stream) {
    cudaStream_t blocking = NULL;
    assert_success(cudaStreamCreate(&blocking));
    assert_success(cudaMemset(device, 3, 1));
    assert_success(cudaMemcpyAsync(pinned, device, 1, cudaMemcpyDeviceToHost, blocking));
    assert_success(cudaStreamSynchronize(NULL));
    assert_int_equal(*pinned, 3);
    assert_success(cudaStreamDestroy(blocking));
    assert_int_equal(cudaStreamQuery(blocking), cudaErrorInvalidResourceHandle);
}

TEST(a_graph_replays_its_branches) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    assert_success(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    assert_success(cudaMemcpyAsync(device, pinned, 1, cudaMemcpyHostToDevice, stream));
    assert_success(cudaEventRecord(event, stream));
    assert_success(cudaStreamWaitEvent(side, event, 0));
    assert_success(cudaMemcpyAsync(pinned + 1, device, 1, cudaMemcpyDeviceToHost, side));
    assert_success(cudaEventRecord(event, side));
    assert_success(cudaStreamWaitEvent(stream, event, 0));
    assert_success(cudaStreamEndCapture(stream, &graph));
    assert_success(cudaGraphInstantiate(&executable, graph, 0));
    assert_success(cudaGraphDestroy(graph));
    sim_trace before = sim_get_trace();
    for (char value = 1; value <= 2; value++) {
        pinned[0] = value;
        assert_success(cudaGraphLaunch(executable, stream));
        assert_success(cudaStreamSynchronize(stream));
        assert_int_equal(pinned[1], value);
    }
    assert_int_equal(sim_get_trace().graph_launches - before.graph_launches, 2);
    assert_int_equal(sim_get_trace().host_waits - before.host_waits, 2);
    assert_success(cudaGraphExecDestroy(executable));
}

TEST(capture_rules) {
    cudaGraph_t graph = NULL;
    void *memory = NULL;
    assert_success(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    assert_int_equal(cudaMalloc(&memory, 1), cudaErrorStreamCaptureUnsupported);
    assert_int_equal(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);

    assert_success(cudaEventRecord(event, side));
    assert_success(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    assert_int_equal(cudaStreamWaitEvent(stream, event, 0), cudaErrorStreamCaptureIsolation);
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);

    assert_success(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    assert_success(cudaEventRecord(event, stream));
    assert_success(cudaStreamWaitEvent(side, event, 0));
    assert_success(cudaMemsetAsync(device, 0, 1, side));
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureUnjoined);
    assert_null(graph);
}

TEST(memory_runs_out) {
    size_t available = 0;
    size_t total = 0;
    void *memory = NULL;
    assert_success(cudaMemGetInfo(&available, &total));
    assert_int_equal(total - available, BYTES);
    assert_int_equal(cudaMalloc(&memory, available + 1), cudaErrorMemoryAllocation);
    assert_int_equal(cudaGetLastError(), cudaErrorMemoryAllocation);
    assert_success(cudaGetLastError());
}

TEST(an_injected_failure_is_sticky_only_on_request) {
    sim_fail_call(NULL, 2, false);
    assert_success(cudaStreamSynchronize(stream));
    assert_int_equal(cudaStreamSynchronize(stream), cudaErrorLaunchFailure);
    assert_success(cudaStreamSynchronize(stream));

    sim_fail_call("cudaStreamQuery", 1, true);
    assert_success(cudaStreamSynchronize(stream));
    assert_int_equal(cudaStreamQuery(stream), cudaErrorLaunchFailure);
    assert_int_equal(cudaGetLastError(), cudaErrorLaunchFailure);
    assert_int_equal(cudaGetLastError(), cudaErrorLaunchFailure);
    assert_int_equal(cudaMemset(device, 0, 1), cudaErrorLaunchFailure);
    sim_clear_faults();
}

enum { M = 3, N = 5, K = 11, LEADING = 12 };

typedef struct {
    uint16_t a[LEADING * LEADING], b[LEADING * LEADING];
    float c[LEADING * N];
} matrices;

static const int NUMBERS[] = {-2, 0, 1, 3, 5};
static const uint16_t AS_BF16[] = {0xC000, 0, 0x3F80, 0x4040, 0x40A0};
static const uint16_t AS_F16[] = {0xC000, 0, 0x3C00, 0x4200, 0x4500};

static int a_index(int index) {
    return index * index / 3 % 5;
}

static int b_index(int index) {
    return index * 7 / 4 % 5;
}

static void check_gemm(cublasHandle_t handle, cudaDataType type, bool a_transposed,
                       bool b_transposed) {
    const float alpha = 2;
    const float beta = 3;
    const uint16_t *bits = type == CUDA_R_16BF ? AS_BF16 : AS_F16;
    matrices *data = (matrices *)pinned;
    for (int i = 0; i < LEADING * LEADING; i++) {
        data->a[i] = bits[a_index(i)];
        data->b[i] = bits[b_index(i)];
        data->c[i % (LEADING * N)] = 1;
    }
    assert_success(cublasGemmEx(handle, a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                                b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, M, N, K, &alpha, data->a,
                                type, LEADING, data->b, type, LEADING, &beta, data->c, CUDA_R_32F,
                                LEADING, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    assert_success(cudaStreamSynchronize(stream));
    for (int i = 0; i < LEADING * N; i++) {
        int row = i % LEADING;
        int column = i / LEADING;
        int sum = 0;
        for (int k = 0; k < K; k++)
            sum += NUMBERS[a_index(a_transposed ? row * LEADING + k : k * LEADING + row)] *
                   NUMBERS[b_index(b_transposed ? k * LEADING + column : column * LEADING + k)];
        assert_true(data->c[i] == (row < M ? alpha * (float)sum + beta : 1));
    }
}

TEST(gemm_in_each_layout) {
    const float one = 1;
    cublasHandle_t handle = NULL;
    assert_success(cublasCreate(&handle));
    assert_success(cublasSetStream(handle, stream));
    for (int layout = 0; layout < 4; layout++) {
        check_gemm(handle, CUDA_R_16BF, layout & 1, layout & 2);
        check_gemm(handle, CUDA_R_16F, layout & 1, layout & 2);
    }
    assert_int_equal(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, M, N, K, &one, device,
                                  CUDA_R_32F, K - 1, device, CUDA_R_32F, K, &one, device,
                                  CUDA_R_32F, M, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                     CUBLAS_STATUS_INVALID_VALUE);
    assert_int_equal(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, M, N, K, &one, device,
                                  CUDA_R_16BF, K, device, CUDA_R_32F, K, &one, device, CUDA_R_32F,
                                  M, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                     CUBLAS_STATUS_NOT_SUPPORTED);
    assert_success(cublasDestroy(handle));
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(pageable_memory_is_read_at_once_and_pinned_memory_is_written_late),
        CASE(a_copy_may_not_overlap_itself),
        CASE(a_wait_runs_another_stream_only_up_to_the_record),
        CASE(a_blocking_stream_follows_the_default_stream),
        CASE(a_graph_replays_its_branches),
        CASE(capture_rules),
        CASE(memory_runs_out),
        CASE(an_injected_failure_is_sticky_only_on_request),
        CASE(gemm_in_each_layout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
