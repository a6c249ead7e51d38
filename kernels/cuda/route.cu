/* The router: a float32 matmul, and the top-k of experts from its logits. */
#include "common.cuh"

namespace {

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
        row_of(args.out, row)[top_k + this_lane()] =
            weight * args.scale * (args.scales ? args.scales[chosen] : 1.0F);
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

/* ---- For a few rows: the whole chain in one kernel ---- */

constexpr int MOST_WARPS = 16;

/* Before any norm. Without an add, the launch puts the input in `add.a`, and `add.b` is empty. */
__device__ __forceinline__ float input_of(const router_chain &chain, int row, int column) {
    const add_args &add = chain.add;
    return row_of(add.a, row)[column] + (add.out.data ? row_of(add.b, row)[column] : 0.0F);
}

__device__ __forceinline__ float gain_of(const router_chain &chain, int column) {
    return chain.norm.out.data ? chain.norm.weight[column] : 1.0F;
}

/* A thread's share of the columns, for a block's ROWS x CHANNELS logits. The norm's scale is left
 * out, as it is known only at the end. */
template <int ROWS, int CHANNELS> struct router_thread {
    static constexpr int HELD = ROWS == 1 ? 8 : 4; /* columns at once; more would spill */

    float sums[ROWS * CHANNELS] = {};
    float squares[ROWS] = {};

    __device__ __forceinline__ explicit router_thread(const router_chain &chain) {
        load_weights(chain);
    }

    __device__ __forceinline__ void multiply(const router_chain &chain, int rows) {
        while (first < chain.linear.weight.columns) {
            take_rows(chain.add, rows);
            first += HELD * static_cast<int>(blockDim.x);
            load_weights(chain);
        }
    }

  private:
    float weights[HELD][CHANNELS], gains[HELD];
    int first = this_warp() * HELD * WARP_SIZE + this_lane();

    /* A constant distance apart, so that their addresses take no registers. */
    __device__ __forceinline__ int column(int held) const {
        return first + held * WARP_SIZE;
    }

    __device__ __forceinline__ void load_weights(const router_chain &chain) {
        const matrix &weight = chain.linear.weight;
#pragma unroll
        for (int held = 0; held < HELD; held++) {
            bool inside = column(held) < weight.columns;
            gains[held] = inside ? gain_of(chain, column(held)) : 0.0F;
#pragma unroll
            for (int i = 0; i < CHANNELS; i++) {
                int channel = min(static_cast<int>(blockIdx.y) * CHANNELS + i, weight.rows - 1);
                weights[held][i] = inside ? weights_of(weight, channel)[column(held)] : 0.0F;
            }
        }
    }

    /* All the loads come first, so that they are in flight together. */
    __device__ __forceinline__ void take_rows(const add_args &add, int rows) {
        float values[ROWS * HELD];
        float addends[ROWS * HELD];
#pragma unroll
        for (int i = 0; i < ROWS * HELD; i++) {
            int row = min(static_cast<int>(blockIdx.x) * ROWS + i / HELD, rows - 1);
            const float *a = row_of(add.a, row);
            const float *b = row_of(add.b, row);
            values[i] = column(i % HELD) < add.a.width ? a[column(i % HELD)] : 0.0F;
            addends[i] = column(i % HELD) < add.b.width ? b[column(i % HELD)] : 0.0F;
        }
#pragma unroll
        for (int i = 0; i < ROWS * HELD; i++)
            take(i / HELD, i % HELD, values[i] + addends[i]);
    }

    __device__ __forceinline__ void take(int row, int held, float value) {
        squares[row] = fmaf(value, value, squares[row]);
#pragma unroll
        for (int i = 0; i < CHANNELS; i++) {
            float &sum = sums[row * CHANNELS + i];
            sum = fmaf(value * gains[held], weights[held][i], sum);
        }
    }
};

/* One sum, as each warp's part of it. */
using warp_parts = float[MOST_WARPS];

__device__ __forceinline__ float total_of(const warp_parts &parts) {
    float total = 0.0F;
    for (int warp = 0; warp < block_warps(); warp++)
        total += parts[warp];
    return total;
}

__device__ __forceinline__ float scale_of(const norm_args &norm, const warp_parts &squares) {
    return norm.out.data ? rsqrtf(total_of(squares) / static_cast<float>(norm.group) + norm.epsilon)
                         : 1.0F;
}

/* The blocks of these rows each store a slice of the add's and the norm's results. The last threads
 * do it, as the first may be taking the top-k. */
__device__ __forceinline__ void store_inputs(const router_chain &chain, int first_row, int rows,
                                             const warp_parts *squares) {
    activation in = chain.linear.in;
    int slice = DIVIDE_UP(padded_columns(in.width), static_cast<int>(gridDim.y));
    int threads = static_cast<int>(blockDim.x);
    for (int i = threads - 1 - static_cast<int>(threadIdx.x); i < rows * slice; i += threads) {
        int row = first_row + i / slice;
        int column = static_cast<int>(blockIdx.y) * slice + i % slice;
        float normed = 0.0F;
        if (column < in.width) {
            float value = input_of(chain, row, column);
            normed = value * scale_of(chain.norm, squares[i / slice]) * gain_of(chain, column);
            if (chain.add.out.data)
                row_of(chain.add.out, row)[column] = value;
            if (chain.norm.out.data)
                row_of(chain.norm.out, row)[column] = normed;
        }
        if (chain.rounded)
            store_result(in, chain.rounded, row, column, normed);
    }
}

/* The blocks are small tiles of logits, so that all the loads are in flight at once. Of those with
 * the same rows, the last to finish takes their top-k. */
template <int ROWS, int CHANNELS>
__global__ void __launch_bounds__(MOST_WARPS *WARP_SIZE, 1)
    multiply_few(router_chain chain, int rows, unsigned *arrivals, bool pdl) {
    DYN_SHARED(unsigned, keys);
    SHARED(warp_parts, sums, [ROWS * CHANNELS]);
    SHARED(warp_parts, squares, [ROWS]);
    router_thread<ROWS, CHANNELS> own(chain);
    await_prior_kernel(pdl);
    own.multiply(chain, rows);
    float sum = warp_sums(own.sums);
    float square = warp_sums(own.squares);
    if (this_lane() < ROWS * CHANNELS)
        sums[this_lane()][this_warp()] = sum;
    if (this_lane() < ROWS)
        squares[this_lane()][this_warp()] = square;
    __syncthreads();

    int first_row = static_cast<int>(blockIdx.x) * ROWS;
    int own_rows = min(ROWS, rows - first_row);
    int logit = static_cast<int>(threadIdx.x);
    int channel = static_cast<int>(blockIdx.y) * CHANNELS + logit % CHANNELS;
    if (logit < own_rows * CHANNELS && channel < chain.linear.out.width)
        store_logit(chain.linear, first_row + logit / CHANNELS, channel,
                    total_of(sums[logit]) * scale_of(chain.norm, squares[logit / CHANNELS]));
    if (chain.route.out.data && arrives_last(&arrivals[blockIdx.x], gridDim.y))
        for (int row = this_warp(); row < own_rows; row += block_warps())
            select_top_k(chain.route, first_row + row, keys);
    if (chain.norm.out.data || chain.rounded)
        store_inputs(chain, first_row, own_rows, squares);
}

template <int ROWS, int CHANNELS>
cudaError_t launch_few(router_chain chain, int rows, unsigned *arrivals, const gpu_queue &queue) {
    if (!chain.add.out.data) {
        activation in = chain.norm.out.data ? chain.norm.in : chain.linear.in;
        chain.add = {in, {in.data, 0, 0}, {}};
    }
    int warp_columns = router_thread<ROWS, CHANNELS>::HELD * WARP_SIZE;
    int warps = DIVIDE_UP(MAX(chain.linear.weight.columns, 1), warp_columns);
    dim3 grid(DIVIDE_UP(rows, ROWS), DIVIDE_UP(chain.linear.out.width, CHANNELS));
    return launch_early(multiply_few<ROWS, CHANNELS>, grid, MIN(warps, MOST_WARPS) * WARP_SIZE,
                        sizeof(unsigned) * ROWS * keys_of_warp(chain.route), queue, chain, rows,
                        arrivals);
}

/* Up to this many rows, a block makes one logit. Beyond, it makes this many rows and channels. */
constexpr int FEW_SIDE = 4;

/* ---- For more rows ---- */

/* A warp makes a tile of logits, its lanes sharing out the columns. The block's warps have the
 * same channels, whose weights they find in L1. */
constexpr int TILE_ROWS = 4;
constexpr int TILE_CHANNELS = WARP_SIZE / TILE_ROWS;
constexpr int BLOCK_ROWS = BLOCK_THREADS / WARP_SIZE * TILE_ROWS;

__global__ void __launch_bounds__(BLOCK_THREADS)
    multiply_many(linear_args args, int rows, bool pdl) {
    await_prior_kernel(pdl);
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
    return preload(route, multiply_few<1, 1>, multiply_few<FEW_SIDE, FEW_SIDE>, multiply_many);
}

cudaError_t gpu_route(const route_args *args, int rows, const gpu_queue *queue) {
    return launch_early(route, DIVIDE_UP(rows, TOP_K_WARPS), TOP_K_WARPS * WARP_SIZE,
                        sizeof(unsigned) * TOP_K_WARPS * keys_of_warp(*args), *queue, *args, rows);
}

int gpu_router_exact_rows() {
    return FEW_SIDE;
}

bool gpu_router_rows_are_few(int rows, const gpu_queue *queue) {
    return rows <= FEW_ROUTED_ROWS && !queue->deterministic;
}

cudaError_t gpu_router(const router_chain *chain, int rows, unsigned *arrivals,
                       const gpu_queue *queue) {
    if (gpu_router_rows_are_few(rows, queue))
        return (rows <= FEW_SIDE ? launch_few<1, 1>
                                 : launch_few<FEW_SIDE, FEW_SIDE>)(*chain, rows, arrivals, *queue);
    dim3 grid(DIVIDE_UP(chain->linear.out.width, TILE_CHANNELS), DIVIDE_UP(rows, BLOCK_ROWS));
    cudaError_t status =
        launch_early(multiply_many, grid, BLOCK_THREADS, 0, *queue, chain->linear, rows);
    return status || !chain->route.out.data ? status : gpu_route(&chain->route, rows, queue);
}
