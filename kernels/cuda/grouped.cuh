/* What the grouped matmuls of experts share, whatever their weights are made of. In their grids, x
 * counts runs of GROUPED_PAIRS of row_pairs, and y counts tiles or, with no sort, experts. */
#pragma once

#include "experts.cuh"

constexpr int GROUPED_PAIRS = 64;

/* Assignments of one expert: order[first] and those after it. There may be none. */
struct assignment_tile {
    int expert, first, count;
};

struct grouped_work {
    experts_args args;
    int rows;
    uint4 *inner;           /* [assignments][chunks] */
    const uint4 *rounded;   /* [rows][chunks], the input in BF16 */
    int *order;             /* [assignments] */
    assignment_tile *tiles; /* NULL with no sort */
};

/* The block clears a row's results of the experts that this rank lacks. */
__device__ __forceinline__ void clear_absent(const experts_args &args, int row) {
    for (int slot = 0; slot < top_k_of(args.routes); slot++) {
        float *result = row_of(args.out, row) + static_cast<size_t>(slot) * args.in.width;
        if (held_expert(args, row, slot) < 0)
            for (unsigned i = threadIdx.x; static_cast<int>(i) < args.in.width; i += blockDim.x)
                result[i] = 0.0F;
    }
}

/* With no sort, the up projection has blocks past the last expert's, to clear the rows. Returns
 * whether this is one. */
__device__ __forceinline__ bool clears_a_row(const grouped_work &work) {
    int row = (static_cast<int>(blockIdx.y) - work.args.experts) * static_cast<int>(gridDim.x) +
              static_cast<int>(blockIdx.x);
    if (row >= 0 && row < work.rows)
        clear_absent(work.args, row);
    return row >= 0;
}

/* The block lists an expert's assignments, one for each row at most, and returns their number.
 * Their order varies, which changes no result. */
__device__ __forceinline__ int find_assignments(const grouped_work &work, int expert,
                                                int *assignments) {
    SHARED(int, count, [1]);
    if (threadIdx.x == 0)
        count[0] = 0;
    __syncthreads();
    const experts_args &args = work.args;
    int top_k = top_k_of(args.routes);
    for_each_loaded(
        static_cast<int>(threadIdx.x), work.rows * top_k, static_cast<int>(blockDim.x),
        [&](int i) { return early_route(args, i / top_k, i % top_k); },
        [&](int i, float chosen) {
            if (held_expert(args, chosen) == expert)
                assignments[atomicAdd(count, 1)] = i;
        });
    __syncthreads();
    return count[0];
}

/* In quantized_tiles.cu. */
cudaError_t launch_quantized_projection(const grouped_work &work, bool up, dim3 grid, int tile_size,
                                        const gpu_queue &queue);
