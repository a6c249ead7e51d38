/* What the sizes of the kernels' scratch memory follow from. It is plain C, as plans are sized on
 * machines without CUDA too: src/backend/gpu_layout has the gpu_*_scratch_bytes functions. */
#pragma once

#include "base/numbers.h"
#include "oneshot.h"

/* ---- Constants that a kernel file checks against its own types ---- */

enum { DECODE_PARTIAL_QUERIES = 16, DECODE_PARTIAL_CHANNELS = 256, DECODE_PARTIAL_EXTRAS = 4 };
enum { DECODE_MOST_SPLITS = 32, DECODE_LEAST_HEAD = 64 };
enum { ASSIGNMENT_TILE_BYTES = 12, LEAST_ASSIGNMENT_TILE = 32 };
enum { SCAN_CHUNK_BYTES = (MAX_STATE_SIZE * 32 + 1) * sizeof(float) };
enum { DELTA_KEY_ROW_BYTES = 512, DELTA_HEAD_ROW_BYTES = 144 };
enum { INDEXER_WARP_ROWS = 32, ONESHOT_RUN_VECTORS = 32 };

/* ---- sample.cu ---- */

enum { MOST_TOP_K_LISTS = 2048 }; /* for all rows together */

/* ---- mla.cu ---- */

enum { MLA_SLICE = 144, MLA_LONG_TILE = 32, MLA_MOST_SPLITS = 64, MLA_PARTIAL_EXTRAS = 4 };
/* A block loads about as much as this many of decode.cu's, so fewer fill the GPU. */
enum { MLA_BLOCK_WORTH = 4 };

static inline int mla_padded_width(int width) {
    return ROUND_UP(width, MLA_SLICE);
}

/* It has the parts of a query that the key matrices multiply, then the queries, then partials. */
typedef struct {
    size_t queries, partials; /* offsets, in bytes */
} mla_scratch;

static inline mla_scratch mla_scratch_for(size_t queries, int plain, int width) {
    enum { ALIGNMENT = 256 };
    mla_scratch at;
    at.queries = ROUND_UP(queries * padded_columns(plain) * sizeof(uint16_t), ALIGNMENT);
    at.partials =
        at.queries + ROUND_UP(queries * mla_padded_width(width) * sizeof(uint16_t), ALIGNMENT);
    return at;
}

/* ---- delta.cu ---- */

enum { DELTA_MOST_THREADS = 512, DELTA_THREAD_CELLS = 32 };

ON_ANY_DEVICE static inline int delta_channel_lanes(int key_size) {
    return (key_size <= MAX_STATE_SIZE / 2 ? MAX_STATE_SIZE / 2 : MAX_STATE_SIZE) /
           DELTA_THREAD_CELLS;
}

ON_ANY_DEVICE static inline bool delta_fits_registers(int key_size, int value_size) {
    return value_size * delta_channel_lanes(key_size) <= DELTA_MOST_THREADS;
}

/* ---- indexer.cu ---- */

/* The room for a band's scores, unless one row's need more. */
#define INDEXER_BAND_BYTES (128 * MEBIBYTE)

static inline size_t indexer_orders_stride(int page_stride) {
    return ROUND_UP((size_t)page_stride * PAGE_TOKENS, INDEXER_WARP_ROWS);
}

static inline size_t indexer_query_bytes(int rows, int heads, int size) {
    return (size_t)rows * heads * cache_row_elements(size) * sizeof(uint16_t);
}

/* ---- oneshot.cu ---- */

/* A sum's runs of vectors are dealt in turn into shares: one for each rank, so that all links are
 * busy at once, or in one shot a single share that every rank sums. A half of an inbox holds each
 * rank's part of the share, and then the sums of the whole message. */
typedef struct {
    int vectors, shares, share_vectors, sums_place;
} sum_layout;

static inline sum_layout lay_out_sum(int world, int count, bool two_shot) {
    sum_layout made;
    made.vectors = DIVIDE_UP(count, ONESHOT_VECTOR);
    made.shares = two_shot ? world : 1;
    made.share_vectors =
        DIVIDE_UP(made.vectors, made.shares * ONESHOT_RUN_VECTORS) * ONESHOT_RUN_VECTORS;
    made.sums_place = world * made.share_vectors;
    return made;
}
