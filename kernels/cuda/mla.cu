/* MLA. A query is one head of one row. It is multiplied by its head's key matrix, attends to the
 * latents, and its result, which takes its place, is multiplied by the head's value matrix.
 *
 * A latent is too wide for one warp's registers. So each warp takes a slice of the channels, of the
 * queries, the keys and the results alike, and the warps add up their scores in shared memory. The
 * published 512 + 64 channels are four slices; any other width is padded with zeros. */
#include "flash.cuh"
#include "mla.cuh"
#include "scratch.h"

namespace {

constexpr int SLICE = MLA_SLICE;
constexpr int MOST_WARPS = 8;
static_assert(MOST_WARPS * SLICE >= MAX_LATENT_WIDTH, "a block takes any width");

/* Up to this many slices, a tile has twice the keys, and a block may have twice the queries. */
constexpr int FEW_SLICES = MOST_WARPS / 2;
constexpr int LONG_TILE = 2 * FRAGMENT_QUERIES;
static_assert(LONG_TILE == MLA_LONG_TILE, "see scratch.h");

/* A partial softmax is the values' weighted sums, and then these. */
enum { PARTIAL_TOTAL, PARTIAL_MAX_SCORE, PARTIAL_EXTRAS = MLA_PARTIAL_EXTRAS };

/* ---- Before attention ---- */

__global__ void __launch_bounds__(PREPARING_WARPS *WARP_SIZE)
    prepare_mla(mla_args args, batch step, bf16 *plains, bf16 *queries, int stride, bool pdl) {
    int row = this_row(), head = head_of_warp(), position = step.positions[row];
    int latent = args.keys.first.rows, plain = args.keys.first.columns;
    int rotated = 2 * args.rope.pairs;
    await_prior_kernel(pdl);
    if (head < args.heads) {
        int channel = head * (plain + rotated);
        const float *q = row_of(args.q, row) + channel;
        size_t query = static_cast<size_t>(row) * args.heads + head;
        round_run(plains + query * padded_columns(plain), 0, plain, padded_columns(plain),
                  [&](int i) { return q[i]; });
        rotate_run(queries + query * stride + latent, args.rope, position, rotated, stride - latent,
                   [&](int i) { return q[plain + i]; });
    } else if (head == args.heads && position >= 0) {
        const float *given = row_of(args.compressed, row);
        bf16 *key = cached_key(args.cache, pages_of_row(step, args.cache.layout, row), position);
        float scale =
            rsqrtf(warp_mean(latent, [&](int i) { return given[i] * given[i]; }) + args.epsilon);
        round_run(key, 0, latent, latent, [&](int i) { return given[i] * scale * args.norm[i]; });
        rotate_run(key + latent, args.rope, position, rotated,
                   cache_row_elements(args.cache.width) - latent,
                   [&](int i) { return given[latent + i]; });
    }
}

/* ---- A matmul for each head ---- */

constexpr int MATMUL_WARPS = 4;
constexpr int WARP_OUTPUTS = 2 * MMA_COLUMNS;

/* [rows][heads] runs of elements. */
template <class Element> struct head_runs {
    Element *data;
    size_t row_stride, head_stride;

    __device__ __forceinline__ Element *at(int row, int head) const {
        return data + row * row_stride + head * head_stride;
    }
};

/* The input's padding must be finite. */
template <class Element>
__global__ void __launch_bounds__(MATMUL_WARPS *WARP_SIZE)
    multiply_heads(head_runs<bf16> in, matrix_stack weights, head_runs<Element> out, int rows,
                   bool pdl) {
    int tiles = DIVIDE_UP(rows, WARP_ROWS), block = static_cast<int>(blockIdx.x);
    int head = block / tiles, first_row = block % tiles * WARP_ROWS + row_of_lane();
    int first = (static_cast<int>(blockIdx.y) * MATMUL_WARPS + this_warp()) * WARP_OUTPUTS;
    int outputs = weights.first.rows, columns = padded_columns(weights.first.columns);
    const bf16 *own =
        static_cast<const bf16 *>(weights.first.data) + head * (weights.stride / sizeof(bf16));
    await_prior_kernel(pdl);
    if (first >= outputs)
        return;
    row_products<WARP_OUTPUTS / MMA_COLUMNS> products;
#pragma unroll
    for (int i = 0; i < LANE_ROWS; i++)
        products.left[i] = in.at(min(first_row + i * MMA_COLUMNS, rows - 1), head);
#pragma unroll
    for (int j = 0; j < WARP_OUTPUTS / MMA_COLUMNS; j++) {
        int at = min(first + j * MMA_COLUMNS + row_of_lane(), outputs - 1) * columns;
        products.right[j] = own + at;
    }
    products.multiply(columns);
#pragma unroll
    for (int i = 0; i < LANE_ROWS; i++) {
#pragma unroll
        for (int result = 0; result < WARP_OUTPUTS / ROW_LANES; result++) {
            int row = first_row + i * MMA_COLUMNS, output = first + products.right_row(result);
            if (row < rows && output < outputs)
                out.at(row, head)[output] = static_cast<Element>(products.product(i, result));
        }
    }
}

template <class Element>
cudaError_t launch_heads(head_runs<bf16> in, matrix_stack weights, head_runs<Element> out, int rows,
                         int heads, const gpu_queue &queue) {
    dim3 grid(DIVIDE_UP(rows, WARP_ROWS) * heads,
              DIVIDE_UP(weights.first.rows, MATMUL_WARPS * WARP_OUTPUTS));
    return launch_early(multiply_heads<Element>, grid, MATMUL_WARPS * WARP_SIZE, 0, queue, in,
                        weights, out, rows);
}

/* ---- Attention ---- */

struct mla_work {
    batch step;
    row_cache cache;
    activation choices;
    const query_tile *tiles;
    bf16 *queries;   /* [rows][heads][slices x SLICE] */
    float *partials; /* [tiles][heads][splits], with more than one split */
    int heads, slices;
    int block_queries; /* FRAGMENT_QUERIES for each warp of a slice */
    int parts;         /* blocks for each tile */
    int splits, least_keys;
    float scale;

