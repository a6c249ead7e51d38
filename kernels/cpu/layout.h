/* How the CPU lays out weights, inputs of matmuls and the KV cache, for every kernel set.
 *
 * A panel holds PANEL_ROWS rows of a matrix, column by column, so that a vector's lanes are rows.
 * Each output of a matmul is then one chain of FMAs along the columns, whatever its neighbours
 * are: that is why its bits depend on no slicing, tiling or thread count.
 *
 * Columns are padded with zeros to an even count. In BF16, two columns of a row share a 32-bit
 * lane, from which a shift or a mask makes either one a float. Keys are held like that, and
 * BF16 weights go one step further (compact.h). */
#pragma once

#include "base/numbers.h"
#include "operands.h"

enum { PANEL_ROWS = 16, CHUNK_COLUMNS = 16, LINE_BYTES = 64 };

/* The most columns that share a scale when a matmul's input is rounded to 8 bits, and the fewest.
 */
enum { INPUT_COLUMNS = 32, INTEGER_COLUMNS = 16 };

/* Prefetch into the L1 cache, and into L2. The addresses need not be mapped. */
static inline __attribute__((always_inline)) void prefetch_near(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 3); // NOLINT(performance-no-int-to-ptr)
}

static inline __attribute__((always_inline)) void prefetch_far(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

static inline size_t panel_bytes(dtype type, int columns) {
    return ROUND_UP((size_t)columns, 2) * PANEL_ROWS * dtype_size(type);
}

/* Where an element lies in its panel, counted in elements. */
static inline size_t panel_index(dtype type, int row, int column) {
    if (type == DTYPE_BF16)
        return (size_t)(column / 2) * 2 * PANEL_ROWS + (size_t)(2 * row + column % 2);
    return (size_t)column * PANEL_ROWS + (size_t)row;
}

/* The rows of CPU_FORMATS. */
enum {
    LAYOUT_COMPACT,
    LAYOUT_BF16,
    LAYOUT_F16,
    LAYOUT_F32,
    LAYOUT_I4,
    LAYOUT_I8,
    LAYOUT_E4M3,
    LAYOUT_E2M1
};

static inline char *panel_of(const matrix *weight, int panel) {
    return (char *)weight->data +
           (size_t)panel * panel_bytes(weight->format.element, weight->columns);
}

static inline float *row_of(activation values, int row) {
    return values.data + (size_t)row * (size_t)values.stride;
}

/* A float input of a matmul is [chunks of columns][rows][CHUNK_COLUMNS], padded with zeros. Rows
 * that lie a power of two apart, as activations do, would evict each other from the cache. */
static inline size_t chunked_index(int rows, int row, int column) {
    size_t chunk = (size_t)(column / CHUNK_COLUMNS);
    return (chunk * (size_t)rows + (size_t)row) * CHUNK_COLUMNS + (size_t)(column % CHUNK_COLUMNS);
}

/* A page has a block for each KV head. A block of keys is a panel with a row for each token, and
 * a block of values is [PAGE_TOKENS][head size]. */
_Static_assert((int)PAGE_TOKENS == (int)PANEL_ROWS, "a page of keys is a panel");

/* One KV head of one sequence. */
typedef struct {
    kv_cache cache;
    const int32_t *pages;
    int head, head_size;
} kv_view;

/* The byte offset, in keys or values, of the block that holds a position. */
static inline size_t kv_block(const kv_view *view, int position) {
    size_t page = (size_t)view->pages[position / PAGE_TOKENS];
    return page * view->cache.layout.page_bytes +
           (size_t)view->head * panel_bytes(view->cache.type, view->head_size);
}

static inline char *kv_key_panel(const kv_view *view, int position) {
    return (char *)view->cache.keys + kv_block(view, position);
}

static inline char *kv_value_row(const kv_view *view, int position) {
    size_t row_bytes = (size_t)view->head_size * dtype_size(view->cache.type);
    return (char *)view->cache.values + kv_block(view, position) +
           (size_t)(position % PAGE_TOKENS) * row_bytes;
}
