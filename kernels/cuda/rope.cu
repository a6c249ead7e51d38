/* The head norms, RoPE and the cache write for prompts and drafts: one block for each row. */
#include "rope.cuh"

namespace {

constexpr int MOST_WARPS = 8;

/* What gpu_decode leaves of the rows that decode. */
enum class decode_leaves { NOTHING, THE_CACHE, EVERYTHING };

template <int MOST_HEAD>
__global__ void __launch_bounds__(MOST_WARPS *WARP_SIZE, 1)
    rope_and_cache(attention_args args, batch step, int q_heads, int kv_heads, decode_leaves left,
                   bool pdl) {
    int row = this_row();
    if (!batch_decodes(&step, step.row_sequences[row]))
        left = decode_leaves::EVERYTHING;
    int position = step.positions[row];
    if (position < 0 || left == decode_leaves::NOTHING)
        return;
    int page = pages_of_row(step, args.cache.layout, row)[position / PAGE_TOKENS];
    size_t size = args.head_size;
    qk_norm_rope<MOST_HEAD> rope(args, position);
    await_prior_kernel(pdl);
    for (int head = this_warp(); left == decode_leaves::EVERYTHING && head < q_heads;
         head += block_warps()) {
        float *q = row_of(args.q, row) + head * size;
        rope.apply(args, head_role::QUERY, q, q);
    }
    for (int head = this_warp(); head < kv_heads; head += block_warps()) {
        size_t slot = cache_index(args.cache.layout, page, head, args.head_size) +
                      position % PAGE_TOKENS * size;
        rope.apply(args, head_role::KEY, row_of(args.k, row) + head * size,
                   static_cast<bf16 *>(args.cache.keys) + slot);
        rope.apply(args, head_role::VALUE, row_of(args.v, row) + head * size,
                   static_cast<bf16 *>(args.cache.values) + slot);
    }
}

} // namespace

cudaError_t gpu_preload_rope() {
    return preload(rope_and_cache<NARROW_HEAD>, rope_and_cache<WIDEST_HEAD>);
}

cudaError_t gpu_rope_and_cache(const attention_args *args, const tiled_batch *step,
                               const gpu_queue *queue) {
    int q_heads = args->q.width / args->head_size;
    int kv_heads = args->k.width / args->head_size;
    auto *kernel =
        args->head_size <= NARROW_HEAD ? rope_and_cache<NARROW_HEAD> : rope_and_cache<WIDEST_HEAD>;
    decode_leaves left = step->decode_tiles == 0 ? decode_leaves::EVERYTHING
                         : step->has_drafts      ? decode_leaves::THE_CACHE
                                                 : decode_leaves::NOTHING;
    return launch_early(kernel, step->batch.rows, MIN(q_heads, MOST_WARPS) * WARP_SIZE, 0, *queue,
                        *args, step->batch, q_heads, kv_heads, left);
}