    __device__ __forceinline__ bf16 *query_at(int query) const {
        return queries + static_cast<size_t>(query) * slices * SLICE;
    }

    __device__ __forceinline__ float *partial_at(int tile, int head, int split) const {
        return partials + (static_cast<size_t>(tile * heads + head) * splits + split) *
                              (slices * SLICE + PARTIAL_EXTRAS);
    }

    __device__ __forceinline__ int keys_seen(int query) const {
        return mla_keys_seen(choices, step.positions[query / heads]);
    }

    __device__ __forceinline__ int keys_in_split(int keys) const {
        return ROUND_UP(max(least_keys, DIVIDE_UP(keys, splits)), LONG_TILE);
    }
};

/* A block's queries read the same list of keys. With choices they are of one row, and else of one
 * tile. Late rows see the most keys, so they start first. */
struct query_run {
    int tile, first, last;

    __device__ __forceinline__ explicit query_run(const mla_work &work) {
        int block = static_cast<int>(gridDim.x - 1 - blockIdx.x), part = block % work.parts;
        tile = block / work.parts;
        int row = work.tiles[tile].first_row, end_row = row + work.tiles[tile].rows;
        if (work.choices.data) {
            int row_parts = DIVIDE_UP(work.heads, work.block_queries);
            row += part / row_parts;
            part %= row_parts;
            end_row = min(end_row, row + 1);
        }
        first = row * work.heads + part * work.block_queries;
        last = min(first + work.block_queries, end_row * work.heads) - 1;
    }
};

/* Finds one key of each tile in turn. Its position and its page take two loads in a row, so each is
 * started a tile before it is needed. Past the end it repeats the last key. */
template <int KEYS> class key_finder {
  public:
    __device__ __forceinline__ key_finder(const mla_work &work, int row, span keys)
        : pages(pages_of_row(work.step, work.cache.layout, row)), last(keys.last),
          index(min(keys.first + this_lane() % KEYS, keys.last)) {
        if (mla_is_sparse(work.choices, work.step.positions[row])) {
            chosen = row_of(work.choices, row);
            choice = chosen[index];
        }
        advance();
    }

    __device__ __forceinline__ const bf16 *next(const row_cache &cache) {
        const char *key = cache_row_at(&cache, page, position);
        advance();
        return reinterpret_cast<const bf16 *>(key);
    }

  private:
    const int32_t *pages;
    const float *chosen = nullptr;
    int last, index;
    float choice = 0.0F; /* chosen[index] */
    int position = 0, page = 0;

    __device__ __forceinline__ void advance() {
        position = chosen ? static_cast<int>(choice) : index;
        page = pages[position / PAGE_TOKENS];
        index = min(index + KEYS, last);
        if (chosen)
            choice = chosen[index];
    }
};

/* The block copies KEYS rows of `elements` into [slices][KEYS], and commits. Eight lanes read 128
 * adjacent bytes. */
template <int KEYS, class Source>
__device__ __forceinline__ void start_tile(head_row<SLICE> *tile, int slices, int elements,
                                           Source source) {
    constexpr int LANES = 8;
    int thread = static_cast<int>(threadIdx.x);
    for (int key = thread / LANES; key < KEYS; key += static_cast<int>(blockDim.x) / LANES) {
        const bf16 *from = source(key);
        for (int i = thread % LANES * LOAD_ELEMENTS; i < slices * SLICE; i += LANES * LOAD_ELEMENTS)
            cp_async16(&tile[i / SLICE * KEYS + key][i % SLICE], from + (i < elements ? i : 0),
                       i < elements);
    }
    cp_async_commit();
}

template <int KEYS> using slice_warp = flash_warp<SLICE, KEYS>;
static_assert(slice_warp<LONG_TILE>::HOLDS_QUERIES, "keys take their place in shared memory");
template <int KEYS> using warp_scores = float4[KEYS / MMA_COLUMNS][WARP_SIZE];

/* Two tiles of keys, then each warp's scores. The queries start in the second tile. */
template <int KEYS> constexpr size_t shared_bytes(int slices, int warps) {
    return 2 * sizeof(head_row<SLICE>) * KEYS * slices + warps * sizeof(warp_scores<KEYS>);
}

/* Gives every slice's warp the same sums. It has a barrier. */
template <int KEYS>
__device__ __forceinline__ void add_up_slices(warp_scores<KEYS> *shared, int slices,
                                              float (&scores)[KEYS / MMA_COLUMNS][4]) {
#pragma unroll
    for (int i = 0; i < KEYS / MMA_COLUMNS; i++) {
        float(&own)[4] = scores[i];
        shared[this_warp()][i][this_lane()] = {own[0], own[1], own[2], own[3]};
        own[0] = own[1] = own[2] = own[3] = 0.0F;
    }
    __syncthreads();
    for (int slice = 0, first = this_warp() / slices * slices; slice < slices; slice++) {
#pragma unroll
        for (int i = 0; i < KEYS / MMA_COLUMNS; i++) {
            float4 part = shared[first + slice][i][this_lane()];
            scores[i][0] += part.x;
            scores[i][1] += part.y;
            scores[i][2] += part.z;
            scores[i][3] += part.w;
        }
    }
}

template <int KEYS>
__device__ __forceinline__ void write_results(const mla_work &work, const query_run &run,
                                              const slice_warp<KEYS> &warp) {
    int channel = this_warp() % work.slices * SLICE;
#pragma unroll
    for (int side = 0; side < 2; side++) {
        float total = warp_sum<QUERY_LANES>(warp.totals[side]);
        int query = run.first + this_warp() / work.slices * FRAGMENT_QUERIES + query_of_lane(side);
        if (query > run.last)
            continue;
        if (work.splits == 1) {
            warp.write_sums(side, 1.0F / total, work.query_at(query) + channel);
            continue;
        }
        float *partial =
            work.partial_at(run.tile, query % work.heads, static_cast<int>(blockIdx.y));
        warp.write_sums(side, 1.0F, partial + channel);
        if (channel + column_of_lane() == 0) {
            partial[work.slices * SLICE + PARTIAL_TOTAL] = total;
            partial[work.slices * SLICE + PARTIAL_MAX_SCORE] = warp.max_scores[side];
        }
    }
}

template <int KEYS>
__global__ void __launch_bounds__(MOST_WARPS *WARP_SIZE, 1)
    attend_to_latents(mla_work work, bool pdl) {
    DYN_SHARED(head_row<SLICE>, tiles);
    SHARED(const bf16 *, next_keys, [KEYS]);
    query_run run(work);
    await_prior_kernel(pdl);
    if (run.first > run.last)
        return;
    int seen = work.keys_seen(run.last), share = work.keys_in_split(seen);
    int first_key = static_cast<int>(blockIdx.y) * share;
    span keys = {first_key, min(first_key + share, seen) - 1};
    if (keys.first > keys.last)
        return;
    int tile_rows = work.slices * KEYS, own_rows = this_warp() % work.slices * KEYS;
    auto tile_in = [&](int buffer) {
        int first_row = buffer * tile_rows;
        return tiles + first_row;
    };
    auto *scores_of_warps = reinterpret_cast<warp_scores<KEYS> *>(tile_in(2));
    key_finder<KEYS> finder(work, run.first / work.heads, keys);
    auto find_keys = [&] {
        if (threadIdx.x < KEYS)
            next_keys[threadIdx.x] = finder.next(work.cache);
    };
    auto start_keys = [&](int buffer) {
        start_tile<KEYS>(tile_in(buffer), work.slices, cache_row_elements(work.cache.width),
                         [&](int i) { return next_keys[i]; });
    };
    start_tile<KEYS>(tiles + tile_rows, work.slices, work.slices * SLICE,
                     [&](int i) { return work.query_at(min(run.first + i, run.last)); });
    find_keys();
    __syncthreads();
    start_keys(0);
    cp_async_wait<1>();
    __syncthreads();

    int first_query = this_warp() / work.slices * FRAGMENT_QUERIES;
    slice_warp<KEYS> warp(
        tiles[tile_rows + own_rows + first_query + this_lane() % FRAGMENT_QUERIES]);
#pragma unroll
    for (int side = 0; side < 2; side++)
        warp.positions[side] =
            work.keys_seen(min(run.first + first_query + query_of_lane(side), run.last)) - 1;
    for (int key = keys.first, buffer = 0; key <= keys.last; key += KEYS, buffer ^= 1) {
        find_keys();
        cp_async_wait<0>();
        __syncthreads(); /* this tile has arrived, and every warp has left the one before */
        if (key + KEYS <= keys.last)
            start_keys(buffer ^ 1);
        const head_row<SLICE> *own = tile_in(buffer) + own_rows;
        typename slice_warp<KEYS>::tile_scores scores = {};
        typename slice_warp<KEYS>::tile_weights weights;
        warp.multiply_keys(own, scores);
        add_up_slices<KEYS>(scores_of_warps, work.slices, scores[0]);
        warp.mask(key, 0, scores);
        warp.online_softmax(work.scale, scores, weights);
        warp.multiply_values(own, weights);
    }
    write_results<KEYS>(work, run, warp);
}

/* A block for each slice of each query of the decode tiles. */
__global__ void __launch_bounds__(ROUND_UP(SLICE, WARP_SIZE))
    merge_splits(mla_work work, bool pdl) {
    int tile = static_cast<int>(blockIdx.x) / work.heads;
    int head = static_cast<int>(blockIdx.x) % work.heads;
    int query = work.tiles[tile].first_row * work.heads + head;
    int seen = work.keys_seen(query), used = DIVIDE_UP(seen, work.keys_in_split(seen));
    int channel = static_cast<int>(blockIdx.y * SLICE + threadIdx.x), extras = work.slices * SLICE;
    await_prior_kernel(pdl);
    float highest = -INFINITY;
    for (int split = this_lane(); split < used; split += WARP_SIZE)
        highest = fmaxf(highest, work.partial_at(tile, head, split)[extras + PARTIAL_MAX_SCORE]);
    highest = warp_max(highest);
    if (threadIdx.x >= SLICE || used == 0)
        return;
    float sum = 0.0F, total = 0.0F;
#pragma unroll 8
    for (int split = 0; split < used; split++) {
        const float *partial = work.partial_at(tile, head, split);
        float weight = fast_exp2(partial[extras + PARTIAL_MAX_SCORE] - highest);
        sum = fmaf(partial[channel], weight, sum);
        total = fmaf(partial[extras + PARTIAL_TOTAL], weight, total);
    }
    work.query_at(query)[channel] = __float2bfloat16(sum / total);
}

/* For `tiles` of at most `rows` each. Only tiles of one row may be split. */
cudaError_t launch_attention(mla_work work, int tiles, int rows, int most_blocks,
                             const gpu_queue &queue) {
    if (tiles == 0)
        return cudaSuccess;
    bool narrow = work.slices <= FEW_SLICES;
    int together = work.choices.data ? 1 : rows;
    work.block_queries =
        narrow && together * work.heads > FRAGMENT_QUERIES ? LONG_TILE : FRAGMENT_QUERIES;
    work.parts = rows / together * DIVIDE_UP(together * work.heads, work.block_queries);
    int most_keys = work.choices.data ? work.choices.width : INT32_MAX;
    most_keys = MIN(most_keys, work.step.page_stride * PAGE_TOKENS);
    work.splits = MIN(DIVIDE_UP(most_keys, work.least_keys), MLA_MOST_SPLITS);
    work.splits = MAX(1, MIN(work.splits, most_blocks / (rows_to_plan_for(tiles) * work.parts)));

    int warps = work.slices * work.block_queries / FRAGMENT_QUERIES;
    size_t bytes = narrow ? shared_bytes<LONG_TILE>(work.slices, warps)
                          : shared_bytes<FRAGMENT_QUERIES>(work.slices, warps);
    cudaError_t status =
        launch_early(narrow ? attend_to_latents<LONG_TILE> : attend_to_latents<FRAGMENT_QUERIES>,
                     dim3(tiles * work.parts, work.splits), warps * WARP_SIZE, bytes, queue, work);
    if (status || work.splits == 1)
        return status;
    return launch_early(merge_splits, dim3(tiles * work.heads, work.slices),
                        ROUND_UP(SLICE, WARP_SIZE), 0, queue, work);
}

cudaError_t attend_all(mla_work work, const tiled_batch &step, const gpu_queue &queue) {
    int most_blocks = is_on(queue.fast, FAST_SPLIT_DECODE) ? queue.sizes->split_blocks : 0;
    if (cudaError_t status =
            launch_attention(work, step.decode_tiles, 1, most_blocks / MLA_BLOCK_WORTH, queue))
        return status;
    work.tiles += step.decode_tiles;
    int longest = step.batch.rows - step.batch.sequences + 1;
    return launch_attention(work, step.prefill_tiles, MIN(longest, QUERY_TILE_ROWS), 0, queue);
}

} // namespace

