/* Experts for many rows. The assignments are sorted by expert and cut into tiles, and each block of
 * a matmul multiplies one tile by some of its expert's rows, on tensor cores. With the few
 * rows of a decode step there is no sort: each block looks through the routes for its expert. */
#include "grouped.cuh"
#include "scratch.h"
#include "tiled_matmul.cuh"

namespace {

/* ---- Sorting ---- */

/* Where an expert's tiles start, if `earlier` assignments come before its own. This leaves room for
 * a short tile for each expert, so that none needs to know how many tiles the others have. */
ON_ANY_DEVICE int first_tile(int expert, int earlier, int tile_size) {
    return expert + earlier / tile_size;
}

struct running_sum {
    int before, total; /* over the threads before this one, and over all */
};

__device__ running_sum sum_over_block(int value, int *warp_totals) {
    int running = value;
    for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
        int below = __shfl_up_sync(FULL_WARP, running, distance);
        running += this_lane() >= distance ? below : 0;
    }
    if (this_lane() == WARP_SIZE - 1)
        warp_totals[this_warp()] = running;
    __syncthreads();
    running_sum sum = {running - value, 0};
    for (int warp = 0; warp < block_warps(); warp++) {
        sum.before += warp < this_warp() ? warp_totals[warp] : 0;
        sum.total += warp_totals[warp];
    }
    return sum;
}

/* The block lists one expert's assignments and tiles. There are no atomics, so the order is
 * fixed. */
__device__ void list_assignments(const grouped_work &work, int expert, int tile_size, int tiles) {
    SHARED(int, warp_totals, [2][WARP_SIZE]);
    int thread = static_cast<int>(threadIdx.x);
    int threads = static_cast<int>(blockDim.x);
    int top_k = top_k_of(work.args.routes);
    int assignments = work.rows * top_k;
    int lower = 0;
    int equal = 0;
#pragma unroll 8
    for (int assignment = thread; assignment < assignments; assignment += threads) {
        int chosen = held_expert(work.args, assignment / top_k, assignment % top_k);
        lower += chosen >= 0 && chosen < expert;
        equal += chosen == expert;
    }
    int earlier = sum_over_block(lower, warp_totals[0]).total;
    running_sum own = sum_over_block(equal, warp_totals[1]);
    int *next = work.order + earlier + own.before;
    for (int assignment = thread; equal > 0; assignment += threads) {
        if (held_expert(work.args, assignment / top_k, assignment % top_k) == expert) {
            *next++ = assignment;
            equal--;
        }
    }
    int first = first_tile(expert, earlier, tile_size);
    bool last = expert == work.args.experts - 1;
    int end = last ? tiles : first_tile(expert + 1, earlier + own.total, tile_size);
    for (int tile = first + thread; tile < end; tile += threads) {
        int done = (tile - first) * tile_size;
        work.tiles[tile] = {expert, earlier + done, max(0, min(tile_size, own.total - done))};
    }
}

/* A block for each expert, then one for each row. */
__global__ void __launch_bounds__(BLOCK_THREADS)
    sort_assignments(grouped_work work, uint4 *rounded, int tile_size, int tiles, bool pdl) {
    await_prior_kernel(pdl);
    const experts_args &args = work.args;
    int row = static_cast<int>(blockIdx.x) - args.experts;
    if (row < 0) {
        list_assignments(work, static_cast<int>(blockIdx.x), tile_size, tiles);
        return;
    }
    rounded += static_cast<size_t>(row) * chunks_in(args.in.width);
    round_row(args.in, row, reinterpret_cast<bf16 *>(rounded));
    clear_absent(args, row);
}

/* ---- The matmuls ---- */

/* The two sides of a block's weights are the two rows of its pairs. */
using light_shape = block_shape<1, 4, 2, 4>; /* bound by reading the weights */

/* Stores a lane's results for one assignment. `lower` is 2 in a fragment's last 8 assignments, and
 * else 0. */
