/* Quantized matmuls for many rows: of linear ops, and of grouped experts.
 *
 * A block multiplies up to 64 tokens by 128 rows of weights. Its warps share the tokens, through
 * shared memory, and each streams its own rows into registers. A sum takes its segments in order,
 * so its bits depend on neither its place in the block nor the other tokens. */
#include "decoders.cuh"
#include "grouped.cuh"

namespace {

constexpr int BLOCK_TOKENS = 64;
constexpr int TOKEN_GROUPS = BLOCK_TOKENS / MMA_COLUMNS;
constexpr int WARP_TILES = 2;
constexpr int WARP_PAIRS = WARP_TILES * TILE_SLOTS / 2;
constexpr int BLOCK_SLOTS = 2 * GROUPED_PAIRS; /* two sides, as row_pairs has them */
constexpr int THREADS = GROUPED_PAIRS / WARP_PAIRS * WARP_SIZE;
constexpr int LEAST_BLOCKS = 2; /* on a multiprocessor; with 3, registers spill */
static_assert(THREADS == BLOCK_SLOTS, "a thread stores one slot");

/* With more, the faster MMAs of cuBLAS are worth widening the matrix. */
constexpr int MOST_ROWS = 256;
constexpr int MOST_SPLITS = 8;
constexpr int PART_FLOATS = BLOCK_TOKENS * BLOCK_SLOTS;

/* [token][side * GROUPED_PAIRS + pair]. The padding spreads a warp's stores over the banks. */
using block_sums = float[BLOCK_TOKENS][BLOCK_SLOTS + 4];

/* Two buffers of a step's tokens, in the memory that later takes the sums. */
template <class Decoder> struct token_buffers {
    static constexpr int CHUNKS = Decoder::STEP_COLUMNS / LANE_CODES;
    static_assert(sizeof(uint4[2][BLOCK_TOKENS][CHUNKS]) <= sizeof(block_sums));

    uint4 *memory;
    const uint4 *inputs;
    const int *starts; /* of each token, in `inputs` */
    int tokens, length;

    /* The swizzle puts the same segment of adjacent tokens in different banks. */
    __device__ __forceinline__ uint4 *at(int step, unsigned token, unsigned chunk) const {
        unsigned swizzle = CHUNKS > ROW_LANES ? token % 2 * ROW_LANES : 0;
        return &memory[((step & 1) * BLOCK_TOKENS + token) * CHUNKS + (chunk ^ swizzle)];
    }

    __device__ __forceinline__ void start(int step) const {
        int within = static_cast<int>(threadIdx.x % CHUNKS);
        int chunk = step * CHUNKS + within;
        int own = static_cast<int>(threadIdx.x / CHUNKS);
        uint4 *to = at(step, own, within);
        const uint4 *from = inputs + min(chunk, length - 1);
#pragma unroll
        for (int first = 0; first < BLOCK_TOKENS; first += THREADS / CHUNKS) {
            if (first >= tokens)
                break;
            if (first + own < tokens)
                cp_async16(&to[size_t{CHUNKS} * first], from + starts[first + own], chunk < length);
        }
        cp_async_commit();
    }
};

template <class Decoder> struct tile_warp {
    weight_stream<Decoder, WARP_TILES, 1> weights;
    float sums[TOKEN_GROUPS][WARP_TILES][4] = {};

    __device__ __forceinline__ static int pair_of(int tile) {
        return this_warp() * WARP_PAIRS + tile * (TILE_SLOTS / 2) + this_lane() / ROW_LANES;
    }

    /* Past the last token a buffer holds anything, and the sums go unused. */
    template <int FIRST, int END>
    __device__ __forceinline__ void multiply_groups(const token_buffers<Decoder> &in, int step,
                                                    int segment,
                                                    const widened (&tiles)[WARP_TILES][2]) {
        const uint4 *own =
            in.at(step, this_lane() / ROW_LANES, segment * ROW_LANES + this_lane() % ROW_LANES);
#pragma unroll
        for (int group = FIRST; group < END; group++) {
            uint4 values = own[group * MMA_COLUMNS * in.CHUNKS];
#pragma unroll
            for (int tile = 0; tile < WARP_TILES; tile++)
                add_segment(sums[group][tile], tiles[tile][0], tiles[tile][1], values);
        }
        if constexpr (END < TOKEN_GROUPS)
            if (in.tokens > END * MMA_COLUMNS)
                multiply_groups<END, 2 * END>(in, step, segment, tiles);
    }

    /* The next step's scales are mostly in the cache, so they wait until registers are free. */
    __device__ __forceinline__ void multiply_step(const packed_matrix &m,
                                                  const token_buffers<Decoder> &in, int step,
                                                  int next_column) {
#pragma unroll
        for (int segment = 0; segment < Decoder::SEGMENTS; segment++) {
            widened tiles[WARP_TILES][2];
            weights.widen(0, segment, tiles);
            if (segment == Decoder::SEGMENTS - 1)
                weights.fetch_step(m, next_column, SCALES);
            multiply_groups<0, 1>(in, step, segment, tiles);
        }
    }

    __device__ __forceinline__ void write_sums(block_sums &out, int tokens) const {
#pragma unroll
        for (int group = 0; group < TOKEN_GROUPS; group++) {
            if (group * MMA_COLUMNS >= tokens)
                break;
#pragma unroll
            for (int i = 0; i < WARP_TILES * 4; i++)
                out[group * MMA_COLUMNS + this_lane() % ROW_LANES * 2 + i % 2]
                   [i % 4 / 2 * GROUPED_PAIRS + pair_of(i / 4)] = sums[group][i / 4][i % 4];
        }
    }
};

/* Multiplies some steps of the weights' rows weight_row(pair, side) by the rows input_row(token)
 * of a BF16 matrix. It starts on the weights, and then calls await_prior_kernel. */
template <class Decoder, class WeightRow, class InputRow>
__device__ __forceinline__ block_sums &
multiply_block(const packed_matrix &m, const char *data, infer_range steps, WeightRow weight_row,
               const uint4 *inputs, int tokens, InputRow input_row, bool pdl) {
    SHARED(block_sums, sums, [1]);
    SHARED(int, starts, [BLOCK_TOKENS]);
    constexpr int STEP_COLUMNS = Decoder::STEP_COLUMNS;
    tile_warp<Decoder> warp;
    warp.weights.open(m, data,
                      [&](int tile, int side) { return weight_row(warp.pair_of(tile), side); });
    warp.weights.fetch_step(m, steps.first * STEP_COLUMNS, BOTH);
    token_buffers<Decoder> in = {reinterpret_cast<uint4 *>(sums), inputs, starts, tokens,
                                 chunks_in(m.columns)};
    if (int token = static_cast<int>(threadIdx.x); token < tokens)
        starts[token] = input_row(token) * in.length;
    await_prior_kernel(pdl);
    __syncthreads();
    in.start(steps.first);
    for (int step = steps.first; step < steps.end; step++) {
        warp.weights.advance(m, step * STEP_COLUMNS);
        /* The last step is fetched twice: a branch would keep the older values in registers. */
        int next_column = min(step + 1, steps.end - 1) * STEP_COLUMNS;
        warp.weights.fetch_step(m, next_column, CODES);
        cp_async_wait<0>();
        __syncthreads(); /* this buffer is full, and every warp has left the other */
        if (step + 1 < steps.end)
            in.start(step + 1);
        warp.multiply_step(m, in, step, next_column);
    }
    __syncthreads();
    warp.write_sums(sums[0], tokens);
    __syncthreads();
    return sums[0];
}

template <class Decoder> ON_ANY_DEVICE int steps_in(int columns) {
    return DIVIDE_UP(columns, Decoder::STEP_COLUMNS);
}

/* ---- Linear ops ---- */

/* The tiles of rows vary fastest, so blocks that run together share their weights through L2. If
 * the columns are split along z, the last block to finish adds up the parts, in order. */
template <class Decoder>
__global__ void __launch_bounds__(THREADS, LEAST_BLOCKS)
    tiled_quantized_matmul(quantized_tiles_args args, packed_matrix weight, int rows, bool pdl) {
    size_t first_row = size_t{blockIdx.x} * BLOCK_TOKENS;
    int tokens = min(rows - static_cast<int>(first_row), BLOCK_TOKENS);
    int first_channel = static_cast<int>(blockIdx.y) * BLOCK_SLOTS;
    int steps = steps_in<Decoder>(weight.columns);
    int split = static_cast<int>(blockIdx.z);
    int splits = static_cast<int>(gridDim.z);
    block_sums &sums = multiply_block<Decoder>(
        weight, weight.data, {steps * split / splits, steps * (split + 1) / splits},
        [&](int pair, int side) {
            return min(first_channel + side * GROUPED_PAIRS + pair, weight.rows - 1);
        },
        static_cast<const uint4 *>(args.in) + first_row * chunks_in(weight.columns), tokens,
        [](int token) { return token; }, pdl);

    int channel = first_channel + static_cast<int>(threadIdx.x);
    if (channel >= weight.rows)
        tokens = 0;
    auto own = [&](int token) -> float & { return sums[token][threadIdx.x]; };
    if (splits > 1) {
        unsigned tile = blockIdx.y * gridDim.x + blockIdx.x;
        float *parts = args.scratch + size_t{tile} * splits * PART_FLOATS + threadIdx.x;
        for (int token = 0; token < tokens; token++) {
            parts[split * PART_FLOATS + token * BLOCK_SLOTS] = own(token);
            own(token) = 0.0F;
        }
        if (!arrives_last(args.arrivals + tile, splits))
            return;
        for (int i = 0; i < splits; i++, parts += PART_FLOATS)
            for_each_loaded<BLOCK_TOKENS / 2>(
                0, tokens, 1,
                [&](int token) { return __ldcg(parts + size_t{BLOCK_SLOTS} * token); },
                [&](int token, float part) { own(token) += part; });
    }
    float bias = args.bias && tokens > 0 ? args.bias[channel] : 0.0F;
    for (int token = 0; token < tokens; token++)
        store_as(args.out_type, args.out, first_row + token, channel, own(token) + bias);
}

int count_splits(const quantized_tiles_args &args, int blocks, int steps, const gpu_queue &queue) {
    if (queue.deterministic)
        return 1;
    size_t fit = args.scratch_bytes / (sizeof(float) * PART_FLOATS * blocks);
    int wanted =
        MIN(MIN(queue.sizes->matmul_blocks, MOST_SPLIT_BLOCKS) / blocks, DIVIDE_UP(steps, 2));
    return MAX(MIN(wanted, static_cast<int>(MIN(fit, MOST_SPLITS))), 1);
}

/* ---- Experts ---- */

__device__ __forceinline__ void store_assignments(const grouped_work &work, bool up,
                                                  row_pairs pairs, int expert,
                                                  const int *assignments, int count,
                                                  const block_sums &sums) {
    const experts_args &args = work.args;
    int within = static_cast<int>(threadIdx.x % GROUPED_PAIRS);
    int side = static_cast<int>(threadIdx.x / GROUPED_PAIRS);
    int pair = static_cast<int>(blockIdx.x) * GROUPED_PAIRS + within;
    if (pair >= pairs.count)
        return;
    if (up) {
        for (int i = side; i < count; i += 2)
            activator(args, work.inner, expert, assignments[i])
                .store_pair(pair, sums[i][within], sums[i][GROUPED_PAIRS + within]);
        return;
    }
    int top_k = top_k_of(args.routes);
    int channel = pair + side * pairs.apart;
    float bias = expert_bias(args.down_bias, expert, args.in.width, channel);
    for (int i = 0; i < count && channel < args.in.width; i++)
        row_of(args.out, assignments[i] / top_k)[assignments[i] % top_k * args.in.width + channel] =
            sums[i][threadIdx.x] + bias;
}

/* The block lists its assignments. A tile with more than a block takes is cut along z. */
__device__ __forceinline__ assignment_tile list_tokens(const grouped_work &work, int *assignments) {
    if (!work.tiles) {
        int expert = static_cast<int>(blockIdx.y);
        return {expert, 0, find_assignments(work, expert, assignments)};
    }
    assignment_tile tile = work.tiles[blockIdx.y];
    int earlier = static_cast<int>(blockIdx.z) * BLOCK_TOKENS;
    tile.count = min(tile.count - earlier, BLOCK_TOKENS);
    if (int i = static_cast<int>(threadIdx.x); i < tile.count)
        assignments[i] = work.order[tile.first + earlier + i];
    __syncthreads();
    return tile;
}

/* Either projection, sorted or not. */
template <class Decoder>
__global__ void __launch_bounds__(THREADS, LEAST_BLOCKS)
    project_quantized(grouped_work work, packed_matrix weight, bool up, bool pdl) {
    static_assert(FEW_ROUTED_ROWS <= BLOCK_TOKENS);
    SHARED(int, assignments, [BLOCK_TOKENS]);
    const experts_args &args = work.args;
    /* Only an unsorted down projection knows its weights early. Even so, some block must wait. */
    if (up || work.tiles || blockIdx.x + blockIdx.y == 0) {
        await_prior_kernel(pdl);
        if (!work.tiles && clears_a_row(work))
            return;
    }
    assignment_tile tile = list_tokens(work, assignments);
    if (tile.count <= 0)
        return;
    row_pairs pairs(up ? args.up.first : args.down.first, up && pointwise_is_gated(args.fn));
    int first_pair = static_cast<int>(blockIdx.x) * GROUPED_PAIRS;
    int assignments_per_row = up ? top_k_of(args.routes) : 1;
    const block_sums &sums = multiply_block<Decoder>(
        weight, weight.data + tile.expert * (up ? args.up.stride : args.down.stride),
        {0, steps_in<Decoder>(weight.columns)},
        [&](int pair, int side) { return pairs.row(first_pair + pair, side); },
        up ? work.rounded : work.inner, tile.count,
        [&](int i) { return assignments[i] / assignments_per_row; }, pdl);
    store_assignments(work, up, pairs, tile.expert, assignments, tile.count, sums);
}

} // namespace

