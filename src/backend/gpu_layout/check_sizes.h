/* The shapes of the self-check's cases, which cuda/check_cases.c builds. */
#pragma once

#include "base/numbers.h"
#include "cuda/kernels.h"

enum { WIDTH = 64, NARROW = 16, FEW_ROWS = 2, PROMPT_ROWS = SMALL_MATMUL_ROWS + 2 };
enum { MATMUL_BLOCKS = 4, MATMUL_COLUMNS = 72 /* ragged, and enough for two warps */ };
enum { QUERY_HEADS = 2 };
enum { MLA_ROWS = 2 * PAGE_TOKENS + 2 /* two tiles of keys */, MOST_MLA_WIDTH = 576 };
enum { INDEX_HEADS = 3, INDEX_SIZE = 24, CHOSEN = 20 };
enum { EXPERTS = 3, TOP_K = 2, EXPERT_WIDTH = 16, BATCH_ROWS = 5 };
enum { QUANTIZED_COLUMNS = 300 /* ragged, and three blocks of 128 */ };
enum { SCAN_ROWS = 3 * QUERY_TILE_ROWS + 2 /* four chunks */ };
enum { SCAN_CHANNELS = 8, STATE_SIZE = 20 /* two warps */, TAPS = 4 };
enum { DELTA_PROMPT = 98 /* four chunks */, DELTA_HEADS = 2, KEY_SIZE = 18, VALUE_SIZE = 10 };
enum {
    VOCABULARY = 4200 /* more than one block takes */,
    OUTPUTS = 2,
    SAMPLED_TOP_K = 8,
    LIKELIEST = 2
};

/* A wider model's would not fit. */
static inline int mla_width(const step_limits *model) {
    return MIN(MAX(model->mla.width, 2 * NARROW), MOST_MLA_WIDTH);
}

static inline bool has_mla(const step_limits *model) {
    return model->mla.heads > 0;
}

static inline bool has_sparse_attention(const step_limits *model) {
    return has_mla(model) && model->mla.index_heads > 0;
}

static inline bool has_experts(const step_limits *model) {
    return model->experts > 0;
}

static inline bool has_scan(const step_limits *model) {
    return model->scan_width > 0;
}

static inline bool has_delta(const step_limits *model) {
    return model->delta.value_heads > 0;
}