template <class Shape, bool UP>
__device__ __forceinline__ void store_assignment(const grouped_work &work, row_pairs pairs,
                                                 int expert, int assignment,
                                                 const float (&sums)[2][2][4], int lower) {
    const experts_args &args = work.args;
    int top_k = top_k_of(args.routes);
    int width = args.in.width;
    activator inner(args, work.inner, expert, assignment);
    float *result =
        row_of(args.out, assignment / top_k) + static_cast<size_t>(assignment % top_k) * width;
    auto store_results = [&](int channel, const float(&own)[4]) {
        store_two(result, width, channel,
                  own[lower] + expert_bias(args.down_bias, expert, width, channel),
                  own[lower + 1] + expert_bias(args.down_bias, expert, width, channel + 1));
    };
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int pair = static_cast<int>(blockIdx.x) * Shape::SIDE_ROWS + Shape::first_weight() +
                   half * 8 + this_lane() % 4 * 2;
        if (pair >= pairs.count)
            continue;
        const float(&first)[4] = sums[0][half];
        const float(&second)[4] = sums[1][half];
        if (UP) {
            inner.store_pair(pair, first[lower], second[lower]);
            inner.store_pair(pair + 1, first[lower + 1], second[lower + 1]);
        } else {
            store_results(pair, first);
            store_results(pair + pairs.apart, second);
        }
    }
}

/* Multiplies `count` assignments, at most a tile, by the block's rows of an expert's weights. */
template <class Shape, bool UP>
__device__ __forceinline__ void project_tile(const grouped_work &work, int expert,
                                             const int *assignments, int count, bool pdl) {
    const matrix_stack &stack = UP ? work.args.up : work.args.down;
    row_pairs pairs(stack.first, UP && pointwise_is_gated(work.args.fn));
    buffer_loader<Shape> loader = {UP ? work.rounded : work.inner,
                                   chunks_of(stack, expert),
                                   chunks_in(stack.first.columns),
                                   {}};
    int assignments_per_row = UP ? top_k_of(work.args.routes) : 1;
    int first_pair = static_cast<int>(blockIdx.x) * Shape::SIDE_ROWS;
    loader.set_rows(
        count, [&](int i) { return assignments[i] / assignments_per_row; },
        [&](int side, int i) { return pairs.row(first_pair + i, side); });
    warp_tile<Shape> sums = {};
    multiply_tile(loader, count, sums, pdl);
#pragma unroll
    for (int i = 0; i < 2 * Shape::FRAGMENTS; i++) {
        int index = Shape::first_input(i / 2) + i % 2 * 8 + this_lane() / 4;
        if (index < count)
            store_assignment<Shape, UP>(work, pairs, expert, assignments[index], sums[i / 2],
                                        i % 2 * 2);
    }
}

template <class Shape, bool UP>
__global__ void __launch_bounds__(Shape::THREADS, 2) project(grouped_work work, bool pdl) {
    await_prior_kernel(pdl);
    assignment_tile tile = work.tiles[blockIdx.y];
    if (tile.count > 0)
        project_tile<Shape, UP>(work, tile.expert, work.order + tile.first, tile.count, pdl);
}

/* A row of blocks for each expert. The down projection finds its assignments and starts on their
 * weights before its wait. */
template <bool UP>
__global__ void __launch_bounds__(light_shape::THREADS, 2)
    project_unsorted(grouped_work work, bool pdl) {
    SHARED(int, assignments, [FEW_ROUTED_ROWS]);
    int expert = static_cast<int>(blockIdx.y);
    if constexpr (UP) {
        await_prior_kernel(pdl);
        if (clears_a_row(work))
            return;
    }
    int count = find_assignments(work, expert, assignments);
    for (int first = 0; first < count; first += light_shape::INPUT_ROWS) {
        project_tile<light_shape, UP>(work, expert, assignments + first,
                                      min(count - first, light_shape::INPUT_ROWS), pdl);
        __syncthreads(); /* before the buffers fill again */
    }
    if (blockIdx.x == 0 && expert == 0)
        await_prior_kernel(pdl); /* some block must, even if no row chose this rank's experts */
}

template <class Shape> cudaError_t preload_matmuls() {
    return preload_with_shared(Shape::SHARED_BYTES, project<Shape, true>, project<Shape, false>);
}

