/* The reader of a matrix in a checkpoint. A scheme only says where its numbers are. */
#pragma once

#include "readers/grid.h"

/* How a grid's cells hold integers or floats of the format's width. */
typedef enum {
    PACKING_AS_HELD,  /* as the format has them: along the row, if several share a cell */
    PACKING_UNSIGNED, /* unsigned, with the first in the low bits. Zeros are packed down columns */
    PACKING_LESS_1,   /* zeros like those, with 1 taken from each */
    PACKING_AWQ,      /* unsigned, and down columns in AWQ's order */
} packing;

/* Which of the stored rows are a reader's, as in a tensor_ref. */
typedef struct {
    int first, run_rows, run_step;
} row_map;

static inline int stored_row(const row_map *self, int row) {
    return self->first +
           (self->run_rows ? row / self->run_rows * self->run_step + row % self->run_rows : row);
}

/* From the first of them to the last. */
static inline infer_range stored_rows(const row_map *self, infer_range rows) {
    return (infer_range){stored_row(self, rows.first), stored_row(self, rows.end - 1) + 1};
}

/* In every grid, rows and columns run as the matrix's do. */
typedef struct {
    reader base;
    row_map rows;
    grid elements, scales, zeros, row_scales;
    grid index; /* [columns][1] */
    packing element_packing, zero_packing;
    dtype scale_type;               /* the format's, or else that is F32 */
    int scale_rows, row_scale_rows; /* that share one */
    bool row_scales_divide;
} stored_matrix;

/* Makes it a reader, once its format, its columns and all else are set. */
void stored_matrix_finish(stored_matrix *self);

/* The transpose of a quantized matrix, whose blocks then run down the columns. It gives F32. */
typedef struct {
    reader base;
    const reader *original;
    row_map rows; /* among the original's columns */
} transposed_matrix;

transposed_matrix transpose_of(const reader *original, row_map rows, int columns);
