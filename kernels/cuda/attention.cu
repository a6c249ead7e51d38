/* Attention for prompts, which have enough queries to fill the GPU. Each warp takes 16 of them, and
 * the block's warps share each tile of keys. */
#include "attention.cuh"

namespace {

constexpr int TILE_KEYS = 64;
constexpr int RESIDENT_WARPS = 8; /* aiming for more, the compiler spills registers */

template <int HEAD> using prompt_warp = flash_warp<HEAD, TILE_KEYS>;

template <int HEAD>
__device__ __forceinline__ void write_results(const attention_work &work, const query_group &group,
                                              int first_query, const prompt_warp<HEAD> &warp) {
#pragma unroll
    for (int side = 0; side < 2; side++) {
        float factor = 1.0F / warp_sum<QUERY_LANES>(warp.totals[side]);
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

template <int HEAD, int WARPS>
__global__ void __launch_bounds__(WARPS *WARP_SIZE, RESIDENT_WARPS / WARPS)
    attend(attention_work work) {
    using tile = kv_tile<HEAD, TILE_KEYS>;
    DYN_SHARED(tile, buffers);
    /* Late rows see the most keys, so they start first. */
    int block = static_cast<int>(gridDim.x - 1 - blockIdx.x);
    query_group group(work, block, work.tiles[query_group::tile_of(work, block)],
                      WARPS * WARP_QUERIES);
    if (group.first > group.last)
        return;
    span earliest = visible_from(work, group.row(group.first));
    span latest = visible_from(work, group.row(group.last));
    key_source source = {
        pages_of_row(work.step, group.first_row), group.kv_head, {earliest.first, latest.last}};
    int position = earliest.first / PAGE_TOKENS * PAGE_TOKENS;
    source.start_loading<WARPS * WARP_SIZE>(work, position, buffers[0]);
    cp_async_commit();

    prompt_warp<HEAD> warp;
    int first_query = group.first + this_warp() * WARP_QUERIES;
#pragma unroll
    for (int side = 0; side < 2; side++) {
        int query = MIN(first_query + query_of_lane(side), group.last); /* spare lanes repeat it */
        size_t head = group.head(query);
        int row = group.row(query);
        warp.set_query(side, row_of(work.args.q, row) + head * HEAD, visible_from(work, row));
    }

    for (int i = 0; position <= latest.last; i++, position += TILE_KEYS) {
        cp_async_wait<0>();
        __syncthreads(); /* this tile has arrived, and every warp has left the one before */
        if (position + TILE_KEYS <= latest.last)
            source.start_loading<WARPS * WARP_SIZE>(work, position + TILE_KEYS,
                                                    buffers[(i + 1) % BUFFERS]);
        cp_async_commit();
        bool masked = position < latest.first || position + TILE_KEYS - 1 > earliest.last;
        if (first_query <= group.last)
            warp.attend_to_tile(buffers[i % BUFFERS], position, masked, work.scale);
    }
    write_results(work, group, first_query, warp);
}

template <int HEAD> constexpr size_t SHARED_BYTES = BUFFERS * sizeof(kv_tile<HEAD, TILE_KEYS>);

template <int HEAD, int WARPS>
cudaError_t launch_prompts(attention_work work, int tiles, cudaStream_t stream) {
    int queries = MIN(work.step.rows, QUERY_TILE_ROWS) * MIN(work.args.group_size, work.q_heads);
    work.parts = DIVIDE_UP(queries, WARPS * WARP_QUERIES);
    return launch(attend<HEAD, WARPS>, tiles * work.parts * work.kv_heads, WARPS * WARP_SIZE,
                  SHARED_BYTES<HEAD>, stream, work);
}

} // namespace

bool gpu_attention_supports(int head_size) {
    return with_head_size(head_size, [](auto) { return cudaSuccess; }) == cudaSuccess;
}

cudaError_t gpu_preload_attention(int head_size) {
    return with_head_size(head_size, [](auto head) {
        constexpr int HEAD = decltype(head)::value;
        return preload_with_shared(SHARED_BYTES<HEAD>, attend<HEAD, 4>, attend<HEAD, 8>);
    });
}

cudaError_t gpu_attend_prompts(const attention_args *args, const tiled_batch *step, void *rounded,
                               const gpu_queue *queue) {
    attention_work work = describe_work(*args, *step, rounded);
    work.tiles += step->decode_tiles;
    return with_head_size(args->head_size, [&](auto head) {
        constexpr int HEAD = decltype(head)::value;
        auto *start =
            queue->sizes->prompt_warps == 8 ? launch_prompts<HEAD, 8> : launch_prompts<HEAD, 4>;
        return start(work, step->prefill_tiles, queue->stream);
    });
}
