/* Experts for a few rows, as matrix-vector products; and the weighted sum of experts' results. */
#include "few_experts.cuh"

namespace {

constexpr int MOST_COLUMNS = 16384; /* an input row lies in shared memory */
constexpr int BLOCK_WARPS = BLOCK_THREADS / WARP_SIZE;
/* On a multiprocessor. Left to itself, ptxas saves registers by starting the loads late. */
constexpr int LEAST_BLOCKS = 4;
constexpr int DOWN_CHANNELS = 4; /* that a block makes */
constexpr int ROW_THREADS = 1024;

__device__ __forceinline__ float add_dot(float sum, uint32_t a, uint32_t b) {
    constexpr uint32_t HIGH = 0xFFFF0000U;
    sum = fmaf(__uint_as_float(a << 16), __uint_as_float(b << 16), sum);
    return fmaf(__uint_as_float(a & HIGH), __uint_as_float(b & HIGH), sum);
}

__device__ __forceinline__ float add_dot(float sum, uint4 a, uint4 b) {
    sum = add_dot(add_dot(sum, a.x, b.x), a.y, b.y);
    return add_dot(add_dot(sum, a.z, b.z), a.w, b.w);
}

/* The warp multiplies some rows of a matrix by a vector. A lane starts DEPTH loads of each row
 * before it uses one, and the first of them before the vector need exist. */
template <int DEPTH, int ROWS> struct dot_products {
    __device__ __forceinline__ void start(const uint4 *whole, const int (&rows)[ROWS], int length) {
        matrix = whole;
        chunks = length;
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            offsets[row] = rows[row] * chunks;
        load_weights(this_lane());
    }

    /* Lane i gets the product of row i % ROWS. */
    __device__ __forceinline__ float finish(const uint4 *in) {
        float sums[ROWS] = {};
        for (int first = this_lane(); first < chunks;) {
            uint4 values[DEPTH];
#pragma unroll
            for (int step = 0; step < DEPTH; step++) {
                int chunk = first + step * WARP_SIZE;
                values[step] = chunk < chunks ? in[chunk] : uint4{};
            }
#pragma unroll
            for (int i = 0; i < DEPTH * ROWS; i++)
                sums[i % ROWS] =
                    add_dot(sums[i % ROWS], weights[i / ROWS][i % ROWS], values[i / ROWS]);
            first += DEPTH * WARP_SIZE;
            if (first < chunks)
                load_weights(first);
        }
        return warp_sums(sums);
    }

  private:
    const uint4 *matrix = nullptr;
    int chunks = 0, offsets[ROWS] = {};
    uint4 weights[DEPTH][ROWS] = {};

    /* Past the end, the last weights are multiplied by zeros. */
    __device__ __forceinline__ void load_weights(int first) {
#pragma unroll
        for (int i = 0; i < DEPTH * ROWS; i++) {
            int chunk = min(first + i / ROWS * WARP_SIZE, chunks - 1);
            weights[i / ROWS][i % ROWS] = load_streaming16(matrix + (offsets[i % ROWS] + chunk));
        }
    }
};

/* A warp for each assignment and pair of weight rows. The assignments vary fastest, so that two
 * with the same expert run together, and share its weights through L2. Which weights they
 * need is known only after the wait. */
__global__ void __launch_bounds__(BLOCK_THREADS, LEAST_BLOCKS)
    project_up(experts_args args, bf16 *inner, bool pdl) {
    DYN_SHARED(uint4, in);
    await_prior_kernel(pdl);
    int assignment = static_cast<int>(blockIdx.x);
    int top_k = top_k_of(args.routes);
    int expert = held_expert(args, assignment / top_k, assignment % top_k);
    round_row(args.in, assignment / top_k, reinterpret_cast<bf16 *>(in));
    __syncthreads();
    if (expert < 0)
        return;

    static_assert(ROW_PADDING % BLOCK_WARPS == 0, "every warp has a pair");
    row_pairs pairs(args.up.first, pointwise_is_gated(args.fn));
    int pair = static_cast<int>(blockIdx.y) * BLOCK_WARPS + this_warp();
    dot_products<4, 2> products;
    products.start(chunks_of(args.up, expert), {pairs.row(pair, 0), pairs.row(pair, 1)},
                   chunks_in(args.in.width));
    float first = products.finish(in);
    float second = __shfl_down_sync(FULL_WARP, first, 1);
    if (this_lane() == 0)
        activator(args, inner, expert, assignment).store_pair(pair, first, second);
}

/* The block's channels of one assignment's result. They are zeros unless the rank holds the expert.
 */
struct down_result {
    dot_products<2, DOWN_CHANNELS> products;
    float bias = 0.0F;

