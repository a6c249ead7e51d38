/* Matmuls for a few rows (GEMV, or skinny GEMM), which run as fast as the weights can be read.
 *
 * A block takes 8, 16 or 32 rows of the weights, its "slots". Its warps share out the columns, and
 * load them straight into the registers of MMAs, whose left operand is the input. Those sum over
 * their depth in any order, so a lane takes 8 adjacent columns of both operands. */
#include <type_traits>

#include "small_matmul.cuh"

namespace {

constexpr int STEP_COLUMNS = 4 * LOAD_ELEMENTS; /* one load by each of the four lanes of a row */
constexpr int HALF_ROWS = SMALL_MATMUL_ROWS / 2;
static_assert(EXACT_ROWS <= HALF_ROWS, "more rows take other blocks");

/* A warp loads a chunk at a time: 4 or 8 loads in each lane. */
__host__ __device__ constexpr int steps_in_chunk(int slots) {
    return slots > 2 * MMA_COLUMNS ? 2 : 4;
}

__device__ __forceinline__ uint4 load_input(const bf16 *from) {
    return *reinterpret_cast<const uint4 *>(from);
}

__device__ __forceinline__ uint4 load_input(const float *from) {
    float4 low = reinterpret_cast<const float4 *>(from)[0];
    float4 high = reinterpret_cast<const float4 *>(from)[1];
    return {pack_bf16(low.x, low.y), pack_bf16(low.z, low.w), pack_bf16(high.x, high.y),
            pack_bf16(high.z, high.w)};
}

/* It all lives in registers, so every loop over an array is unrolled. */
template <class Input, int SLOTS> struct matmul_warp {
    static constexpr int TILES = SLOTS / MMA_COLUMNS;
    static constexpr int STEPS = steps_in_chunk(SLOTS);
    static constexpr bool ROUNDED = std::is_same_v<Input, bf16>;

    const bf16 *weight_rows[TILES];
    uint4 weights[STEPS][TILES];
    float sums[TILES][4] = {};
    int depth, chunk; /* in columns */

    __device__ __forceinline__ explicit matmul_warp(const small_matmul_args &args)
        : depth(padded_columns(args.weight.columns)), chunk(this_warp() * STEPS * STEP_COLUMNS) {
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            int slot = static_cast<int>(blockIdx.x) * SLOTS + tile * MMA_COLUMNS + this_lane() / 4;
            size_t row = slot_place(args, slot).weight_row;
            weight_rows[tile] = static_cast<const bf16 *>(args.weight.data) + row * depth;
        }
        load_weights();
    }

    __device__ __forceinline__ void multiply(const small_matmul_args &args, int rows) {
        size_t row = this_lane() / 4;
        const Input *in = ROUNDED ? static_cast<const Input *>(args.rounded_in.values)
                                  : reinterpret_cast<const Input *>(args.in.data);
        size_t stride = ROUNDED ? depth : args.in.stride;
        int rows_left = rows - this_lane() / 4;
        while (chunk < depth) {
            uint4 top[STEPS];
            uint4 bottom[STEPS];
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                size_t at = row * stride + column(step);
                bool inside = column(step) < depth;
                top[step] = inside && rows_left > 0 ? load_input(in + at) : uint4{};
                bottom[step] = ROUNDED && inside && rows_left > HALF_ROWS
                                   ? load_input(in + at + HALF_ROWS * stride)
                                   : uint4{};
            }
#pragma unroll
            for (int step = 0; step < STEPS; step++)
                if (chunk + step * STEP_COLUMNS < depth)
                    multiply_step(top[step], bottom[step], weights[step]);
            chunk += block_warps() * STEPS * STEP_COLUMNS;
            load_weights();
        }
    }

    /* To out[rows][SLOTS]. */
    __device__ __forceinline__ void write_sums(float *out, int rows) const {
#pragma unroll
        for (int i = 0; i < TILES * 4; i++) {
            int row = this_lane() / 4 + i % 4 / 2 * HALF_ROWS;
            int slot = i / 4 * MMA_COLUMNS + this_lane() % 4 * 2 + i % 2;
            if (row < rows)
                out[row * SLOTS + slot] = sums[i / 4][i % 4];
        }
    }

  private:
    __device__ __forceinline__ int column(int step) const {
        return chunk + step * STEP_COLUMNS + this_lane() % 4 * LOAD_ELEMENTS;
    }

    __device__ __forceinline__ void load_weights() {
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
#pragma unroll
            for (int step = 0; step < STEPS; step++)
                weights[step][tile] = column(step) < depth
                                          ? load_streaming16(weight_rows[tile] + column(step))
                                          : uint4{};
        }
    }

    __device__ __forceinline__ void multiply_step(uint4 top, uint4 bottom,
                                                  const uint4 (&loaded)[TILES]) {
        const uint32_t first[4] = {top.x, bottom.x, top.y, bottom.y};
        const uint32_t second[4] = {top.z, bottom.z, top.w, bottom.w};
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            mma_bf16(sums[tile], first, loaded[tile].x, loaded[tile].y);
            mma_bf16(sums[tile], second, loaded[tile].z, loaded[tile].w);
        }
    }
};

