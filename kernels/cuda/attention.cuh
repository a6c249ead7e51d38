/* What paged attention's two kernels share. A query is one head of one row. A block takes queries
 * that read the same KV head of the same sequence, so it loads their keys once for all. */
#pragma once

#include <type_traits>

#include "flash.cuh"

struct attention_work {
    attention_args args;
    batch step;
    const query_tile *tiles;
    void *rounded;
    int q_heads, kv_heads;
    int parts; /* blocks that share the queries of one tile and KV head */
    float scale;
};

/* `parts` is left for the caller. */
inline attention_work describe_work(const attention_args &args, const tiled_batch &step,
                                    void *rounded) {
    attention_work work = {};
    work.args = args;
    work.step = step.batch;
    work.tiles = step.tiles;
    work.rounded = rounded;
    work.q_heads = args.q.width / args.head_size;
    work.kv_heads = args.k.width / args.head_size;
    work.scale = static_cast<float>(M_LOG2E / sqrt(args.head_size));
    return work;
}

/* The head sizes that have kernels of their own. */
constexpr int HEAD_SIZES[] = {64, 96, 128, 256, 512};

/* Calls `visit` with one of those, as a constant of its argument's type. */
template <size_t INDEX = 0, class Visit> cudaError_t with_head_size(int head_size, Visit visit) {
    if constexpr (INDEX == COUNT_OF(HEAD_SIZES))
        return cudaErrorInvalidValue;
    else if (head_size == HEAD_SIZES[INDEX])
        return visit(std::integral_constant<int, HEAD_SIZES[INDEX]>());
    else
        return with_head_size<INDEX + 1>(head_size, visit);
}

template <class Visit> cudaError_t with_each_head_size(Visit visit) {
    for (int head_size : HEAD_SIZES)
        if (cudaError_t status = with_head_size(head_size, visit))
            return status;
    return cudaSuccess;
}

/* The queries of a sequence that read one KV head, numbered head by head within each row. They are
 * cut into runs of `block_queries`, and a tile's blocks take the runs that start in that tile.
 * Blocks are numbered [tiles][parts][kv_heads]. */
struct query_group {
    int kv_head;
    int first_row, first_head, heads;
    int first, last; /* this block's share, which may be empty */

    __device__ static int tile_of(const attention_work &work, int block) {
        return block / work.kv_heads / work.parts;
    }

    __device__ query_group(const attention_work &work, int block, query_tile tile, span rows,
                           int block_queries)
        : kv_head(block % work.kv_heads), first_row(rows.first) {
        int group_start = kv_head * work.args.group_size - work.args.group_offset;
        first_head = MAX(group_start, 0);
        heads = MIN(group_start + work.args.group_size, work.q_heads) - first_head;
        int tile_start = (tile.first_row - first_row) * heads;
        int part = block / work.kv_heads % work.parts;
        first = ROUND_UP(tile_start, block_queries) + part * block_queries;
        last = MIN(first + block_queries, (rows.last + 1 - first_row) * heads) - 1;
        if (first >= tile_start + tile.rows * heads)
            last = first - 1;
    }

    __device__ int row(int query) const {
        return first_row + query / heads;
    }

    __device__ int head(int query) const {
        return first_head + query % heads;
    }
};

__device__ __forceinline__ span visible_from(const attention_work &work, int row) {
    int position = work.step.positions[row];
    return {first_visible(&work.args, position), position};
}

/* What a head's sink adds to the total of its weights, given its highest score in powers of two. */
__device__ __forceinline__ float sink_weight(const attention_work &work, int head,
                                             float max_score) {
    if (!work.args.sinks)
        return 0.0F;
    return fast_exp2(fmaf(work.args.sinks[head], static_cast<float>(M_LOG2E), -max_score));
}

/* One KV head of one sequence. Slots outside `written` may hold NaN, which a zero weight would not
 * hide, so they load as zeros. */
struct key_source {
    const int32_t *pages;
    int kv_head;
    span written;

    /* THREADS threads, the block or a warp, load a tile of `cache`: the keys or the values. It has
     * WIDTH channels, from `first_channel` on. The caller commits. */
    template <int THREADS, int HEAD, int KEYS, int WIDTH = HEAD>
    __device__ __forceinline__ void start_loading(const attention_work &work, const void *cache,
                                                  int first_position, head_row<WIDTH> *tile,
                                                  int first_channel = 0) const {
        constexpr int PAGE_ELEMENTS = PAGE_TOKENS * WIDTH;
        constexpr int PASS_ELEMENTS = THREADS * LOAD_ELEMENTS;
        int tile_pages[KEYS / PAGE_TOKENS]; /* read together, as no load can pass a copy */
#pragma unroll
        for (int i = 0; i < KEYS / PAGE_TOKENS; i++) {
            int position = MAX(MIN(first_position + i * PAGE_TOKENS, written.last), written.first);
            tile_pages[i] = pages[position / PAGE_TOKENS];
        }
#pragma unroll
        for (int i = 0; i < KEYS / PAGE_TOKENS; i++) {
            const bf16 *page = static_cast<const bf16 *>(cache) +
                               cache_index(work.args.cache.layout, tile_pages[i], kv_head, HEAD);
#pragma unroll
            for (int pass = 0; pass < PAGE_ELEMENTS; pass += PASS_ELEMENTS) {
                int element = pass + static_cast<int>(threadIdx.x % THREADS) * LOAD_ELEMENTS;
                if (PAGE_ELEMENTS % PASS_ELEMENTS != 0 && element >= PAGE_ELEMENTS)
                    break;
                int key = i * PAGE_TOKENS + element / WIDTH;
                int skipped = first_channel + element / WIDTH * (HEAD - WIDTH);
                cp_async16(&tile[key][element % WIDTH], page + skipped + element,
                           written.holds(first_position + key));
            }
        }
    }

    /* The same for a head of any size up to HEAD, which it pads with zeros. Such a head is aligned
     * only to a pair of channels, so these are plain loads. */
    template <int THREADS, int HEAD, int KEYS>
    __device__ __forceinline__ void load_padded(const attention_work &work, const void *cache,
                                                int first_position, head_row<HEAD> *tile) const {
        int size = work.args.head_size;
        auto load = [&](int i) {
            int position = first_position + i / HEAD;
            if (i % HEAD >= size || !written.holds(position))
                return 0U;
            size_t index =
                cache_index(work.args.cache.layout, pages[position / PAGE_TOKENS], kv_head, size) +
                (position % PAGE_TOKENS * size + i % HEAD);
            return *reinterpret_cast<const uint32_t *>(static_cast<const bf16 *>(cache) + index);
        };
        for_each_loaded(2 * static_cast<int>(threadIdx.x), KEYS * HEAD, 2 * THREADS, load,
                        [&](int i, uint32_t pair) {
                            *reinterpret_cast<uint32_t *>(&tile[i / HEAD][i % HEAD]) = pair;
                        });
    }
};
