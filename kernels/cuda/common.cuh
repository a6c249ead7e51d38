/* Launch shapes and small device functions that the kernel files share. */
#pragma once

#include <initializer_list>

#include "base/numbers.h"
#include "gpu.cuh"
#include "kernels.h"

using bf16 = __nv_bfloat16;

constexpr int BLOCK_THREADS = 256;
constexpr int COLUMNS_PER_THREAD = 4;
constexpr int LOAD_ELEMENTS = sizeof(uint4) / sizeof(bf16);
constexpr int MMA_COLUMNS = 8; /* of mma_bf16's result */

template <class... Kernels> cudaError_t preload(Kernels... kernels) {
    for (const void *kernel : {reinterpret_cast<const void *>(kernels)...}) {
        cudaFuncAttributes attributes;
        if (cudaError_t status = cudaFuncGetAttributes(&attributes, kernel))
            return status;
    }
    return cudaSuccess;
}

/* Also allows them more dynamic shared memory than the default. */
template <class... Kernels> cudaError_t preload_with_shared(size_t bytes, Kernels... kernels) {
    for (const void *kernel : {reinterpret_cast<const void *>(kernels)...})
        if (cudaError_t status = cudaFuncSetAttribute(
                kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes)))
            return status;
    return preload(kernels...);
}

/* For a kernel that may start while the one before it runs. Until a thread has called
 * await_prior_kernel, it writes no global memory, and reads none that this step's kernels write.
 * Some block always calls it, so a kernel's end implies the end of all before it: no kernel can
 * overwrite what one further back still reads. Use no __restrict__ on their results, as the
 * compiler may move such loads above the wait. The kernel's last parameter is `bool pdl`, which
 * this fills in, for await_prior_kernel.
 *
 * Our kernels let the next one start only after their own wait. So a kernel that always follows one
 * of them may also read what earlier kernels wrote, past L1, which may hold older values. */
template <class Kernel, class... Arguments>
cudaError_t launch_early(Kernel kernel, dim3 grid, dim3 block, size_t shared_bytes,
                         const gpu_queue &queue, Arguments... arguments) {
    bool pdl = is_on(queue.fast, FAST_PDL);
    return launch_with_pdl(pdl, kernel, grid, block, shared_bytes, queue.stream, arguments..., pdl);
}

/* Whole warps, and no more of them than `columns` keeps busy. */
inline int threads_for(int columns, int most) {
    return MIN(most, ROUND_UP(DIVIDE_UP(columns, COLUMNS_PER_THREAD), WARP_SIZE));
}

/* For a kernel that works on row this_row(), from first_column() in steps of column_step(). */
struct row_blocks {
    int threads;
    dim3 grid;

    row_blocks(int rows, int columns)
        : threads(threads_for(columns, BLOCK_THREADS)),
          grid(rows, DIVIDE_UP(columns, threads * COLUMNS_PER_THREAD)) {}
};

template <class Kernel, class... Arguments>
cudaError_t launch_on_rows(Kernel kernel, int rows, int columns, cudaStream_t stream,
                           Arguments... arguments) {
    row_blocks blocks(rows, columns);
    return launch(kernel, blocks.grid, blocks.threads, 0, stream, arguments...);
}

template <class Kernel, class... Arguments>
cudaError_t launch_early_on_rows(Kernel kernel, int rows, int columns, const gpu_queue &queue,
                                 Arguments... arguments) {
    row_blocks blocks(rows, columns);
    return launch_early(kernel, blocks.grid, blocks.threads, 0, queue, arguments...);
}

__device__ __forceinline__ int this_row() {
    return static_cast<int>(blockIdx.x);
}

__device__ __forceinline__ int first_column() {
    return static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);
}

__device__ __forceinline__ int column_step() {
    return static_cast<int>(gridDim.y * blockDim.x);
}

__device__ __forceinline__ int this_lane() {
    return static_cast<int>(threadIdx.x % WARP_SIZE);
}

__device__ __forceinline__ int this_warp() {
    return static_cast<int>(threadIdx.x / WARP_SIZE);
}

__device__ __forceinline__ float *row_of(activation values, size_t row) {
    return values.data + row * values.stride;
}

/* The same, for values that may be held as BF16: see `bf16_out` in operands.h. */
template <class Element> __device__ __forceinline__ Element *row_as(activation values, size_t row) {
    return reinterpret_cast<Element *>(values.data) + row * values.stride;
}

__device__ __forceinline__ void store_as(dtype type, activation out, size_t row, int column,
                                         float value) {
    if (type == DTYPE_BF16)
        row_as<bf16>(out, row)[column] = __float2bfloat16(value);
    else
        row_of(out, row)[column] = value;
}

