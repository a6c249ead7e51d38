/* Quantized experts for a few rows. A block takes one tile of weights, and each assignment is a
 * token of its own. Tensor cores cost less than widening to float32 would, even for one token. */
#include "decoders.cuh"
#include "few_experts.cuh"
#include "small_matmul.cuh"

namespace {

constexpr int TILE_PAIRS = TILE_SLOTS / 2;
constexpr int MOST_PARTS = MAX(MOST_MATMUL_WARPS, int{MAX_ROUTER_TOP_K});

template <class Decoder> using vector_product = streamed_product<Decoder, 1>;

__device__ __forceinline__ int slot_in_tile(int side) {
    return side * TILE_PAIRS + this_lane() / ROW_LANES;
}

template <class Decoder>
__device__ __forceinline__ void write_part(const vector_product<Decoder> &product,
                                           float (&part)[TILE_SLOTS]) {
    if (this_lane() % ROW_LANES == 0) {
        part[slot_in_tile(0)] = product.sums[0][0][0];
        part[slot_in_tile(1)] = product.sums[0][0][2];
    }
}

/* The warps share out the columns. As in experts.cu, the assignments vary fastest. */
template <class Decoder>
__global__ void __launch_bounds__(MOST_MATMUL_WARPS *WARP_SIZE, 1)
    project_quantized_up(experts_args args, packed_matrix weight, const uint4 *in, void *inner,
                         bool pdl) {
    SHARED(float, parts, [MOST_MATMUL_WARPS][TILE_SLOTS]);
    await_prior_kernel(pdl);
    int assignment = static_cast<int>(blockIdx.x);
    int top_k = top_k_of(args.routes);
    int expert = held_expert(args, assignment / top_k, assignment % top_k);
    if (expert < 0)
        return;
    row_pairs pairs(args.up.first, pointwise_is_gated(args.fn));
    int first_pair = static_cast<int>(blockIdx.y) * TILE_PAIRS;
    vector_product<Decoder> product;
    product.start(weight, weight.data + expert * args.up.stride, this_warp(),
                  [&](int, int side) { return pairs.row(first_pair + slot_in_tile(0), side); });
    size_t row = assignment / top_k;
    product.finish(weight, in + row * chunks_in(weight.columns), 1, block_warps());
    write_part(product, parts[this_warp()]);
    __syncthreads();

    int pair = static_cast<int>(threadIdx.x);
    if (pair >= TILE_PAIRS)
        return;
    float first = 0.0F;
    float second = 0.0F;
    for (int warp = 0; warp < block_warps(); warp++) {
        first += parts[warp][pair];
        second += parts[warp][TILE_PAIRS + pair];
    }
    activator(args, inner, expert, assignment).store_pair(first_pair + pair, first, second);
}

/* A warp's part of the block's channels of one assignment. The first part starts from the bias. */
template <class Decoder>
__device__ __forceinline__ void multiply_down(const experts_args &args, const packed_matrix &weight,
                                              const uint4 *inner, int slot, int part, int parts,
                                              float (&out)[TILE_SLOTS], bool pdl) {
    int expert = held_expert(args, early_route(args, this_row(), slot));
    auto channel = [](int side) {
        return static_cast<int>(blockIdx.y) * TILE_SLOTS + slot_in_tile(side);
    };
    vector_product<Decoder> product;
    if (expert >= 0) {
        product.start(weight, weight.data + expert * args.down.stride, part,
                      [&](int, int side) { return min(channel(side), weight.rows - 1); });
        const float *biases = part == 0 ? args.down_bias : nullptr;
        product.sums[0][0][0] = expert_bias(biases, expert, weight.rows, channel(0));
        product.sums[0][0][2] = expert_bias(biases, expert, weight.rows, channel(1));
    }
    await_prior_kernel(pdl);
    size_t assignment = this_row() * top_k_of(args.routes) + slot;
    if (expert >= 0)
        product.finish(weight, inner + assignment * chunks_in(weight.columns), 1, parts);
    write_part(product, out);
}

/* A block makes a tile's channels of one row, for all its experts, and so can sum them. Each
 * expert's columns are shared out between `splits` warps. */
template <class Decoder>
__global__ void __launch_bounds__(MOST_MATMUL_WARPS *WARP_SIZE, 1)
    project_quantized_down(experts_args args, packed_matrix weight, combine_chain then,
                           const uint4 *inner, int splits, bool pdl) {
    SHARED(float, parts, [MOST_PARTS][TILE_SLOTS]);
    SHARED(sum_operands, operands, [WARP_SIZE]);
    int top_k = top_k_of(args.routes);
    int channel = static_cast<int>(blockIdx.y) * TILE_SLOTS + this_lane();
    bool sums = this_warp() == 0 && then.combine.out.data;
    if (this_warp() == 0)
        operands[this_lane()] =
            sums ? load_operands<TILE_SLOTS>(args, then, channel) : sum_operands{};
    int part = this_warp(); /* every warp has one, and so waits */
    do {
        multiply_down<Decoder>(args, weight, inner, part / splits, part % splits, splits,
                               parts[part], pdl);
        part += block_warps();
    } while (part < top_k * splits);
    __syncthreads();

    bool has_channel = threadIdx.x < TILE_SLOTS && channel < args.in.width;
    float sum = 0.0F;
    for (int slot = 0; has_channel && slot < top_k; slot++) {
        float result = 0.0F;
        for (int split = 0; split < splits; split++)
            result += parts[slot * splits + split][this_lane()];
        row_of(args.out, this_row())[slot * args.in.width + channel] = result;
        sum = fmaf(operands[slot].weight, result, sum);
    }
    if (sums)
        store_combined<TILE_SLOTS>(then, channel, sum, operands[this_lane()]);
}

} // namespace

