/* The scratch memory of each kernel. kernels.h and oneshot.h declare these. */
#include "cuda/scratch.h"

size_t gpu_top_k_scratch_bytes(void) {
    return sizeof(float) * MOST_TOP_K_LISTS * TOP_K_LIST;
}

/* Up to EXACT_ROWS rows may have any number of blocks. The narrowest heads then take the most. */
size_t gpu_decode_scratch_bytes(const step_limits *limits) {
    size_t widest = (size_t)MIN(limits->head_size, DECODE_PARTIAL_CHANNELS) + DECODE_PARTIAL_EXTRAS;
    size_t row = (size_t)DIVIDE_UP(limits->query_width, DECODE_LEAST_HEAD) *
                 (DECODE_LEAST_HEAD + DECODE_PARTIAL_EXTRAS);
    return sizeof(float) * MAX(widest * MOST_SPLIT_BLOCKS * DECODE_PARTIAL_QUERIES,
                               row * EXACT_ROWS * DECODE_MOST_SPLITS);
}

size_t gpu_mla_scratch_bytes(const step_limits *limits) {
    const mla_limits *most = &limits->mla;
    size_t queries = (size_t)limits->rows * most->heads;
    size_t full_gpu = (size_t)MOST_SPLIT_BLOCKS / MLA_BLOCK_WORTH * MLA_LONG_TILE;
    size_t row = MIN((size_t)most->heads * MLA_MOST_SPLITS, full_gpu);
    size_t partials = MIN(limits->rows * row, MAX(EXACT_ROWS * row, full_gpu));
    return mla_scratch_for(queries, most->plain, most->width).partials +
           partials * (mla_padded_width(most->width) + MLA_PARTIAL_EXTRAS) * sizeof(float);
}

size_t gpu_indexer_scratch_bytes(const step_limits *limits) {
    if (limits->mla.index_heads == 0)
        return 0;
    size_t row_bytes = indexer_orders_stride(limits->page_stride) * sizeof(uint32_t);
    return indexer_query_bytes(limits->rows, limits->mla.index_heads, limits->mla.index_size) +
           MIN(limits->rows * row_bytes, MAX(INDEXER_BAND_BYTES, row_bytes));
}

/* The results of the first matmul and the inputs, as BF16; the order; and the tiles, of which each
 * expert may have a short one. */
size_t gpu_experts_scratch_bytes(int rows, int top_k, int experts, int columns, int width) {
    size_t assignments = (size_t)rows * top_k;
    size_t values = assignments * padded_columns(width) + (size_t)rows * padded_columns(columns);
    size_t tiles = (size_t)experts + assignments / LEAST_ASSIGNMENT_TILE;
    return values * sizeof(uint16_t) + assignments * sizeof(int) + tiles * ASSIGNMENT_TILE_BYTES;
}

size_t gpu_scan_scratch_bytes(int rows, int width) {
    size_t chunks = (size_t)MOST_SCAN_BLOCKS * SCAN_CHUNK_BYTES;
    return width == 0 ? 0 : chunks + sizeof(float) * rows * width;
}

size_t gpu_delta_rows_scratch_bytes(int sequences, delta_sizes sizes) {
    size_t head_bytes = sizeof(float) * sizes.value_size * delta_padded(sizes.key_size);
    return delta_fits_registers(sizes.key_size, sizes.value_size)
               ? 0
               : head_bytes * sizes.value_heads * sequences;
}

size_t gpu_delta_scratch_bytes(int rows, delta_sizes sizes) {
    size_t head_bytes = DELTA_HEAD_ROW_BYTES + delta_padded(sizes.value_size) * sizeof(float);
    return rows * ((size_t)sizes.key_heads * DELTA_KEY_ROW_BYTES + sizes.value_heads * head_bytes);
}

int gpu_oneshot_sum_floats(int world, int count, bool two_shot) {
    sum_layout layout = lay_out_sum(world, count, two_shot);
    return (layout.sums_place + layout.vectors) * ONESHOT_VECTOR;
}
