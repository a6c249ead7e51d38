/* The whole attention op for the rows that decode, in one launch.
 *
 * They have too few queries to fill the GPU, so a sequence's pages are split between blocks, and a
 * block's pages between its warps. The warps' results merge in shared memory, and the block that
 * ends last merges the blocks'. Each block applies the norm and RoPE to its own queries. The one
 * with the last page also makes the new key and value, and puts them in the cache and in its copy
 * of the page. Each slice of a wide head has a block of its own, next to the others so that they
 * find the keys in L2.
 *
 * A draft's row is done as if it were a sequence of its own. It reads the keys of the rows before
 * it, so in such a step the kernel ahead fills the cache. */
#include "attention.cuh"
#include "rope.cuh"
#include "scratch.h"

namespace {

constexpr int MOST_SPLITS = WARP_SIZE; /* the merge has a lane for each split */
constexpr int LANE_CHANNELS = 4;       /* a warp merges this many for each lane at a time */
constexpr int PIECE_CHANNELS = WARP_SIZE * LANE_CHANNELS;
constexpr int BLOCKS_FOR_EACH_PAGE = 4; /* a busier GPU gains less from short splits */
constexpr int MOST_LEAST_PAGES = 64;

/* A block must fit in 99 KiB of shared memory, and an H100's holds RESIDENT_BLOCKS. With two
 * buffers, one page loads while another is in use. With one, the other warps fill that time. */
template <int HEAD> constexpr int MOST_WARPS = SLICES<HEAD> == 1 ? 4 : 3;
template <int HEAD> constexpr int BUFFERS = HEAD <= NARROW_HEAD ? 2 : 1;
template <int HEAD> constexpr int RESIDENT_BLOCKS = HEAD <= NARROW_HEAD ? 3 : 2;

/* Of this block's slice. */
template <int HEAD> __device__ __forceinline__ int first_channel() {
    return static_cast<int>(blockIdx.x % SLICES<HEAD>) * SLICE_CHANNELS<HEAD>;
}

template <int HEAD> struct kv_page {
    head_row<HEAD> keys[PAGE_TOKENS];
    head_row<SLICE_CHANNELS<HEAD>> values[PAGE_TOKENS];
};

/* One query's softmax over some of the positions. */
template <int HEAD> struct alignas(sizeof(float4)) partial_result {
    float sums[SLICE_CHANNELS<HEAD>];
    float max_score, total;
};

template <int HEAD> union warp_memory {
    kv_page<HEAD> buffers[BUFFERS<HEAD>];
    partial_result<HEAD> results[FRAGMENT_QUERIES];
};

template <int HEAD> struct new_row {
    head_row<HEAD> queries[FRAGMENT_QUERIES];
    bf16 key[HEAD], value[HEAD];
};

/* The grid is [blocks] by [splits]. */
struct decode_work : attention_work {
    int least_pages;    /* in a split */
    unsigned *arrivals; /* [blocks] */
    void *partials;     /* [tiles][query heads][slices][splits] */
    bool fills_cache;
};

/* This block's run of a sequence's pages, which may be empty. */
struct page_split {
    int first, end;
    int used; /* splits that have pages */

