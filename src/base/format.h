/* What a matrix of weights is made of, whichever checkpoint it is from and whichever device holds
 * it. Kernels include this too. */
#pragma once

#include <stdbool.h>

#include "base/dtype.h"

/* A weight is (its element - its block's zero) x its block's scale. The last blocks may be short.
 * In a plain format the element is the weight, and the other fields are 0. */
typedef struct {
    dtype element;
    int block_rows, block_columns;
    dtype scale;
    bool zeros; /* of the element's type */
} weight_format;

static inline weight_format plain_format(dtype element) {
    weight_format plain;
    memset(&plain, 0, sizeof plain);
    plain.element = element;
    return plain;
}

ON_ANY_DEVICE static inline bool format_is_plain(weight_format format) {
    return format.block_rows == 0;
}

static inline bool formats_equal(weight_format a, weight_format b) {
    return a.element == b.element && a.block_rows == b.block_rows &&
           a.block_columns == b.block_columns && a.scale == b.scale && a.zeros == b.zeros;
}

/* Without any padding that a device adds. */
static inline size_t format_bytes(weight_format format, size_t rows, size_t columns) {
    size_t bytes = rows * dtype_bytes(format.element, columns);
    if (format_is_plain(format))
        return bytes;
    size_t down = (rows + format.block_rows - 1) / format.block_rows;
    size_t across = (columns + format.block_columns - 1) / format.block_columns;
    size_t zeros = format.zeros ? dtype_bytes(format.element, across) : 0;
    return bytes + down * (dtype_bytes(format.scale, across) + zeros);
}

/* Rows of numbers, at any alignment. */
typedef struct {
    const char *data;
    size_t stride; /* in bytes */
} plane;

/* A matrix's planes, seen from one of its rows and columns on. That may be inside a block. */
typedef struct {
    weight_format format;
    plane elements, scales, zeros;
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
    row /= format->block_rows;
    column /= format->block_columns;
    if (format->zeros)
        value -= dtype_load(format->element, plane_row(view->zeros, row), column);
    return value * dtype_load(format->scale, plane_row(view->scales, row), column);
}
