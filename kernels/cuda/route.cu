/* The router: a float32 matmul, and the top-k of experts from its logits. */
#include "common.cuh"

namespace {

constexpr int FEW_ROWS = 16; /* up to here, a block makes one logit */
constexpr int TOP_K_WARPS = 4;

/* ---- Top-k: a warp for each row ---- */

/* A key is the order_of a float, so a warp finds its best in one step, and a NaN reaches the
 * weights. */
constexpr unsigned MASKED_KEY = 0;

/* Masks the best key, and returns its index. Key i belongs to lane i % WARP_SIZE. */
__device__ int take_best(unsigned *keys, int count) {
    unsigned best = MASKED_KEY;
    unsigned index = 0;
    for (int i = this_lane(); i < count; i += WARP_SIZE) {
        index = keys[i] > best ? i : index;
        best = max(best, keys[i]);
    }
    bool contends = best == __reduce_max_sync(FULL_WARP, best);
    index = __reduce_min_sync(FULL_WARP, contends ? index : ~0U);
    if (static_cast<int>(index % WARP_SIZE) == this_lane())
        keys[index] = MASKED_KEY;
    return static_cast<int>(index);
}

__device__ void close_groups(const route_args &args, unsigned *keys, unsigned *group_keys) {
    int size = args.logits.width / args.groups;
    __syncwarp();
    for (int group = this_lane(); group < args.groups; group += WARP_SIZE) {
        unsigned best = MASKED_KEY;
        unsigned second = MASKED_KEY;
        for (int i = group * size; i < (group + 1) * size; i++) {
            second = max(second, min(best, keys[i]));
            best = max(best, keys[i]);
        }
        group_keys[group] = order_of(value_of(best) + value_of(second));
    }
    for (int open = 0; open < args.top_groups; open++)
        take_best(group_keys, args.groups);
    __syncwarp();
    for (int i = this_lane(); i < args.logits.width; i += WARP_SIZE)
        if (group_keys[i / size] != MASKED_KEY)
            keys[i] = MASKED_KEY;
}

struct scorer {
    bool sigmoid;
    float peak, total; /* of a softmax */

    __device__ float operator()(float logit) const {
        return sigmoid ? 1.0F / (1.0F + expf(-logit)) : expf(logit - peak) / total;
    }
};

/* `keys` hold the order_of each logit. */
__device__ scorer make_scorer(bool sigmoid, const unsigned *keys, int experts) {
    if (sigmoid)
        return {true, 0.0F, 0.0F};
    unsigned best = MASKED_KEY;
    for (int i = this_lane(); i < experts; i += WARP_SIZE)
        best = max(best, keys[i]);
    float peak = value_of(__reduce_max_sync(FULL_WARP, best));
    float total = 0.0F;
    for (int i = this_lane(); i < experts; i += WARP_SIZE)
        total += expf(value_of(keys[i]) - peak);
    return {false, peak, warp_sum(total)};
}

/* A warp's keys in shared memory: the experts', then the groups'. */
ON_ANY_DEVICE int keys_of_warp(const route_args &args) {
    return args.logits.width + args.groups;
}

/* It reads the logits past L1, since other blocks of this kernel may have written them. */
__device__ void select_top_k(const route_args &args, int row, unsigned *block_keys) {
    static_assert(MAX_ROUTER_TOP_K <= WARP_SIZE, "a lane keeps each of the top-k");
    unsigned *keys = block_keys + static_cast<ptrdiff_t>(this_warp()) * keys_of_warp(args);
    const float *logits = row_of(args.logits, row);
    int experts = args.logits.width;
#pragma unroll 4
    for (int i = this_lane(); i < experts; i += WARP_SIZE)
        keys[i] = order_of(__ldcg(logits + i));
    scorer score = make_scorer(args.sigmoid, keys, experts);
#pragma unroll 4
    for (int i = this_lane(); i < experts; i += WARP_SIZE)
        keys[i] = order_of(score(value_of(keys[i])) + (args.bias ? args.bias[i] : 0.0F));
    if (args.groups > 1)
        close_groups(args, keys, keys + experts);

    int top_k = args.out.width / 2;
    int chosen = 0;
    for (int slot = 0; slot < top_k; slot++) {
        int best = take_best(keys, experts);
        chosen = slot == this_lane() ? best : chosen;
    }
    float weight = this_lane() < top_k ? score(__ldcg(logits + chosen)) : 0.0F;
    if (args.normalize)
        weight /= warp_sum(weight) + 1e-20F;
    if (this_lane() < top_k) {
        row_of(args.out, row)[this_lane()] = static_cast<float>(chosen);
        row_of(args.out, row)[top_k + this_lane()] = weight * args.scale;
    }
}

__global__ void route(route_args args, int rows, bool pdl) {
    DYN_SHARED(unsigned, keys);
    await_prior_kernel(pdl);
    int row = static_cast<int>(blockIdx.x) * TOP_K_WARPS + this_warp();
    if (row < rows)
        select_top_k(args, row, keys);
}

/* ---- The matmul ---- */

__device__ const float *weights_of(const matrix &weight, int channel) {
    return static_cast<const float *>(weight.data) +
           static_cast<size_t>(channel) * padded_columns(weight.columns);
}

__device__ void store_logit(const linear_args &args, int row, int channel, float sum) {
    row_of(args.out, row)[channel] = sum + (args.bias ? args.bias[channel] : 0.0F);
}

/* A block for each logit, so that all the loads are in flight at once. The last block to finish
 * takes the top-k, if `routing` is set. */
__global__ void __launch_bounds__(BLOCK_THREADS)
    multiply_few(linear_args args, route_args routing, unsigned *arrivals, bool pdl) {
    DYN_SHARED(unsigned, words); /* each warp's sum, and later the keys */
    await_prior_kernel(pdl);
    int channel = static_cast<int>(blockIdx.y);
    int threads = static_cast<int>(blockDim.x);
    const float *in = row_of(args.in, this_row());
    const float *weights = weights_of(args.weight, channel);
    float sum = 0.0F;
#pragma unroll 8
    for (int i = static_cast<int>(threadIdx.x); i < args.weight.columns; i += threads)
        sum = fmaf(in[i], weights[i], sum);
    sum = warp_sum(sum);
    if (this_lane() == 0)
        words[this_warp()] = __float_as_uint(sum);
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < block_warps(); warp++)
            sum += __uint_as_float(words[warp]);
        store_logit(args, this_row(), channel, sum);
    }
    if (routing.out.data && arrives_last(arrivals, gridDim.x * gridDim.y))
        for (int row = this_warp(); row < static_cast<int>(gridDim.x); row += block_warps())
            select_top_k(routing, row, words);
}