template <class Input, int SLOTS>
__global__ void __launch_bounds__(MOST_MATMUL_WARPS *WARP_SIZE, 1)
    small_matmul(small_matmul_args args, int rows, bool pdl) {
    matmul_warp<Input, SLOTS> warp(args);
    run_matmul_block<SLOTS>(args, rows, warp, pdl);
}

struct matmul_kernels {
    int slots;
    void (*of_floats)(small_matmul_args, int, bool);
    void (*of_rounded)(small_matmul_args, int, bool);
};

template <int SLOTS>
constexpr matmul_kernels KERNELS_FOR = {SLOTS, small_matmul<float, SLOTS>,
                                        small_matmul<bf16, SLOTS>};
constexpr matmul_kernels KERNELS[] = {KERNELS_FOR<32>, KERNELS_FOR<16>, KERNELS_FOR<8>};

/* Each block reads the whole input, so fewer are better, as long as they fill the GPU. */
const matmul_kernels &choose_kernels(const small_matmul_args &args, int rows,
                                     const tile_sizes &sizes) {
    int least = rows > HALF_ROWS ? sizes.matmul_blocks / 2 : sizes.matmul_blocks;
    for (const matmul_kernels &kernels : KERNELS)
        if (kernels.slots <= sizes.matmul_slots && count_blocks(args, kernels.slots) >= least)
            return kernels;
    return KERNELS[COUNT_OF(KERNELS) - 1];
}

} // namespace

cudaError_t gpu_preload_matmul() {
    for (const matmul_kernels &kernels : KERNELS)
        if (cudaError_t status = preload(kernels.of_floats, kernels.of_rounded))
            return status;
    return cudaSuccess;
}

cudaError_t gpu_supports_pdl(bool *can) {
    cudaFuncAttributes attributes = {};
    cudaError_t status = cudaFuncGetAttributes(&attributes, KERNELS[0].of_rounded);
    *can = attributes.ptxVersion >= PDL_PTX_VERSION;
    return status;
}

bool gpu_small_matmul_reads(activation in, int rows) {
    return rows <= HALF_ROWS && in.width % LOAD_ELEMENTS == 0 &&
           (reinterpret_cast<uintptr_t>(in.data) | in.stride * sizeof(float)) % sizeof(float4) == 0;
}

cudaError_t gpu_small_matmul(small_matmul_args *args, int rows, const gpu_queue *queue) {
    const matmul_kernels &kernels = choose_kernels(*args, rows, *queue->sizes);
    int chunks = DIVIDE_UP(args->weight.columns, steps_in_chunk(kernels.slots) * STEP_COLUMNS);
    matmul_grid grid(*args, rows, kernels.slots, chunks, *queue->sizes);
    return launch_early(args->rounded_in.values ? kernels.of_rounded : kernels.of_floats,
                        grid.blocks, grid.threads, grid.shared_bytes, *queue, *args, rows);
}
