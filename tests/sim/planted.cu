/* Small programs, each with a bug that can be switched on: `sim_planted NAME bug|fixed`.
 * test_planted.py checks that the simulator catches each bug, and passes each fixed twin. */
#include "gpu.cuh"
#include "sim.h"

#include <algorithm>
#include <cfloat>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <nccl.h>
#include <string>
#include <thread>

namespace {

constexpr int THREADS = 2 * WARP_SIZE;
constexpr size_t BYTES = THREADS * sizeof(float);
constexpr int NOT_ISOLATED_STATUS = 77;

void expect(bool condition, const char *complaint) {
    if (condition)
        return;
    fprintf(stderr, "%s\n", complaint);
    _Exit(EXIT_FAILURE);
}

void must(int status) {
    expect(status == 0, "a call failed");
}

/* A stream and THREADS floats, on one device. */
struct Gpu {
    cudaStream_t stream = nullptr;
    float *values = nullptr;

    explicit Gpu(int device = 0) {
        must(cudaSetDevice(device));
        must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        must(cudaMalloc(&values, BYTES));
    }

    ~Gpu() {
        must(cudaFree(values));
        must(cudaStreamDestroy(stream));
    }

    template <class Kernel, class... Arguments> void run(Kernel kernel, Arguments... arguments) {
        must(launch(kernel, 1, THREADS, 0, stream, values, arguments...));
    }