/* A warp makes a tile of logits, its lanes sharing out the columns. The block's warps have the
 * same channels, whose weights they find in L1. */
constexpr int TILE_ROWS = 4;
constexpr int TILE_CHANNELS = WARP_SIZE / TILE_ROWS;
constexpr int BLOCK_ROWS = BLOCK_THREADS / WARP_SIZE * TILE_ROWS;

__global__ void __launch_bounds__(BLOCK_THREADS) multiply_many(linear_args args, int rows) {
    int first_row = static_cast<int>(blockIdx.y) * BLOCK_ROWS + this_warp() * TILE_ROWS;
    int first_channel = static_cast<int>(blockIdx.x) * TILE_CHANNELS;
    if (first_row >= rows)
        return;
    float sums[WARP_SIZE] = {};
#pragma unroll 2
    for (int column = this_lane(); column < args.weight.columns; column += WARP_SIZE) {
#pragma unroll
        for (int i = 0; i < WARP_SIZE; i++) {
            int row = min(first_row + i / TILE_CHANNELS, rows - 1);
            int channel = min(first_channel + i % TILE_CHANNELS, args.out.width - 1);
            sums[i] = fmaf(row_of(args.in, row)[column], weights_of(args.weight, channel)[column],
                           sums[i]);
        }
    }
    float sum = warp_sums(sums);
    int row = first_row + this_lane() / TILE_CHANNELS;
    int channel = first_channel + this_lane() % TILE_CHANNELS;
    if (row < rows && channel < args.out.width)
        store_logit(args, row, channel, sum);
}

} // namespace

cudaError_t gpu_preload_route() {
    return preload(route, multiply_few, multiply_many);
}

cudaError_t gpu_route(const route_args *args, int rows, const gpu_queue *queue) {
    return launch_early(route, DIVIDE_UP(rows, TOP_K_WARPS), TOP_K_WARPS * WARP_SIZE,
                        sizeof(unsigned) * TOP_K_WARPS * keys_of_warp(*args), *queue, *args, rows);
}

cudaError_t gpu_float_linear(const linear_args *args, const route_args *route, int rows,
                             unsigned *arrivals, const gpu_queue *queue) {
    if (rows <= FEW_ROWS && !queue->deterministic) {
        int threads = threads_for(MAX(args->weight.columns, 1), BLOCK_THREADS);
        size_t words =
            static_cast<size_t>(threads / WARP_SIZE) * (route ? keys_of_warp(*route) : 1);
        return launch_early(multiply_few, dim3(rows, args->out.width), threads,
                            words * sizeof(unsigned), *queue, *args, route ? *route : route_args{},
                            arrivals);
    }
    dim3 grid(DIVIDE_UP(args->out.width, TILE_CHANNELS), DIVIDE_UP(rows, BLOCK_ROWS));
    cudaError_t status = launch(multiply_many, grid, BLOCK_THREADS, 0, queue->stream, *args, rows);
    return status || !route ? status : gpu_route(route, rows, queue);
}