__device__ __forceinline__ int block_warps() {
    return static_cast<int>(blockDim.x) / WARP_SIZE;
}

/* Writes one of an op's results to `out`, or to `rounded` as kernels.h says. A column past the
 * width is padding, or else is ignored. */
__device__ __forceinline__ void store_result(activation out, void *rounded, size_t row, int column,
                                             float value) {
    int columns = padded_columns(out.width);
    if (rounded && column < columns)
        static_cast<bf16 *>(rounded)[row * columns + column] =
            __float2bfloat16(column < out.width ? value : 0.0F);
    else if (column < out.width)
        row_of(out, row)[column] = value;
}

__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
    __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    return pair.x | static_cast<uint32_t>(pair.y) << 16;
}

/* Over each run of LANES lanes. */
template <int LANES = WARP_SIZE> __device__ __forceinline__ float warp_sum(float value) {
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(FULL_WARP, value, distance);
    return value;
}

template <int LANES = WARP_SIZE> __device__ __forceinline__ float warp_max(float value) {
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = fmaxf(value, __shfl_xor_sync(FULL_WARP, value, distance));
    return value;
}

/* The block must pass a barrier before it calls this again. */
__device__ __forceinline__ float block_sum(float value) {
    SHARED(float, sums, [WARP_SIZE]);
    value = warp_sum(value);
    if (this_lane() == 0)
        sums[this_warp()] = value;
    __syncthreads();
    float sum = 0.0F;
    for (int warp = 0; warp < block_warps(); warp++)
        sum += sums[warp];
    return sum;
}

constexpr uint32_t SIGN_BIT = 0x80000000U;

/* Calls use(i, load(i)) for every `stride`-th i from `first` to `end`. The loads start in batches:
 * in a plain loop, each would wait for the store before it. */
template <int BATCH = 8, class Load, class Use>
__device__ __forceinline__ void for_each_loaded(int first, int end, int stride, Load load,
                                                Use use) {
    for (; first < end; first += BATCH * stride) {
        decltype(load(first)) values[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            values[i] = first + i * stride < end ? load(first + i * stride) : 0;
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (first + i * stride < end)
                use(first + i * stride, values[i]);
    }
}

/* Lane i gets the warp's sum of values[i % COUNT]. Each exchange halves what a lane carries. */
template <int COUNT> __device__ __forceinline__ float warp_sums(const float (&values)[COUNT]) {
    float kept[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        kept[i] = values[i];
#pragma unroll
    for (int distance = WARP_SIZE / 2; distance > 0; distance /= 2) {
        bool upper = this_lane() & distance;
        if (distance >= COUNT)
            continue;
#pragma unroll
        for (int i = 0; i < COUNT / 2; i++) {
            if (i >= distance)
                continue;
            float given = upper ? kept[i] : kept[i + distance];
            float own = upper ? kept[i + distance] : kept[i];
            kept[i] = own + __shfl_xor_sync(FULL_WARP, given, distance);
        }
    }
#pragma unroll
    for (int distance = COUNT; distance < WARP_SIZE; distance *= 2)
        kept[0] += __shfl_xor_sync(FULL_WARP, kept[0], distance);
    return kept[0];
}

/* An integer above 0 that sorts as `value` does. NaN is the greatest, and the zeros are equal. */
__device__ __forceinline__ uint32_t order_of(float value) {
    uint32_t bits = value == 0.0F ? 0 : __float_as_uint(value);
    if (isnan(value))
        return UINT32_MAX;
    return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

__device__ __forceinline__ float value_of(uint32_t order) {
    return __uint_as_float(order & SIGN_BIT ? order ^ SIGN_BIT : ~order);
}

/* A barrier, which is true in the last of `blocks` to reach it. All that the others read and wrote
 * before it is then done, and the counter is zero again. */
__device__ __forceinline__ bool arrives_last(unsigned *counter, unsigned blocks) {
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc(counter, blocks - 1) == blocks - 1;
        __threadfence();
    }
    return __syncthreads_or(last);
}

/* A page's keys or values are [KV heads][PAGE_TOKENS][head size], so a head's share is one run.
 * This is the index of its first element, in BF16. */
__device__ __forceinline__ size_t cache_index(page_layout layout, int page, int kv_head,
                                              int head_size) {
    return page * (layout.page_bytes / sizeof(uint16_t)) +
           static_cast<size_t>(kv_head * PAGE_TOKENS * head_size);
}

/* The page table of the sequence that `row` belongs to. */
__device__ __forceinline__ const int32_t *pages_of_row(const batch &step, page_layout layout,
                                                       int row) {
    return batch_pages(&step, layout, step.row_sequences[row]);
}
