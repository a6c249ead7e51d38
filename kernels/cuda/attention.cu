/* Attention for prompts. A block's warps share each tile of keys. Each warp takes 32 queries, or 16
 * if the heads are wide, or if the larger blocks would be too few to fill the GPU.
 *
 * Tiles start at multiples of their size, so a row's bits do not depend on its block, its step, or
 * the heads beside it. That is why --deterministic decodes here too. */
#include "attention.cuh"

namespace {

constexpr int WARPS = 4;
constexpr int THREADS = WARPS * WARP_SIZE;
constexpr int RESIDENT_BLOCKS = 2; /* aiming for more, the compiler spills registers */

/* How a block works on heads of HEAD channels or, if PADDED, of any size up to that.
 *
 * Shared memory is a ring of tiles of keys or values, and then the queries. Those that move into
 * registers start in the ring's last slot. Wide heads take shorter tiles, to fit in 99 KiB. */
template <int HEAD_, int FRAGMENTS_, bool PADDED_ = false> struct block_shape {
    static constexpr int HEAD = HEAD_, FRAGMENTS = FRAGMENTS_;
    static constexpr bool PADDED = PADDED_;
    static constexpr int TILE_KEYS = 64 / DIVIDE_UP(HEAD, NARROW_HEAD);
    using warp = flash_warp<HEAD, TILE_KEYS, FRAGMENTS>;
    static constexpr int WARP_QUERIES = FRAGMENTS * FRAGMENT_QUERIES;
    static constexpr int QUERIES = WARPS / SLICES<HEAD> * WARP_QUERIES;
    static constexpr int SLOTS = FRAGMENTS == 1 ? 4 : 2;
    static constexpr int QUERIES_START = (SLOTS - warp::HOLDS_QUERIES) * TILE_KEYS;
    static constexpr size_t SHARED_BYTES = (QUERIES_START + QUERIES) * sizeof(head_row<HEAD>);
    static_assert(!warp::HOLDS_QUERIES || QUERIES == TILE_KEYS, "held queries fill one slot");

    __device__ static int head_size(const attention_work &work) {
        return PADDED ? work.args.head_size : HEAD;
    }

    /* This warp's, within the block's queries and within a head. */
    __device__ static int first_query() {
        return this_warp() / SLICES<HEAD> * WARP_QUERIES;
    }

    __device__ static int first_channel() {
        return this_warp() % SLICES<HEAD> * warp::CHANNELS;
    }
};

/* The keys of a tile, then its values, then the next tile's keys, in a ring of slots. While one is
 * in use, the others load. */
template <class Shape> struct kv_ring {
    static constexpr int HEAD = Shape::HEAD, TILE_KEYS = Shape::TILE_KEYS, SLOTS = Shape::SLOTS;

    key_source source;
    head_row<HEAD> *memory;

    __device__ __forceinline__ void start(const attention_work &work, int first_tile) const {
#pragma unroll
        for (int part = 0; part < SLOTS - 1; part++)
            start_loading(work, first_tile, part);
    }

    /* The whole block calls this for each tile in turn, with `part` 0 for its keys and then 1 for
     * its values. */
    __device__ __forceinline__ const head_row<HEAD> *take(const attention_work &work, int tile,
                                                          int part) const {
        cp_async_wait<SLOTS - 2>();
        __syncthreads(); /* this part has arrived, and every warp has left the one before */
        start_loading(work, tile, part + SLOTS - 1);
        return slot_of(tile, part);
    }

  private:
    __device__ __forceinline__ head_row<HEAD> *slot_of(int tile, int part) const {
        int slot = (2 * (tile - source.written.first / TILE_KEYS) + part) & (SLOTS - 1);
        int first = slot * TILE_KEYS;
        return &memory[first];
    }

    /* `part` counts on into later tiles. Past the last it commits an empty group, so that every
     * wait counts the same number of groups. */
    __device__ __forceinline__ void start_loading(const attention_work &work, int tile,
                                                  int part) const {
        const void *cache = part % 2 ? work.args.cache.values : work.args.cache.keys;
        int position = (tile + part / 2) * TILE_KEYS;
        if (position <= source.written.last) {
            head_row<HEAD> *slot = slot_of(tile, part);
            if constexpr (Shape::PADDED)
                source.load_padded<THREADS, HEAD, TILE_KEYS>(work, cache, position, slot);
            else
                source.start_loading<THREADS, HEAD, TILE_KEYS>(work, cache, position, slot);
        }
        cp_async_commit();
    }
};

/* The warp rounds its slice of its queries into shared memory. Spare rows repeat the block's last
 * query. */
template <class Shape>
__device__ __forceinline__ void round_queries(const attention_work &work, const query_group &group,
                                              head_row<Shape::HEAD> *rounded) {
    int size = Shape::head_size(work);
#pragma unroll
    for (int side = 0; side < Shape::warp::SIDES; side++) {
        int query = MIN(group.first + Shape::first_query() + query_of_lane(side), group.last);
        const float *q =
            row_of(work.args.q, group.row(query)) + static_cast<size_t>(group.head(query)) * size;
#pragma unroll 16
        for (int i = 0; i < Shape::warp::CHANNELS; i += MMA_COLUMNS) {
            int channel = Shape::first_channel() + i + column_of_lane();
            bool real = !Shape::PADDED || channel < size;
            store_pair(&rounded[query_of_lane(side)][channel], real ? q[channel] : 0.0F,
                       real ? q[channel + 1] : 0.0F);
        }
    }
    __syncwarp();
}

template <class Shape>
__device__ __forceinline__ void write_results(const attention_work &work, const query_group &group,
                                              const typename Shape::warp &warp) {
    activation out = work.args.out;
    int size = Shape::head_size(work);
    int channels = Shape::PADDED ? size - Shape::first_channel() : Shape::warp::CHANNELS;
#pragma unroll
    for (int side = 0; side < Shape::warp::SIDES; side++) {
        float total = warp_sum<QUERY_LANES>(warp.totals[side]);
        int query = group.first + Shape::first_query() + query_of_lane(side);
        if (query > group.last)
            continue;
        int head = group.head(query);
        total += sink_weight(work, head, warp.max_scores[side]);
        float factor = total == 0.0F ? 0.0F : 1.0F / total; /* padding sees no keys */
        size_t row = group.row(query);
        int channel = head * size + Shape::first_channel();
        bf16 *rounded = static_cast<bf16 *>(work.rounded);
        if (rounded)
            warp.write_sums(side, factor, rounded + row * padded_columns(out.width) + channel,
                            channels);
        else
            warp.write_sums(side, factor, row_of(out, row) + channel, channels);
        if (Shape::PADDED && head == work.q_heads - 1 && Shape::first_channel() == 0)
            for (int i = this_lane() % QUERY_LANES; i < ROW_PADDING; i += QUERY_LANES)
                store_result(out, rounded, row, out.width + i, 0.0F);
    }
}

/* Late rows see the most keys, so they start first. */
__device__ __forceinline__ query_group group_of_block(const attention_work &work, int queries) {
    int block = static_cast<int>(gridDim.x - 1 - blockIdx.x);
    query_tile tile = work.tiles[query_group::tile_of(work, block)];
    const int32_t *starts = work.step.sequence_starts + work.step.row_sequences[tile.first_row];
    return {work, block, tile, {starts[0], starts[1] - 1}, queries};
}

template <class Shape>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) attend(attention_work work, bool pdl) {
    using prompt_warp = typename Shape::warp;
    constexpr int HEAD = Shape::HEAD, TILE_KEYS = Shape::TILE_KEYS;
    DYN_SHARED(head_row<HEAD>, memory);
    query_group group = group_of_block(work, Shape::QUERIES);
    if (group.first > group.last)
        return;
    auto visible_to = [&](int query) {
        return visible_from(work, group.row(MIN(query, group.last)));
    };
    span keys = {visible_to(group.first).first, visible_to(group.last).last};
    kv_ring<Shape> ring = {
        {pages_of_row(work.step, work.args.cache.layout, group.first_row), group.kv_head, keys},
        memory};
    int first_query = group.first + Shape::first_query();
    span earliest = visible_to(first_query);
    span latest = visible_to(first_query + Shape::WARP_QUERIES - 1);
    await_prior_kernel(pdl);

    ring.start(work, keys.first / TILE_KEYS);
    head_row<HEAD> *queries = &memory[Shape::QUERIES_START + Shape::first_query()];
    round_queries<Shape>(work, group, queries);
    prompt_warp warp(queries[this_lane() % FRAGMENT_QUERIES]);
#pragma unroll
    for (int side = 0; side < prompt_warp::SIDES; side++)
        warp.positions[side] = visible_to(first_query + query_of_lane(side)).last;

    int last_seen = first_query <= group.last ? latest.last : -1;
    /* Large blocks have no register for a window's start, so they mask each of its tiles. */
    span unmasked = Shape::FRAGMENTS == 1 ? span{latest.first, earliest.last}
                                          : span{0, work.args.window ? -1 : earliest.last};
    for (int tile = keys.first / TILE_KEYS; tile * TILE_KEYS <= keys.last; tile++) {
        int position = tile * TILE_KEYS;
        const head_row<HEAD> *tile_keys = ring.take(work, tile, 0);
        typename prompt_warp::tile_weights weights = {};
        if (position <= last_seen) {
            typename prompt_warp::tile_scores scores = {};
            warp.multiply_keys(tile_keys, scores);
            if (position < unmasked.first || position + TILE_KEYS - 1 > unmasked.last)
                warp.mask(position, work.args.window, scores,
                          Shape::FRAGMENTS == 1 && work.args.chunked);
            warp.online_softmax(work.scale, scores, weights);
        }
        const head_row<HEAD> *tile_values = ring.take(work, tile, 1);
        if (position <= last_seen)
            warp.multiply_values(tile_values, weights, Shape::first_channel());
    }
    /* Finding the group again takes no registers in the loop. */
    write_results<Shape>(work, group_of_block(work, Shape::QUERIES), warp);
}

