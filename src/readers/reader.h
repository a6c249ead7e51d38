/* A matrix, however it is stored or made, as planes in one of the formats of base/format.h. */
#pragma once

#include "base/pool.h"
#include "graph/program.h"

typedef struct {
    char *data;
    size_t stride; /* in bytes: a multiple of 64, all of which may be written */
} output_plane;

/* Each plane starts at the first row and column that are read. Indexed blocks are all read. */
typedef struct {
    output_plane elements, scales, zeros, row_scales;
} reader_output;

static inline char *output_row(output_plane to, int row) {
    return to.data + (size_t)row * to.stride;
}

enum { MAX_READ_ROWS = 64 };

typedef void page_action(const void *data, size_t bytes);

/* Each kind of reader starts with this. */
typedef struct reader reader;
struct reader {
    weight_format format;
    int columns;
    /* The elements, if a file has them as the format does. Then `read` must not write them. */
    plane in_place;
    bool transposes; /* its rows are stored across the pages of a file, and not along them */

    /* Fills the planes that the format has, on any thread. It gets at most MAX_READ_ROWS rows.
     * Unless the format is plain, the first column is a multiple of 8, and the columns cut no block
     * that is neither indexed nor a whole row. */
    bool (*read)(const reader *self, infer_range rows, infer_range columns, const reader_output *to,
                 infer_error *error);
    /* Only for indexed blocks. */
    int (*block_of)(const reader *self, int column);
    /* May be NULL. Gives `visit` the mapped bytes that a slice is read from. */
    void (*visit_pages)(const reader *self, infer_range rows, infer_range columns,
                        page_action *visit);
};

/* For a format that is not plain. */
static inline int reader_block_of(const reader *self, int column) {
    return self->format.indexed_blocks ? self->block_of(self, column) : column / self->format.block;
}

/* Memory that one read after another can use. It starts zeroed, and its owner frees `data`. */
typedef struct {
    char *data;
    size_t bytes;
} slice_buffer;

typedef struct {
    infer_range rows, columns; /* any that are not empty */
    /* The reader's own if that is plain, or plain F32; or else format_of_slice of the reader's
     * format, or of one that covers it. */
    weight_format format;
} slice_request;

/* Whether reader_slice would only point at the file. */
bool slice_is_in_place(const reader *self, weight_format format);

/* Gives a view whose first row and column are 0, and which lasts until the buffer's next use.
 * `workers` may be NULL. */
bool reader_slice(const reader *self, slice_request wanted, pool *workers, slice_buffer *memory,
                  weight_view *view, infer_error *error);