    void expect_all(float expected) const {
        float found[THREADS];
        must(cudaMemcpyAsync(found, values, BYTES, cudaMemcpyDeviceToHost, stream));
        must(cudaStreamSynchronize(stream));
        for (float value : found)
            expect(value == expected, "wrong answer");
    }
};

__global__ void fill(float *out, float value) {
    out[threadIdx.x] = value;
}

__global__ void copy(float *out, const float *in) {
    out[threadIdx.x] = in[threadIdx.x];
}

/* Bugs in kernels. Each fixed one fills its output with ones. */

__global__ void missing_barrier(float *out, bool bug) {
    SHARED(float, tile, [THREADS]);
    tile[threadIdx.x] = 1;
    if (!bug)
        __syncthreads();
    out[threadIdx.x] = tile[THREADS - 1 - threadIdx.x];
}

/* These two give the right answer in any order, so only ThreadSanitizer can tell. */
__global__ void block_race(float *out, bool bug) {
    SHARED(float, tile, [THREADS]);
    tile[threadIdx.x] = 1;
    __syncthreads();
    out[threadIdx.x] = tile[THREADS - 1 - threadIdx.x];
    if (!bug)
        __syncthreads();
    tile[threadIdx.x] = out[threadIdx.x];
}

__global__ void warp_race(float *out, bool bug) {
    SHARED(float, tile, [THREADS]);
    tile[threadIdx.x] = 1;
    __syncwarp();
    out[threadIdx.x] = tile[threadIdx.x ^ 1];
    if (!bug)
        __syncwarp();
    tile[threadIdx.x] = out[threadIdx.x];
}

__global__ void divergent_barrier(float *out, bool bug) {
    out[threadIdx.x] = 1;
    if (bug && threadIdx.x == 3)
        return;
    __syncthreads();
}

__global__ void divergent_shuffle(float *out, bool bug) {
    if (bug && threadIdx.x % 2)
        out[threadIdx.x] = __shfl_xor_sync(FULL_WARP, 1.0F, 1);
    else
        out[threadIdx.x] = __shfl_xor_sync(FULL_WARP, 1.0F, 2);
}

__global__ void unset_shared(float *out, bool bug) {
    SHARED(float, tile, [THREADS]);
    if (!bug)
        tile[threadIdx.x] = 0;
    out[threadIdx.x] = tile[threadIdx.x] + 1;
}

__global__ void unset_global(float *out, bool bug) {
    out[threadIdx.x] = (bug ? out[threadIdx.x] : 0) + 1;
}

__global__ void short_copy_wait(float *out, bool bug) {
    SHARED(float, tile, [THREADS][4]);
    out[threadIdx.x] = 1;
    __syncthreads();
    cp_async16(tile[threadIdx.x], out, true);
    cp_async_commit();
    bug ? cp_async_wait<1>() : cp_async_wait<0>();
    float value = tile[threadIdx.x][0];
    cp_async_wait<0>();
    __syncthreads();
    out[threadIdx.x] = value;
}

__global__ void changed_copy_source(float *out, bool bug) {
    SHARED(float, tile, [THREADS][4]);
    cp_async16(tile[threadIdx.x], out, true);
    cp_async_commit();
    if (!bug)
        cp_async_wait<0>();
    __syncthreads();
    out[threadIdx.x] = 1;
    __syncthreads();
    cp_async_wait<0>();
}

__global__ void trusted_last_bit(float *out, bool bug) {
    float error = fabsf(rsqrtf(25.0F) - 0.2F);
    out[threadIdx.x] = error <= (bug ? 0 : FLT_EPSILON) ? 1 : 0;
}

__global__ void misaligned_load(float *out, bool bug) {
    load_streaming16(out + bug);
    __syncthreads();
    out[threadIdx.x] = 1;
}

__global__ void global_overrun(float *out, bool bug) {
    out[threadIdx.x + bug] = 1;
}

__global__ void global_underrun(float *out, bool bug) {
    (out - bug)[threadIdx.x] = 1;
    if (bug && threadIdx.x == 0)
        out[THREADS - 1] = 1;
}

__global__ void shared_overrun(float *out, bool bug) {
    SHARED(float, tile, [THREADS]);
    float *volatile hidden = tile;
    hidden[threadIdx.x + bug] = 1;
    out[threadIdx.x] = 1;
}

__global__ void too_much_shared(float *out, bool bug) {
    if (bug) {
        SHARED(char, tile, [(48 << 10) + 1]);
        tile[threadIdx.x] = 0;
    }
    out[threadIdx.x] = 1;
}

template <void (*kernel)(float *, bool)> void in_kernel(bool bug) {
    Gpu gpu;
    gpu.run(kernel, bug);
    gpu.expect_all(1);
}

/* Bugs on the host. */

template <int LIMIT> __global__ void __launch_bounds__(LIMIT, 2) bounded(float *out) {
    out[threadIdx.x] = 1;
}

void past_launch_bounds(bool bug) {
    Gpu gpu;
    must(launch(bounded<40>, 1, 40, 0, gpu.stream, gpu.values));
    gpu.run(bug ? bounded<THREADS / 2> : bounded<THREADS>);
    gpu.expect_all(1);
}

__global__ void crowd() {}
template <int LIMIT> __global__ void __launch_bounds__(LIMIT) bounded_crowd() {}

void without_launch_bounds(bool bug) {
    constexpr int MANY = 512;
    Gpu gpu;
    must(launch(bug ? crowd : bounded_crowd<MANY>, 1, MANY, 0, gpu.stream));
}

/* The next three kernels are launched early, behind one that copies ones from `in` to `out`. */

__global__ void early_read(float *out, float *, bool bug) {
    if (!bug)
        await_prior_kernel(true);
    float value = out[threadIdx.x];
    await_prior_kernel(true);
    out[threadIdx.x] = value;
}

__global__ void early_write(float *, float *in, bool bug) {
    if (!bug)
        await_prior_kernel(true);
    in[threadIdx.x] = 2;
    await_prior_kernel(true);
}

/* A third kernel that waited for this one would not have waited for the first. */
__global__ void early_end(float *, float *, bool bug) {
    if (!bug)
        await_prior_kernel(true);
}

template <void (*kernel)(float *, float *, bool)> void launched_early(bool bug) {
    Gpu source;
    source.run(fill, 1.0F);
    source.expect_all(1);
    Gpu gpu;
    gpu.run(copy, source.values);
    must(launch_with_pdl(true, kernel, 1, THREADS, 0, gpu.stream, gpu.values, source.values, bug));
    gpu.expect_all(1);
}

void host_pointer(bool bug) {
    Gpu gpu;
    float ones[THREADS] = {};
    gpu.run(fill, 1.0F);
    gpu.run(copy, bug ? ones : gpu.values);
    gpu.expect_all(1);
}

void require_isolation() {
    if (!sim_isolates_devices())
        _Exit(NOT_ISOLATED_STATUS);
}

void wrong_device(bool bug) {
    require_isolation();
    Gpu source(1);
    source.run(fill, 1.0F);
    source.expect_all(1);
    Gpu gpu(0);
    if (!bug)
        must(cudaDeviceEnablePeerAccess(1, 0));
    gpu.run(copy, source.values);
    gpu.expect_all(1);
}

void host_access(bool bug) {
    require_isolation();
    Gpu gpu;
    gpu.run(fill, 1.0F);
    gpu.expect_all(1);
    expect(!bug || gpu.values[0] == 1, "wrong answer");
}

void use_after_free(bool bug) {
    Gpu gpu;
    float *freed = nullptr;
    must(cudaMalloc(&freed, BYTES));
    must(cudaFree(freed));
    gpu.run(fill, 1.0F);
    gpu.run(copy, bug ? freed : gpu.values);
    gpu.expect_all(1);
}

void leak(bool bug) {
    cudaEvent_t event = nullptr;
    must(cudaEventCreate(&event));
    if (!bug)
        must(cudaEventDestroy(event));
}

/* Two threads share a GPU, each with its own stream. */
void missing_event_wait(bool bug) {
    Gpu producer;
    Gpu consumer;
    cudaEvent_t filled = nullptr;
    must(cudaEventCreateWithFlags(&filled, cudaEventDisableTiming));
    std::thread([&] {
        producer.run(fill, 1.0F);
        must(cudaEventRecord(filled, producer.stream));
    }).join();
    if (!bug)
        must(cudaStreamWaitEvent(consumer.stream, filled));
    consumer.run(copy, producer.values);
    consumer.expect_all(1);
    must(cudaEventDestroy(filled));
}

void reused_pinned_buffer(bool bug) {
    Gpu gpu;
    float *pinned = nullptr;
    must(cudaMallocHost(&pinned, BYTES));
    std::fill_n(pinned, THREADS, 1.0F);
    must(cudaMemcpyAsync(gpu.values, pinned, BYTES, cudaMemcpyHostToDevice, gpu.stream));
    if (!bug)
        must(cudaStreamSynchronize(gpu.stream));
    pinned[0] = 2;
    gpu.expect_all(1);
    must(cudaFreeHost(pinned));
}

void unfinished_memset(bool bug) {
    Gpu gpu;
    must(cudaMemset(gpu.values, 0, BYTES));
    if (!bug)
        must(cudaDeviceSynchronize());
    gpu.expect_all(0);
}

/* Each of two threads sums ones: `calls` times, over `count` floats. */
void all_reduce(const int (&calls)[2], const size_t (&count)[2]) {
    ncclUniqueId id;
    must(ncclGetUniqueId(&id));
    auto run_rank = [&](int rank) {
        Gpu gpu(rank);
        ncclComm_t communicator = nullptr;
        must(ncclCommInitRank(&communicator, 2, id, rank));
        gpu.run(fill, 1.0F);
        for (int call = 0; call < calls[rank]; call++)
            must(ncclAllReduce(gpu.values, gpu.values, count[rank], ncclFloat, ncclSum,
                               communicator, gpu.stream));
        gpu.expect_all(2);
        must(ncclCommDestroy(communicator));
    };
    std::thread second(run_rank, 1);
    run_rank(0);
    second.join();
}

void mismatched_collective(bool bug) {
    all_reduce({1, 1}, {THREADS, bug ? THREADS / 2U : THREADS});
}

void missing_collective(bool bug) {
    all_reduce({bug ? 2 : 1, 1}, {THREADS, THREADS});
}

/* Each block signals its twin on the other GPU, and waits for that one's signal. */
__global__ void handshake(float *out, float *peer, bool bug) {
    if (!bug)
        atomicExch(&peer[blockIdx.x], 1.0F);
    while (atomicAdd(&out[blockIdx.x], 0.0F) != 1)
        __nanosleep(1);
}

void endless_spin(bool bug) {
    constexpr int BLOCKS = 4;
    Gpu gpus[] = {Gpu(0), Gpu(1)};
    for (int rank = 0; rank < 2; rank++) {
        must(cudaSetDevice(rank));
        must(cudaDeviceEnablePeerAccess(1 - rank, 0));
        gpus[rank].run(fill, 0.0F);
        gpus[rank].expect_all(0);
    }
    for (int rank = 0; rank < 2; rank++) {
        must(cudaSetDevice(rank));
        must(launch(handshake, BLOCKS, 1, 0, gpus[rank].stream, gpus[rank].values,
                    gpus[1 - rank].values, bug && rank == 1));
    }
    for (const Gpu &gpu : gpus)
        must(cudaStreamSynchronize(gpu.stream));
}

} // namespace