    __device__ __forceinline__ down_result(const experts_args &args, int slot) {
        int expert = held_expert(args, early_route(args, this_row(), slot));
        int rows[DOWN_CHANNELS];
#pragma unroll
        for (int i = 0; i < DOWN_CHANNELS; i++)
            rows[i] = min(static_cast<int>(blockIdx.y) * DOWN_CHANNELS + i, args.in.width - 1);
        if (expert < 0)
            return;
        products.start(chunks_of(args.down, expert), rows, chunks_in(args.down.first.columns));
        int channel = static_cast<int>(blockIdx.y) * DOWN_CHANNELS + this_lane() % DOWN_CHANNELS;
        bias = expert_bias(args.down_bias, expert, args.in.width, channel);
    }

    /* Lane i gets the block's channel i % DOWN_CHANNELS. */
    __device__ __forceinline__ float finish(const experts_args &args, const uint4 *inner,
                                            int slot) {
        size_t assignment = this_row() * top_k_of(args.routes) + slot;
        return products.finish(inner + assignment * chunks_in(args.down.first.columns)) + bias;
    }
};

/* A block makes a few channels of one row, with a warp for each of its experts, and so can sum
 * them. */
__global__ void __launch_bounds__(BLOCK_THREADS, LEAST_BLOCKS)
    project_down(experts_args args, combine_chain then, const uint4 *inner, bool pdl) {
    SHARED(float, results, [MAX_ROUTER_TOP_K][DOWN_CHANNELS]);
    SHARED(sum_operands, operands, [WARP_SIZE]); /* as there are no registers to spare */
    int top_k = top_k_of(args.routes);
    int channel = static_cast<int>(blockIdx.y) * DOWN_CHANNELS + this_lane();
    bool has_channel = this_lane() < DOWN_CHANNELS && channel < args.in.width;
    bool sums = this_warp() == 0 && then.combine.out.data;
    sum_operands own = sums ? load_operands<DOWN_CHANNELS>(args, then, channel) : sum_operands{};
    down_result result(args, this_warp());
    if (sums)
        operands[this_lane()] = own;
    await_prior_kernel(pdl);

    for (int slot = this_warp(); slot < top_k;) {
        float value = result.finish(args, inner, slot);
        if (has_channel) {
            results[slot][this_lane()] = value;
            row_of(args.out, this_row())[slot * args.in.width + channel] = value;
        }
        slot += block_warps();
        if (slot < top_k)
            result = down_result(args, slot);
    }
    __syncthreads();
    if (!sums)
        return;
    float sum = 0.0F;
    for (int slot = 0; has_channel && slot < top_k; slot++)
        sum = fmaf(operands[slot].weight, results[slot][this_lane()], sum);
    store_combined<DOWN_CHANNELS>(then, channel, sum, operands[this_lane()]);
}

/* For a rank that has none of its experts' width. */
__global__ void only_biases(experts_args args, bool pdl) {
    await_prior_kernel(pdl);
    int width = args.in.width;
    for (int column = first_column(); column < args.out.width; column += column_step()) {
        int expert = held_expert(args, this_row(), column / width);
        row_of(args.out, this_row())[column] =
            expert < 0 ? 0.0F : expert_bias(args.down_bias, expert, width, column % width);
    }
}

/* With a norm, a block takes a whole row. */
__global__ void __launch_bounds__(ROW_THREADS, 1)
    combine(combine_chain chain, dtype out_type, bool pdl) {
    await_prior_kernel(pdl);
    const combine_args &args = chain.combine;
    int top_k = top_k_of(args.routes);
    const float *weights = row_of(args.routes, this_row()) + top_k;
    const float *in = row_of(args.in, this_row());
    float squares = 0.0F;
    for (int column = first_column(); column < args.out.width; column += column_step()) {
        float addend = chain.add.out.data ? row_of(chain.add.a, this_row())[column] : 0.0F;
        float sum = 0.0F;
#pragma unroll 8
        for (int slot = 0; slot < top_k; slot++)
            sum = fmaf(args.unweighted ? 1.0F : weights[slot], in[slot * args.out.width + column],
                       sum);
        store_as(chain.add.out.data ? DTYPE_F32 : out_type, args.out, this_row(), column, sum);
        if (chain.add.out.data)
            store_as(out_type, chain.add.out, this_row(), column, sum + addend);
        squares = fmaf(sum + addend, sum + addend, squares);
    }
    const norm_args &norm = chain.norm;
    if (!norm.out.data)
        return;
    float scale = rsqrtf(block_sum(squares) / static_cast<float>(norm.group) + norm.epsilon);
    for (int column = first_column(); column < padded_columns(norm.group); column += column_step())
        store_result(norm.out, chain.rounded_out.values, this_row(), column,
                     column < norm.group
                         ? row_of(norm.in, this_row())[column] * scale * norm.weight[column]
                         : 0.0F);
}

cudaError_t launch_up(const experts_args &args, const void *, int rows, void *inner,
                      const gpu_queue &queue) {
    dim3 grid(rows * top_k_of(args.routes),
              row_pairs(args.up.first, pointwise_is_gated(args.fn)).count / BLOCK_WARPS);
    return launch_early(project_up, grid, BLOCK_THREADS, chunks_in(args.in.width) * sizeof(uint4),
                        queue, args, static_cast<bf16 *>(inner));
}

/* If the router left no rounded input, that goes after the inner values. */
cudaError_t round_and_launch_up(const experts_args &args, const void *rounded, int rows,
                                void *inner, const gpu_queue &queue) {
    size_t assignments = static_cast<size_t>(rows) * top_k_of(args.routes);
    uint4 *spare = static_cast<uint4 *>(inner) + assignments * chunks_in(args.down.first.columns);
    if (cudaError_t status = rounded ? cudaSuccess : gpu_round_rows(args.in, spare, rows, &queue))
        return status;
    return launch_quantized_up(args, rounded ? rounded : spare, rows, inner, queue);
}

cudaError_t launch_down(const experts_args &args, combine_chain &then, int rows, const void *inner,
                        const gpu_queue &queue) {
    int blocks = padded_columns(args.in.width) / DOWN_CHANNELS;
    int warps = MIN(top_k_of(args.routes), BLOCK_WARPS);
    leave_norm_unfinished(then, blocks);
    return launch_early(project_down, dim3(rows, blocks), warps * WARP_SIZE, 0, queue, args, then,
                        static_cast<const uint4 *>(inner));
}

} // namespace