template <class Shape> cudaError_t preload_prompts() {
    return preload_with_shared(Shape::SHARED_BYTES, attend<Shape>);
}

template <class Shape>
cudaError_t launch_prompts(attention_work work, int tiles, const gpu_queue &queue) {
    int queries = MIN(work.step.rows, QUERY_TILE_ROWS) * MIN(work.args.group_size, work.q_heads);
    work.parts = DIVIDE_UP(queries, Shape::QUERIES);
    return launch_early(attend<Shape>, tiles * work.parts * work.kv_heads, THREADS,
                        Shape::SHARED_BYTES, queue, work);
}

/* Whether blocks of 32 queries a warp would be many enough, and mostly full. They have no
 * registers left for the starts of chunks. */
bool fills_large_blocks(const attention_work &work, const tiled_batch &step,
                        const gpu_queue &queue) {
    int64_t rows = step.batch.rows - step.decode_tiles;
    int64_t prompts = step.batch.sequences - step.decode_tiles;
    int64_t blocks = MAX(queue.sizes->prompt_blocks, prompts * work.kv_heads);
    return is_on(queue.fast, FAST_WIDE_ATTENTION) && !work.args.chunked &&
           (queue.sizes->prompt_blocks == 0 ||
            rows * work.q_heads >= blocks * block_shape<NARROW_HEAD, 2>::QUERIES);
}