cudaError_t gpu_preload_quantized_tiles() {
    return for_each_decoder([](auto decoder) {
        using Decoder = decltype(decoder);
        return preload(tiled_quantized_matmul<Decoder>, project_quantized<Decoder>);
    });
}

bool gpu_prefers_quantized_tiles(const matrix *weight, int rows, const gpu_queue *queue) {
    return queue->deterministic || (rows <= MOST_ROWS && decodes_fast(*weight, *queue));
}

cudaError_t gpu_quantized_tiles(const quantized_tiles_args *args, const matrix *weight, int rows,
                                const gpu_queue *queue) {
    return with_decoder(*weight, *queue, [&](auto decoder) {
        using Decoder = decltype(decoder);
        dim3 grid(DIVIDE_UP(rows, BLOCK_TOKENS), DIVIDE_UP(weight->rows, BLOCK_SLOTS));
        grid.z = count_splits(*args, static_cast<int>(grid.x * grid.y),
                              steps_in<Decoder>(weight->columns), *queue);
        return launch_early(tiled_quantized_matmul<Decoder>, grid, THREADS, 0, *queue, *args,
                            packed_of(weight), rows);
    });
}

cudaError_t launch_quantized_projection(const grouped_work &work, bool up, dim3 grid, int tile_size,
                                        const gpu_queue &queue) {
    grid.z = DIVIDE_UP(tile_size, BLOCK_TOKENS);
    const matrix &weight = (up ? work.args.up : work.args.down).first;
    return with_decoder(weight, queue, [&](auto decoder) {
        return launch_early(project_quantized<decltype(decoder)>, grid, THREADS, 0, queue, work,
                            packed_of(&weight), up);
    });
}