    __device__ page_split(span visible, int least_pages) {
        int start = visible.first / PAGE_TOKENS;
        int pages = visible.last / PAGE_TOKENS + 1 - start;
        int each = MAX(DIVIDE_UP(pages, static_cast<int>(gridDim.y)), least_pages);
        first = start + static_cast<int>(blockIdx.y) * each;
        end = MIN(first + each, start + pages);
        used = DIVIDE_UP(pages, each);
    }
};

/* A lane's channels of one piece of the merge of `count` results, which the whole warp makes. */
template <int HEAD> struct merged_result {
    static constexpr int CHANNELS = SLICE_CHANNELS<HEAD>;
    static constexpr int PIECES = DIVIDE_UP(CHANNELS, PIECE_CHANNELS);

    int channel;
    float4 sums = {};
    float max_score, total = 0.0F;

    template <class Results>
    __device__ __forceinline__ merged_result(int piece, int count, Results result)
        : channel(piece * PIECE_CHANNELS + this_lane() * LANE_CHANNELS) {
        max_score = warp_max(this_lane() < count ? result(this_lane())->max_score : -FLT_MAX);
#pragma unroll 8
        for (int i = 0; i < count; i++) {
            const partial_result<HEAD> *from = result(i);
            float4 more = *reinterpret_cast<const float4 *>(&from->sums[channel % CHANNELS]);
            float weight = fast_exp2(from->max_score - max_score);
            sums = {sums.x + weight * more.x, sums.y + weight * more.y, sums.z + weight * more.z,
                    sums.w + weight * more.w};
            total += weight * from->total;
        }
    }

    __device__ __forceinline__ void save(partial_result<HEAD> *to) const {
        if (channel < CHANNELS)
            *reinterpret_cast<float4 *>(&to->sums[channel]) = sums;
        if (channel == 0) {
            to->max_score = max_score;
            to->total = total;
        }
    }

    __device__ __forceinline__ void write(const attention_work &work, int row, int head) const {
        const float values[LANE_CHANNELS] = {sums.x, sums.y, sums.z, sums.w};
        float divisor = total + sink_weight(work, head, max_score);
        int column = head * HEAD + first_channel<HEAD>() + channel;
#pragma unroll
        for (int i = 0; i < LANE_CHANNELS; i++)
            if (channel < CHANNELS)
                store_result(work.args.out, work.rounded, row, column + i,
                             __fdividef(values[i], divisor));
    }
};

/* The warps take the queries in turn, and then the key and the value if `with_cache`. */
template <int HEAD>
__device__ __forceinline__ void prepare_row(const attention_work &work, const query_group &group,
                                            const qk_norm_rope<HEAD> &rope, bool with_cache,
                                            new_row<HEAD> &made) {
    const attention_args &args = work.args;
    int queries = group.last + 1 - group.first;
    size_t head = group.first_head + group.first;
    size_t kv_channel = static_cast<size_t>(group.kv_head) * HEAD;
    for (int i = this_warp(); i < queries + (with_cache ? 2 : 0); i += block_warps()) {
        if (i < queries)
            rope.apply(args, head_role::QUERY, row_of(args.q, group.first_row) + (head + i) * HEAD,
                       made.queries[i]);
        else if (i == queries)
            rope.apply(args, head_role::KEY, row_of(args.k, group.first_row) + kv_channel,
                       made.key);
        else
            rope.apply(args, head_role::VALUE, row_of(args.v, group.first_row) + kv_channel,
                       made.value);
    }
}

/* Puts the new key and value in the last page's tile, and in the cache if `to_cache`. */
template <int HEAD>
__device__ __forceinline__ void add_new_row(const attention_work &work, const key_source &source,
                                            const new_row<HEAD> &made, bool to_cache,
                                            kv_page<HEAD> &tile) {
    int position = source.written.last + 1;
    int slot = position % PAGE_TOKENS;
    bool is_key = this_lane() % 2 == 0;
    bf16 *cache = static_cast<bf16 *>(is_key ? work.args.cache.keys : work.args.cache.values) +
                  cache_index(work.args.cache.layout, source.pages[position / PAGE_TOKENS],
                              source.kv_head, HEAD);
    bf16 *held = is_key ? tile.keys[slot] : tile.values[slot];
    span channels = {0, HEAD - 1};
    if (!is_key)
        channels = {first_channel<HEAD>(), first_channel<HEAD>() + SLICE_CHANNELS<HEAD> - 1};
    for (int i = this_lane() / 2 * LOAD_ELEMENTS; i < HEAD; i += WARP_SIZE / 2 * LOAD_ELEMENTS) {
        uint4 piece = *reinterpret_cast<const uint4 *>((is_key ? made.key : made.value) + i);
        if (channels.holds(i))
            *reinterpret_cast<uint4 *>(&held[i - channels.first]) = piece;
        if (to_cache)
            *reinterpret_cast<uint4 *>(&cache[slot * HEAD + i]) = piece;
    }
    __syncwarp();
}

/* Leaves each warp's results in its own memory. Until the wait it reads only weights, the batch,
 * and what earlier steps put in the cache. */
template <int HEAD>
__device__ __forceinline__ void attend_to_pages(const decode_work &work, const query_group &group,
                                                span visible, page_split split,
                                                warp_memory<HEAD> &own, bool pdl) {
    SHARED(new_row<HEAD>, made, [1]);
    key_source source = {pages_of_row(work.step, work.args.cache.layout, group.first_row),
                         group.kv_head,
                         {visible.first, visible.last - 1}};
    auto start_loading = [&](int page, int buffer) {
        if (page < split.end) {
            const kv_cache &cache = work.args.cache;
            kv_page<HEAD> &to = own.buffers[buffer];
            int position = page * PAGE_TOKENS;
            source.start_loading<WARP_SIZE, HEAD, PAGE_TOKENS>(work, cache.keys, position, to.keys);
            source.start_loading<WARP_SIZE, HEAD, PAGE_TOKENS, SLICE_CHANNELS<HEAD>>(
                work, cache.values, position, to.values, first_channel<HEAD>());
        }
        cp_async_commit();
    };
    int page = split.first + this_warp();
    int last_page = visible.last / PAGE_TOKENS;
    for (int buffer = 0; buffer < BUFFERS<HEAD>; buffer++)
        start_loading(page + buffer * block_warps(), buffer);
    qk_norm_rope<HEAD> rope(work.args, visible.last);
    await_prior_kernel(pdl);
    prepare_row(work, group, rope, split.end > last_page, made[0]);
    __syncthreads();

    int queries = group.last + 1 - group.first;
    using page_warp = flash_warp<HEAD, PAGE_TOKENS>;
    page_warp warp(made[0].queries[MIN(this_lane() % FRAGMENT_QUERIES, queries - 1)]);
    warp.positions[0] = warp.positions[1] = visible.last;
    for (int buffer = 0; page < split.end;
         page += block_warps(), buffer = (buffer + 1) % BUFFERS<HEAD>) {
        cp_async_wait<BUFFERS<HEAD> - 1>();
        __syncwarp();
        if (page == last_page)
            add_new_row(work, source, made[0],
                        work.fills_cache && group.first == 0 && first_channel<HEAD>() == 0,
                        own.buffers[buffer]);
        typename page_warp::tile_scores scores = {};
        warp.multiply_keys(own.buffers[buffer].keys, scores);
        warp.mask(page * PAGE_TOKENS, work.args.window, scores, work.args.chunked);
        typename page_warp::tile_weights weights;
        warp.online_softmax(work.scale, scores, weights);
        warp.multiply_values(own.buffers[buffer].values, weights);
        __syncwarp();
        start_loading(page + BUFFERS<HEAD> * block_warps(), buffer);
    }
#pragma unroll
    for (int side = 0; side < 2; side++) {
        float total = warp_sum<QUERY_LANES>(warp.totals[side]);
        partial_result<HEAD> &result = own.results[query_of_lane(side)];
        if (query_of_lane(side) < queries)
            warp.write_sums(side, 1.0F, result.sums);
        if (column_of_lane() == 0) {
            result.max_score = warp.max_scores[side];
            result.total = total;
        }
    }
}

template <int HEAD>
__device__ __forceinline__ void merge_results(const decode_work &work, const query_group &group,
                                              int splits, const warp_memory<HEAD> *warps) {
    int queries = group.last + 1 - group.first;
    auto partial = [&](int query, unsigned split) {
        int tile = query_group::tile_of(work, static_cast<int>(blockIdx.x / SLICES<HEAD>));
        int head = tile * work.q_heads + group.first_head + group.first + query;
        return static_cast<partial_result<HEAD> *>(work.partials) +
               (head * SLICES<HEAD> + blockIdx.x % SLICES<HEAD>)*gridDim.y + split;
    };
    constexpr int PIECES = merged_result<HEAD>::PIECES;
    for (int task = this_warp(); task < queries * PIECES; task += block_warps()) {
        int query = task / PIECES;
        merged_result<HEAD> merged(task % PIECES, block_warps(),
                                   [&](int i) { return &warps[i].results[query]; });
        if (splits == 1)
            merged.write(work, group.first_row, group.first_head + group.first + query);
        else
            merged.save(partial(query, blockIdx.y));
    }
    if (splits == 1 || !arrives_last(&work.arrivals[blockIdx.x], splits))
        return;
    for (int task = this_warp(); task < queries * PIECES; task += block_warps()) {
        int query = task / PIECES;
        merged_result<HEAD> merged(task % PIECES, splits, [&](int i) { return partial(query, i); });
        merged.write(work, group.first_row, group.first_head + group.first + query);
    }
}

template <int HEAD>
__device__ __forceinline__ void write_zeros(const attention_work &work, const query_group &group,
                                            bool pdl) {
    await_prior_kernel(pdl);
    int end = (group.first_head + group.last + 1) * HEAD;
    int i = (group.first_head + group.first) * HEAD + static_cast<int>(threadIdx.x);
    for (; i < end && first_channel<HEAD>() == 0; i += static_cast<int>(blockDim.x))
        store_result(work.args.out, work.rounded, group.first_row, i, 0.0F);
}

template <int HEAD>
__global__ void __launch_bounds__(MOST_WARPS<HEAD> *WARP_SIZE, RESIDENT_BLOCKS<HEAD>)
    decode(decode_work work, bool pdl) {
    DYN_SHARED(warp_memory<HEAD>, warps);
    int block = static_cast<int>(blockIdx.x / SLICES<HEAD>);
    int tile = query_group::tile_of(work, block);
    int row = work.tiles ? work.tiles[tile].first_row : tile;
    query_group group(work, block, {row, 1}, {row, row}, FRAGMENT_QUERIES);
    span visible = visible_from(work, group.first_row);
    page_split split(visible, work.least_pages);
    if (group.first > group.last || split.first >= split.end)
        return;
    if (visible.last < 0) {
        write_zeros<HEAD>(work, group, pdl);
        return;
    }
    attend_to_pages(work, group, visible, split, warps[this_warp()], pdl);
    __syncthreads();
    merge_results(work, group, split.used, warps);
}

} // namespace

