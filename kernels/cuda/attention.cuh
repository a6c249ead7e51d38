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

/* Calls `visit` with the head size as a constant of its argument's type. */
template <class Visit> cudaError_t with_head_size(int head_size, Visit visit) {
    switch (head_size) {
    case 64:
        return visit(std::integral_constant<int, 64>());
    case 96:
        return visit(std::integral_constant<int, 96>());
    case 128:
        return visit(std::integral_constant<int, 128>());
    default:
        return cudaErrorInvalidValue;
    }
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
    return {work.args.window ? MAX(position - work.args.window + 1, 0) : 0, position};
}

/* One KV head of one sequence. Slots outside `written` may hold NaN, which a zero weight would not
 * hide, so they load as zeros. */
struct key_source {
    const int32_t *pages;
    int kv_head;
    span written;

    /* THREADS threads, the block or a warp, load a tile of `cache`: the keys or the values. The
     * caller commits. */
    template <int THREADS, int HEAD, int KEYS>
    __device__ __forceinline__ void start_loading(const attention_work &work, const void *cache,
                                                  int first_position, head_row<HEAD> *tile) const {
        constexpr int PAGE_ELEMENTS = PAGE_TOKENS * HEAD;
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
                int key = i * PAGE_TOKENS + element / HEAD;
                cp_async16(&tile[key][element % HEAD], page + element,
                           written.holds(first_position + key));
            }
        }
    }
};