#define HOST_CASE(name)                                                                            \
    { #name, name }
#define KERNEL_CASE(name)                                                                          \
    { #name, in_kernel < name> }
#define EARLY_CASE(name)                                                                           \
    { #name, launched_early < name> }

int main(int count, char **arguments) {
    const std::map<std::string, void (*)(bool)> cases = {
        KERNEL_CASE(missing_barrier),
        KERNEL_CASE(block_race),
        KERNEL_CASE(warp_race),
        KERNEL_CASE(divergent_barrier),
        KERNEL_CASE(divergent_shuffle),
        KERNEL_CASE(unset_shared),
        KERNEL_CASE(unset_global),
        KERNEL_CASE(short_copy_wait),
        KERNEL_CASE(changed_copy_source),
        KERNEL_CASE(trusted_last_bit),
        KERNEL_CASE(misaligned_load),
        KERNEL_CASE(global_overrun),
        KERNEL_CASE(global_underrun),
        KERNEL_CASE(shared_overrun),
        KERNEL_CASE(too_much_shared),
        HOST_CASE(past_launch_bounds),
        HOST_CASE(without_launch_bounds),
        EARLY_CASE(early_read),
        EARLY_CASE(early_write),
        EARLY_CASE(early_end),
        HOST_CASE(host_pointer),
        HOST_CASE(wrong_device),
        HOST_CASE(host_access),
        HOST_CASE(use_after_free),
        HOST_CASE(leak),
        HOST_CASE(missing_event_wait),
        HOST_CASE(reused_pinned_buffer),
        HOST_CASE(unfinished_memset),
        HOST_CASE(mismatched_collective),
        HOST_CASE(missing_collective),
        HOST_CASE(endless_spin),
    };
    expect(count == 3 && cases.count(arguments[1]), "usage: sim_planted NAME bug|fixed");
    cases.at(arguments[1])(std::string(arguments[2]) == "bug");
    return EXIT_SUCCESS;
}
