/* What a matrix of weights is made of, whichever checkpoint it is from and whichever device holds
 * it. Kernels include this too. */
#pragma once

#include <stdbool.h>

#include "base/dtype.h"

/* A weight is (its element - its block's zero) x its block's scale x its row's scale. A block is
 * some columns of one row, and a row's last block may be short.
 *
 *     Element      Scale                  May have
 *     I4, I8       F32, BF16, F16         zeros, indexed blocks
 *     E4M3         F32
 *     E2M1         E4M3 (NVFP4), E8M0     row scales, with E4M3
 *
 * In a plain format the element is the weight, and the other fields are 0. */
typedef struct {
    dtype element;
    int block; /* columns; any number, and WHOLE_ROW for one scale a row */
    dtype scale;
    bool zeros;      /* I8 */
    bool row_scales; /* F32 */
    /* If above 0, a row has this many blocks, and an index gives each column's block. */
    int indexed_blocks;
} weight_format;

enum { WHOLE_ROW = 1 << 24 };

static inline weight_format plain_format(dtype element) {
    weight_format plain;
    memset(&plain, 0, sizeof plain);
    plain.element = element;
    return plain;
}

ON_ANY_DEVICE static inline bool format_is_plain(weight_format format) {
    return format.block == 0;
}

static inline bool formats_equal(weight_format a, weight_format b) {
    return a.element == b.element && a.block == b.block && a.scale == b.scale &&
           a.zeros == b.zeros && a.row_scales == b.row_scales &&
           a.indexed_blocks == b.indexed_blocks;
}

/* In one row of a format that is not plain. */
ON_ANY_DEVICE static inline int format_blocks(weight_format format, int columns) {
    return format.indexed_blocks ? format.indexed_blocks
                                 : (columns + format.block - 1) / format.block;
}

/* Without any padding that a device adds. */
static inline size_t format_bytes(weight_format format, size_t rows, size_t columns) {
    size_t row = dtype_bytes(format.element, columns);
    if (format_is_plain(format))
        return rows * row;
    row += (size_t)format_blocks(format, (int)columns) * (dtype_size(format.scale) + format.zeros);
    row += format.row_scales ? sizeof(float) : 0;
    return rows * row + (format.indexed_blocks ? columns * sizeof(uint16_t) : 0);
}

/* Rows of numbers, at any alignment. */
typedef struct {
    const char *data;
    size_t stride; /* in bytes */
} plane;

/* A matrix's planes, seen from one of its rows and columns on. That may be inside a block. */
typedef struct {
    weight_format format;
    plane elements, scales, zeros, row_scales;
    const uint16_t *index; /* [columns], the same for all rows */
    int first_row, first_column;
} weight_view;

ON_ANY_DEVICE static inline const char *plane_row(plane from, int row) {
    return from.data + (size_t)row * from.stride;
}

static inline weight_view view_from(weight_view view, int row, int column) {
    view.first_row += row;
    view.first_column += column;
    return view;
}

/* The byte that holds the first element of one of the view's rows. */
static inline const char *view_row(const weight_view *view, int row) {
    size_t bits = (size_t)view->first_column * dtype_traits_of(view->format.element).bits;
    return plane_row(view->elements, view->first_row + row) + bits / 8;
}

/* This defines every format: any kernel must agree with it. */
ON_ANY_DEVICE static inline float view_value(const weight_view *view, int row, int column) {
    const weight_format *format = &view->format;
    row += view->first_row;
    column += view->first_column;
    float value = dtype_load(format->element, plane_row(view->elements, row), column);
    if (format_is_plain(*format))
        return value;
    int block = format->indexed_blocks ? view->index[column] : column / format->block;
    if (format->zeros)
        value -= dtype_load(DTYPE_I8, plane_row(view->zeros, row), block);
    value *= dtype_load(format->scale, plane_row(view->scales, row), block);
    if (format->row_scales)
        value *= dtype_load(DTYPE_F32, plane_row(view->row_scales, row), 0);
    return value;
}
