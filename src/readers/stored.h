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

/* In every grid, rows and columns run as the matrix's do. */
typedef struct {
    reader base;
    const tensor_ref *where; /* which of the stored rows are the reader's; NULL for all */
    grid elements, scales, zeros, row_scales;
    grid index; /* [columns][1] */
    packing element_packing, zero_packing;
    dtype scale_type;               /* the format's, or else that is F32 */
    int scale_rows, row_scale_rows; /* that share one */
    bool row_scales_divide;
} stored_matrix;

/* Makes it a reader, once its format, its columns and all else are set. */
void stored_matrix_finish(stored_matrix *self);

static inline int stored_row(const tensor_ref *where, int row) {
    if (where && where->run_rows)
        row = row / where->run_rows * where->run_step + row % where->run_rows;
    return row + (where ? where->first_row : 0);
}

/* The transpose of a quantized matrix, whose blocks then run down the columns. It gives F32. */
typedef struct {
    reader base;
    const reader *original;
    const tensor_ref *where; /* which of the original's columns are its rows */
} transposed_matrix;

transposed_matrix transpose_of(const reader *original, const tensor_ref *where, int columns);

/* One head's rows of a tensor, or their transpose. If the tensor is quantized, it gives F32. */
typedef struct {
    reader base;
    const reader *whole;
    int first_row;
} head_matrix;

head_matrix head_of(const reader *whole, int first_row, int columns, bool transposed);