cudaError_t gpu_preload_mla() {
    constexpr size_t BYTES = shared_bytes<LONG_TILE>(FEW_SLICES, MOST_WARPS);
    static_assert(shared_bytes<FRAGMENT_QUERIES>(MOST_WARPS, MOST_WARPS) <= BYTES);
    if (cudaError_t status = preload_with_shared(BYTES, attend_to_latents<LONG_TILE>,
                                                 attend_to_latents<FRAGMENT_QUERIES>))
        return status;
    return preload(prepare_mla, multiply_heads<bf16>, multiply_heads<float>, merge_splits);
}

cudaError_t gpu_mla(const mla_args *args, const tiled_batch *step, void *scratch,
                    const gpu_queue *queue) {
    int rows = step->batch.rows, heads = args->heads, plain = args->keys.first.columns;
    int stride = mla_padded_width(args->cache.width);
    mla_scratch at = mla_scratch_for(static_cast<size_t>(rows) * heads, plain, args->cache.width);
    auto runs_at = [&](size_t offset, size_t size) {
        return head_runs<bf16>{static_cast<bf16 *>(scratch) + offset / sizeof(bf16), heads * size,
                               size};
    };
    head_runs<bf16> plains = runs_at(0, padded_columns(plain));
    head_runs<bf16> queries = runs_at(at.queries, stride);
    head_runs<float> out = {args->out.data, static_cast<size_t>(args->out.stride),
                            static_cast<size_t>(args->values.first.rows)};
    mla_work work = {};
    work.step = step->batch;
    work.cache = args->cache;
    work.choices = args->choices;
    work.tiles = step->tiles;
    work.queries = queries.data;
    work.partials = static_cast<float *>(scratch) + at.partials / sizeof(float);
    work.heads = heads;
    work.slices = stride / SLICE;
    work.least_keys = queue->sizes->split_pages * PAGE_TOKENS;
    work.scale = static_cast<float>(M_LOG2E * args->scale);

    cudaError_t status =
        launch_early(prepare_mla, preparing_grid(rows, heads), PREPARING_WARPS * WARP_SIZE, 0,
                     *queue, *args, step->batch, plains.data, queries.data, stride);
    status = status ? status : launch_heads(plains, args->keys, queries, rows, heads, *queue);
    status = status ? status : attend_all(work, *step, *queue);
    return status ? status : launch_heads(queries, args->values, out, rows, heads, *queue);
}
