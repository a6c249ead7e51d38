/* Experts for a few rows, as matrix-vector products; and the weighted sum of experts' results. */
#include "experts.cuh"

namespace {

constexpr int MOST_COLUMNS = 16384; /* an input row lies in shared memory */
constexpr int BLOCK_WARPS = BLOCK_THREADS / WARP_SIZE;
/* On a multiprocessor. Left to itself, ptxas saves registers by starting the loads late. */
constexpr int LEAST_BLOCKS = 4;
constexpr int DOWN_CHANNELS = 4; /* that a block makes */

__device__ __forceinline__ float add_dot(float sum, uint32_t a, uint32_t b) {
    constexpr uint32_t HIGH = 0xFFFF0000U;
    sum = fmaf(__uint_as_float(a << 16), __uint_as_float(b << 16), sum);
    return fmaf(__uint_as_float(a & HIGH), __uint_as_float(b & HIGH), sum);
}

__device__ __forceinline__ float add_dot(float sum, uint4 a, uint4 b) {
    sum = add_dot(add_dot(sum, a.x, b.x), a.y, b.y);
    return add_dot(add_dot(sum, a.z, b.z), a.w, b.w);
}

/* The warp multiplies some rows of a matrix by `in`, and lane i gets matmul i % ROWS. A lane starts
 * DEPTH loads of each row before it uses one. */
template <int DEPTH, int ROWS>
__device__ __forceinline__ float warp_dot_products(const uint4 *matrix, const int (&rows)[ROWS],
                                                   const uint4 *in, int chunks) {
    float sums[ROWS] = {};
    for (int first = this_lane(); first < chunks; first += DEPTH * WARP_SIZE) {
        uint4 weights[DEPTH][ROWS];
        uint4 values[DEPTH];
#pragma unroll
        for (int step = 0; step < DEPTH; step++) {
            /* Past the end, the last weights are multiplied by zeros. */
            int chunk = first + step * WARP_SIZE;
#pragma unroll
            for (int row = 0; row < ROWS; row++)
                weights[step][row] =
                    load_streaming16(matrix + (rows[row] * chunks + min(chunk, chunks - 1)));
            values[step] = chunk < chunks ? in[chunk] : uint4{};
        }
#pragma unroll
        for (int i = 0; i < DEPTH * ROWS; i++)
            sums[i % ROWS] = add_dot(sums[i % ROWS], weights[i / ROWS][i % ROWS], values[i / ROWS]);
    }
    return warp_sums(sums);
}

/* A warp for each assignment and pair of weight rows. The assignments vary fastest, so that two
 * with the same expert run together, and share its weights through L2. */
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

    static_assert(ROW_PADDING % BLOCK_WARPS == 0, "every warp has a couple");
    row_pairs pairs(args.up.first, pointwise_is_gated(args.fn));
    int pair = static_cast<int>(blockIdx.y) * BLOCK_WARPS + this_warp();
    int rows[] = {pairs.row(pair, 0), pairs.row(pair, 1)};
    float first =
        warp_dot_products<4>(chunks_of(args.up, expert), rows, in, chunks_in(args.in.width));
    float second = __shfl_down_sync(FULL_WARP, first, 1);
    size_t pitch = padded_columns(args.down.first.columns);
    if (this_lane() == 0)
        activate(args, inner + assignment * pitch, pair, first, second);
}

/* Lane i gets channel first_channel + i % DOWN_CHANNELS of an assignment's result. */
__device__ __forceinline__ float result_of(const experts_args &args, const uint4 *inner, int slot,
                                           int first_channel) {
    int expert = held_expert(args, this_row(), slot);
    if (expert < 0)
        return 0.0F;
    int rows[DOWN_CHANNELS];
#pragma unroll
    for (int i = 0; i < DOWN_CHANNELS; i++)
        rows[i] = min(first_channel + i, args.in.width - 1);
    int chunks = chunks_in(args.down.first.columns);
    size_t assignment = this_row() * top_k_of(args.routes) + slot;
    return warp_dot_products<2>(chunks_of(args.down, expert), rows, inner + assignment * chunks,
                                chunks);
}