using narrow_padded = block_shape<NARROW_HEAD, 1, true>;
using wide_padded = block_shape<WIDEST_HEAD, 1, true>;

} // namespace

bool gpu_decode_supports(int head_size) {
    return with_head_size(head_size, [](auto) { return cudaSuccess; }) == cudaSuccess;
}

cudaError_t gpu_preload_attention() {
    for (auto *load : {preload_prompts<narrow_padded>, preload_prompts<wide_padded>})
        if (cudaError_t status = load())
            return status;
    return with_each_head_size([](auto head) {
        constexpr int HEAD = decltype(head)::value;
        if constexpr (HEAD <= NARROW_HEAD)
            if (cudaError_t status = preload_prompts<block_shape<HEAD, 2>>())
                return status;
        return preload_prompts<block_shape<HEAD, 1>>();
    });
}

cudaError_t gpu_attend_prompts(const attention_args *args, const tiled_batch *step, void *rounded,
                               const gpu_queue *queue) {
    attention_work work = describe_work(*args, *step, rounded);
    work.tiles += step->decode_tiles;
    if (!gpu_decode_supports(args->head_size))
        return args->head_size <= NARROW_HEAD
                   ? launch_prompts<narrow_padded>(work, step->prefill_tiles, *queue)
                   : launch_prompts<wide_padded>(work, step->prefill_tiles, *queue);
    return with_head_size(args->head_size, [&](auto head) {
        constexpr int HEAD = decltype(head)::value;
        if constexpr (HEAD <= NARROW_HEAD)
            if (fills_large_blocks(work, *step, *queue))
                return launch_prompts<block_shape<HEAD, 2>>(work, step->prefill_tiles, *queue);
        return launch_prompts<block_shape<HEAD, 1>>(work, step->prefill_tiles, *queue);
    });
}