cudaError_t gpu_preload_quantized_experts() {
    return for_each_decoder([](auto decoder) {
        using Decoder = decltype(decoder);
        return preload(project_quantized_up<Decoder>, project_quantized_down<Decoder>);
    });
}

cudaError_t launch_quantized_up(const experts_args &args, const void *rounded, int rows,
                                void *inner, const gpu_queue &queue) {
    const matrix &weight = args.up.first;
    int assignments = rows * top_k_of(args.routes);
    int tiles = row_pairs(weight, pointwise_is_gated(args.fn)).count / TILE_PAIRS;
    return with_decoder(weight, queue, [&](auto decoder) {
        using Decoder = decltype(decoder);
        int chunks = vector_product<Decoder>::chunks_in(weight.columns);
        int warps = count_warps(rows_to_plan_for(rows) * top_k_of(args.routes) * tiles, chunks,
                                *queue.sizes);
        return launch_early(project_quantized_up<Decoder>, dim3(assignments, tiles),
                            warps * WARP_SIZE, 0, queue, args, packed_of(&weight),
                            static_cast<const uint4 *>(rounded), inner);
    });
}

cudaError_t launch_quantized_down(const experts_args &args, combine_chain &then, int rows,
                                  const void *inner, const gpu_queue &queue) {
    const matrix &weight = args.down.first;
    int top_k = top_k_of(args.routes);
    int tiles = DIVIDE_UP(weight.rows, TILE_SLOTS);
    leave_norm_unfinished(then, tiles);
    return with_decoder(weight, queue, [&](auto decoder) {
        using Decoder = decltype(decoder);
        int chunks = top_k * vector_product<Decoder>::chunks_in(weight.columns);
        int splits =
            MAX(count_warps(rows_to_plan_for(rows) * tiles, chunks, *queue.sizes) / top_k, 1);
        return launch_early(project_quantized_down<Decoder>, dim3(rows, tiles),
                            MIN(top_k * splits, MOST_MATMUL_WARPS) * WARP_SIZE, 0, queue, args,
                            packed_of(&weight), then, static_cast<const uint4 *>(inner), splits);
    });
}