/* A block makes a few channels of one row, with a warp for each of its experts, and so can sum
 * them. */
__global__ void __launch_bounds__(BLOCK_THREADS, LEAST_BLOCKS)
    project_down(experts_chain chain, const uint4 *inner, bool pdl) {
    SHARED(float, results, [MAX_ROUTER_TOP_K][DOWN_CHANNELS]);
    await_prior_kernel(pdl);
    const experts_args &args = chain.experts;
    int top_k = top_k_of(args.routes);
    int first_channel = static_cast<int>(blockIdx.y) * DOWN_CHANNELS;
    int channel = first_channel + this_lane();
    bool has_channel = this_lane() < DOWN_CHANNELS && channel < args.in.width;
    bool sums = has_channel && this_warp() == 0 && chain.combine.out.data;
    bool adds = sums && chain.add.out.data;
    float addend = adds ? row_of(chain.add.a, this_row())[channel] : 0.0F;

    for (int slot = this_warp(); slot < top_k; slot += block_warps()) {
        float result = result_of(args, inner, slot, first_channel);
        if (has_channel) {
            results[slot][this_lane()] = result;
            row_of(args.out, this_row())[slot * args.in.width + channel] = result;
        }
    }
    __syncthreads();
    if (!sums)
        return;
    const float *weights = row_of(args.routes, this_row()) + top_k;
    float sum = 0.0F;
    for (int slot = 0; slot < top_k; slot++)
        sum = fmaf(weights[slot], results[slot][this_lane()], sum);
    row_of(chain.combine.out, this_row())[channel] = sum;
    if (adds)
        row_of(chain.add.out, this_row())[channel] = sum + addend;
}

__global__ void combine(combine_args args, dtype out_type, bool pdl) {
    await_prior_kernel(pdl);
    int top_k = top_k_of(args.routes);
    const float *weights = row_of(args.routes, this_row()) + top_k;
    const float *in = row_of(args.in, this_row());
    for (int column = first_column(); column < args.out.width; column += column_step()) {
        float sum = 0.0F;
#pragma unroll 8
        for (int slot = 0; slot < top_k; slot++)
            sum = fmaf(weights[slot], in[slot * args.out.width + column], sum);
        store_as(out_type, args.out, this_row(), column, sum);
    }
}

} // namespace

cudaError_t gpu_preload_experts() {
    return preload(project_up, project_down, combine);
}

bool gpu_experts_are_few(const experts_args *args, int rows, const gpu_queue *queue) {
    return is_on(queue->fast, FAST_FEW_EXPERTS) && rows <= queue->sizes->expert_rows &&
           args->in.width <= MOST_COLUMNS;
}

cudaError_t gpu_few_experts(const experts_chain *chain, int rows, void *scratch,
                            const gpu_queue *queue) {
    const experts_args &args = chain->experts;
    int top_k = top_k_of(args.routes);
    dim3 up_grid(rows * top_k,
                 row_pairs(args.up.first, pointwise_is_gated(args.fn)).count / BLOCK_WARPS);
    if (cudaError_t status = launch_early(project_up, up_grid, BLOCK_THREADS,
                                          chunks_in(args.in.width) * sizeof(uint4), *queue, args,
                                          static_cast<bf16 *>(scratch)))
        return status;
    return launch_early(project_down, dim3(rows, DIVIDE_UP(args.in.width, DOWN_CHANNELS)),
                        MIN(top_k, BLOCK_WARPS) * WARP_SIZE, 0, *queue, *chain,
                        static_cast<const uint4 *>(scratch));
}

cudaError_t gpu_combine(const combine_args *args, dtype out_type, int rows,
                        const gpu_queue *queue) {
    return launch_early_on_rows(combine, rows, args->out.width, *queue, *args, out_type);
}