cudaError_t gpu_preload_decode() {
    return with_each_head_size([](auto head) {
        constexpr int HEAD = decltype(head)::value;
        return preload_with_shared(MOST_WARPS<HEAD> * sizeof(warp_memory<HEAD>), decode<HEAD>);
    });
}

static_assert(MOST_SPLITS == DECODE_MOST_SPLITS && HEAD_SIZES[0] == DECODE_LEAST_HEAD &&
                  FRAGMENT_QUERIES == DECODE_PARTIAL_QUERIES &&
                  sizeof(partial_result<WIDEST_HEAD>) ==
                      sizeof(float) * (DECODE_PARTIAL_CHANNELS + DECODE_PARTIAL_EXTRAS),
              "see scratch.h");

cudaError_t gpu_decode(const attention_args *args, const tiled_batch *step, void *rounded,
                       void *scratch, unsigned *arrivals, const gpu_queue *queue) {
    const tile_sizes &sizes = *queue->sizes;
    decode_work work = {describe_work(*args, *step, rounded), 0, arrivals, scratch,
                        !step->has_drafts};
    if (step->prefill_tiles == 0)
        work.tiles = nullptr; /* tile i is row i, which saves waiting for a load */
    work.parts = DIVIDE_UP(MIN(args->group_size, work.q_heads), FRAGMENT_QUERIES);
    int tile_blocks = work.parts * work.kv_heads * DIVIDE_UP(args->head_size, MOST_CHANNELS);
    int planned = rows_to_plan_for(step->decode_tiles) * tile_blocks;
    work.least_pages =
        MAX(sizes.split_pages, MIN(planned / BLOCKS_FOR_EACH_PAGE, MOST_LEAST_PAGES));
    int splits = MIN(DIVIDE_UP(work.step.page_stride, work.least_pages), MOST_SPLITS);
    bool may_split =
        is_on(queue->fast, FAST_SPLIT_DECODE) && EXACT_ROWS * tile_blocks <= MOST_SPLIT_BLOCKS;
    splits = may_split ? MAX(1, MIN(splits, sizes.split_blocks / planned)) : 1;
    gpu_queue order = *queue;
    if (step->has_drafts) /* it would read the cache before its wait */
        order.fast &= ~PATH_BIT(FAST_PDL);
    return with_head_size(args->head_size, [&](auto head) {
        constexpr int HEAD = decltype(head)::value;
        int warps = MIN(sizes.decode_warps, MOST_WARPS<HEAD>);
        return launch_early(decode<HEAD>, dim3(step->decode_tiles * tile_blocks, splits),
                            warps * WARP_SIZE, warps * sizeof(warp_memory<HEAD>), order, work);
    });
}