cudaError_t gpu_preload_experts() {
    return preload(project_up, project_down, only_biases, combine);
}

cudaError_t gpu_empty_experts(const experts_args *args, int rows, const gpu_queue *queue) {
    return launch_early_on_rows(only_biases, rows, args->out.width, *queue, *args);
}

static int most_few_rows(int columns, const gpu_queue &queue) {
    return is_on(queue.fast, FAST_FEW_EXPERTS) && columns <= MOST_COLUMNS ? queue.sizes->expert_rows
                                                                          : 0;
}

int gpu_experts_exact_rows(int columns, const gpu_queue *queue) {
    return MAX(most_few_rows(columns, *queue), 1);
}

bool gpu_experts_are_few(const experts_args *args, int rows, const gpu_queue *queue) {
    return rows <= most_few_rows(args->in.width, *queue);
}

cudaError_t gpu_few_experts(const experts_args *args, const void *rounded, combine_chain *then,
                            int rows, void *scratch, const gpu_queue *queue) {
    auto up = format_is_plain(args->up.first.format) ? launch_up : round_and_launch_up;
    if (cudaError_t status = up(*args, rounded, rows, scratch, *queue))
        return status;
    auto down = format_is_plain(args->down.first.format) ? launch_down : launch_quantized_down;
    return down(*args, *then, rows, scratch, *queue);
}

cudaError_t gpu_combine(const combine_chain *chain, dtype out_type, int rows,
                        const gpu_queue *queue) {
    int width = chain->combine.out.width;
    if (!chain->norm.out.data)
        return launch_early_on_rows(combine, rows, width, *queue, *chain, out_type);
    return launch_early(combine, rows, MIN(ROUND_UP(width, WARP_SIZE), ROW_THREADS), 0, *queue,
                        *chain, out_type);
}
