/* Attention for prompts. A block's warps share each tile of keys, and each warp takes 32 queries,
 * or 16 if the larger blocks would be too few to fill the GPU.
 *
 * Tiles start at multiples of TILE_KEYS, so a row's bits do not depend on its block, its step, or
 * the heads beside it. That is why --deterministic decodes here too. */
#include "attention.cuh"

namespace {

constexpr int TILE_KEYS = 64;
constexpr int WARPS = 4;
constexpr int THREADS = WARPS * WARP_SIZE;
constexpr int RESIDENT_BLOCKS = 2; /* aiming for more, the compiler spills registers */

/* Shared memory is four buffers, each for a tile's keys, a tile's values, or a fragment of queries
 * of every warp. The queries start in the last ones. */
constexpr int BUFFERS = 4;
template <int HEAD> using buffer = head_row<HEAD>[TILE_KEYS];
static_assert(WARPS * FRAGMENT_QUERIES == TILE_KEYS, "the queries fill whole buffers");

constexpr int queries_in_block(int fragments) {
    return fragments * WARPS * FRAGMENT_QUERIES;
}

/* The keys of a tile, then its values, then the next tile's keys, in a ring of SLOTS buffers. While
 * one is in use, the others load. */
template <int HEAD, int SLOTS> struct kv_ring {
    key_source source;
    buffer<HEAD> *slots;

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
        return slots[(2 * (tile - source.written.first / TILE_KEYS) + part) & (SLOTS - 1)];
    }

    /* `part` counts on into later tiles. Past the last it commits an empty group, so that every
     * wait counts the same number of groups. */
    __device__ __forceinline__ void start_loading(const attention_work &work, int tile,
                                                  int part) const {
        const kv_cache &cache = work.args.cache;
        int position = (tile + part / 2) * TILE_KEYS;
        if (position <= source.written.last)
            source.start_loading<THREADS, HEAD, TILE_KEYS>(
                work, part % 2 ? cache.values : cache.keys, position, slot_of(tile, part));
        cp_async_commit();
    }
};

/* The warp rounds its queries into shared memory. Spare rows repeat the block's last query. */
template <int HEAD, int FRAGMENTS>
__device__ __forceinline__ void round_queries(const attention_work &work, const query_group &group,
                                              int first_query, head_row<HEAD> *rounded) {
#pragma unroll
    for (int side = 0; side < 2 * FRAGMENTS; side++) {
        int query = MIN(first_query + query_of_lane(side), group.last);
        const float *q =
            row_of(work.args.q, group.row(query)) + static_cast<size_t>(group.head(query)) * HEAD;
#pragma unroll
        for (int i = 0; i < HEAD; i += MMA_COLUMNS) {
            int channel = i + column_of_lane();
            store_pair(&rounded[query_of_lane(side)][channel], q[channel], q[channel + 1]);
        }
    }
    __syncwarp();
}

template <int HEAD, int FRAGMENTS>
__device__ __forceinline__ void write_results(const attention_work &work, const query_group &group,
                                              const flash_warp<HEAD, TILE_KEYS, FRAGMENTS> &warp) {
    int first_query = group.first + this_warp() * FRAGMENTS * FRAGMENT_QUERIES;
#pragma unroll
    for (int side = 0; side < 2 * FRAGMENTS; side++) {
        float total = warp_sum<QUERY_LANES>(warp.totals[side]);
        float factor = total == 0.0F ? 0.0F : 1.0F / total; /* padding sees no keys */
        int query = first_query + query_of_lane(side);
        if (query > group.last)
            continue;
        size_t row = group.row(query);
        size_t channel = static_cast<size_t>(group.head(query)) * HEAD;
        if (work.rounded)
            warp.write_sums(side, factor,
                            static_cast<bf16 *>(work.rounded) + row * work.args.out.width +
                                channel);
        else
            warp.write_sums(side, factor, row_of(work.args.out, row) + channel);
    }
}

/* Late rows see the most keys, so they start first. */
__device__ __forceinline__ query_group group_of_block(const attention_work &work, int queries) {
    int block = static_cast<int>(gridDim.x - 1 - blockIdx.x);
    query_tile tile = work.tiles[query_group::tile_of(work, block)];
    const int32_t *starts = work.step.sequence_starts + work.step.row_sequences[tile.first_row];
    return {work, block, tile, {starts[0], starts[1] - 1}, queries};
}