/* The blocks that share one tile. */
int blocks_across(const experts_args &args, bool up) {
    row_pairs pairs((up ? args.up : args.down).first, up && pointwise_is_gated(args.fn));
    return DIVIDE_UP(pairs.count, GROUPED_PAIRS);
}

/* `kernel` is for BF16 weights. */
template <class Shape, class Kernel>
cudaError_t launch_projection(const grouped_work &work, bool up, Kernel kernel, int tiles,
                              const gpu_queue &queue) {
    static_assert(Shape::SIDE_ROWS == GROUPED_PAIRS);
    dim3 grid(blocks_across(work.args, up), tiles);
    if (!format_is_plain((up ? work.args.up : work.args.down).first.format))
        return launch_quantized_projection(work, up, grid, Shape::INPUT_ROWS, queue);
    return launch_early(kernel, grid, Shape::THREADS, Shape::SHARED_BYTES, queue, work);
}

template <class Shape, class Kernel>
cudaError_t launch_matmuls(const grouped_work &work, Kernel up, int up_tiles, Kernel down,
                           int down_tiles, const gpu_queue &queue) {
    if (cudaError_t status = launch_projection<Shape>(work, true, up, up_tiles, queue))
        return status;
    return launch_projection<Shape>(work, false, down, down_tiles, queue);
}

template <class Shape>
cudaError_t run_sorted(const grouped_work &work, uint4 *rounded, const gpu_queue &queue) {
    int assignments = work.rows * top_k_of(work.args.routes);
    int tiles = first_tile(work.args.experts, assignments, Shape::INPUT_ROWS);
    int threads = threads_for(MAX(assignments, work.args.in.width), BLOCK_THREADS);
    if (cudaError_t status = launch_early(sort_assignments, work.args.experts + work.rows, threads,
                                          0, queue, work, rounded, Shape::INPUT_ROWS, tiles))
        return status;
    return launch_matmuls<Shape>(work, project<Shape, true>, tiles, project<Shape, false>, tiles,
                                 queue);
}

cudaError_t run_unsorted(const grouped_work &work, const gpu_queue &queue) {
    int experts = work.args.experts;
    int clearing = DIVIDE_UP(work.rows, blocks_across(work.args, true));
    return launch_matmuls<light_shape>(work, project_unsorted<true>, experts + clearing,
                                       project_unsorted<false>, experts, queue);
}

} // namespace

cudaError_t gpu_preload_grouped() {
    if (cudaError_t status = preload(sort_assignments))
        return status;
    if (cudaError_t status = preload_with_shared(light_shape::SHARED_BYTES, project_unsorted<true>,
                                                 project_unsorted<false>))
        return status;
    if (cudaError_t status = preload_matmuls<light_shape>())
        return status;
    return preload_matmuls<heavy_shape>();
}

static_assert(sizeof(assignment_tile) == ASSIGNMENT_TILE_BYTES &&
                  light_shape::INPUT_ROWS == LEAST_ASSIGNMENT_TILE,
              "see scratch.h");

cudaError_t gpu_grouped_experts(const experts_args *args, const void *rounded, int rows,
                                int layer_experts, void *scratch, const gpu_queue *queue) {
    size_t assignments = static_cast<size_t>(rows) * top_k_of(args->routes);
    bool light =
        assignments <= static_cast<size_t>(layer_experts) * queue->sizes->light_assignments;
    auto *inner = static_cast<uint4 *>(scratch);
    if (rounded && light)
        return run_unsorted(
            {*args, rows, inner, static_cast<const uint4 *>(rounded), nullptr, nullptr}, *queue);
    uint4 *inputs = inner + assignments * chunks_in(args->down.first.columns);
    auto *order =
        reinterpret_cast<int *>(inputs + static_cast<size_t>(rows) * chunks_in(args->in.width));
    grouped_work work = {*args,  rows,  inner,
                         inputs, order, reinterpret_cast<assignment_tile *>(order + assignments)};
    return (light ? run_sorted<light_shape> : run_sorted<heavy_shape>)(work, inputs, *queue);
}