template <int HEAD, int FRAGMENTS>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) attend(attention_work work, bool pdl) {
    using prompt_warp = flash_warp<HEAD, TILE_KEYS, FRAGMENTS>;
    constexpr int WARP_QUERIES = FRAGMENTS * FRAGMENT_QUERIES;
    DYN_SHARED(head_row<HEAD>, memory);
    query_group group = group_of_block(work, WARPS * WARP_QUERIES);
    if (group.first > group.last)
        return;
    auto visible_to = [&](int query) {
        return visible_from(work, group.row(MIN(query, group.last)));
    };
    span keys = {visible_to(group.first).first, visible_to(group.last).last};
    /* One fragment of queries moves into registers, and leaves its buffer to the ring. */
    kv_ring<HEAD, FRAGMENTS == 1 ? BUFFERS : BUFFERS - FRAGMENTS> ring = {
        {pages_of_row(work.step, work.args.cache.layout, group.first_row), group.kv_head, keys},
        reinterpret_cast<buffer<HEAD> *>(memory)};
    int first_query = group.first + this_warp() * WARP_QUERIES;
    span earliest = visible_to(first_query);
    span latest = visible_to(first_query + WARP_QUERIES - 1);
    await_prior_kernel(pdl);

    ring.start(work, keys.first / TILE_KEYS);
    head_row<HEAD> *queries =
        &memory[(BUFFERS - FRAGMENTS) * TILE_KEYS + this_warp() * WARP_QUERIES];
    round_queries<HEAD, FRAGMENTS>(work, group, first_query, queries);
    prompt_warp warp(queries[this_lane() % FRAGMENT_QUERIES]);
#pragma unroll
    for (int side = 0; side < prompt_warp::SIDES; side++)
        warp.positions[side] = visible_to(first_query + query_of_lane(side)).last;

    int last_seen = first_query <= group.last ? latest.last : -1;
    for (int tile = keys.first / TILE_KEYS; tile * TILE_KEYS <= keys.last; tile++) {
        int position = tile * TILE_KEYS;
        const head_row<HEAD> *tile_keys = ring.take(work, tile, 0);
        typename prompt_warp::tile_weights weights = {};
        if (position <= last_seen) {
            typename prompt_warp::tile_scores scores = {};
            warp.multiply_keys(tile_keys, scores);
            if (position < latest.first || position + TILE_KEYS - 1 > earliest.last)
                warp.mask(position, work.args.window, scores);
            warp.online_softmax(work.scale, scores, weights);
        }
        const head_row<HEAD> *tile_values = ring.take(work, tile, 1);
        if (position <= last_seen)
            warp.multiply_values(tile_values, weights);
    }
    /* Finding the group again takes no registers in the loop. */
    write_results(work, group_of_block(work, WARPS * WARP_QUERIES), warp);
}

template <int HEAD> constexpr size_t SHARED_BYTES = BUFFERS * sizeof(buffer<HEAD>);

template <int HEAD, int FRAGMENTS>
cudaError_t launch_prompts(attention_work work, int tiles, const gpu_queue &queue) {
    int queries = MIN(work.step.rows, QUERY_TILE_ROWS) * MIN(work.args.group_size, work.q_heads);
    work.parts = DIVIDE_UP(queries, queries_in_block(FRAGMENTS));
    return launch_early(attend<HEAD, FRAGMENTS>, tiles * work.parts * work.kv_heads, THREADS,
                        SHARED_BYTES<HEAD>, queue, work);
}

/* Whether blocks of 32 queries a warp would be many enough, and mostly full. */
bool fills_large_blocks(const attention_work &work, const tiled_batch &step,
                        const gpu_queue &queue) {
    int64_t rows = step.batch.rows - step.decode_tiles;
    int64_t prompts = step.batch.sequences - step.decode_tiles;
    int64_t blocks = MAX(queue.sizes->prompt_blocks, prompts * work.kv_heads);
    return is_on(queue.fast, FAST_WIDE_ATTENTION) &&
           (queue.sizes->prompt_blocks == 0 || rows * work.q_heads >= blocks * queries_in_block(2));
}

} // namespace

bool gpu_attention_supports(int head_size) {
    return with_head_size(head_size, [](auto) { return cudaSuccess; }) == cudaSuccess;
}

cudaError_t gpu_preload_attention(int head_size) {
    return with_head_size(head_size, [](auto head) {
        constexpr int HEAD = decltype(head)::value;
        return preload_with_shared(SHARED_BYTES<HEAD>, attend<HEAD, 1>, attend<HEAD, 2>);
    });
}

cudaError_t gpu_attend_prompts(const attention_args *args, const tiled_batch *step, void *rounded,
                               const gpu_queue *queue) {
    attention_work work = describe_work(*args, *step, rounded);
    work.tiles += step->decode_tiles;
    return with_head_size(args->head_size, [&](auto head) {
        constexpr int HEAD = decltype(head)::value;
        auto *start = fills_large_blocks(work, *step, *queue) ? launch_prompts<HEAD, 2>
                                                              : launch_prompts<HEAD, 1>;
        return start(work, step->prefill_tiles, *queue);
    });
}
