/* The formats in which the CPU holds matrices. */
#pragma once

#include "cpu/layout.h"
#include "random_weight.h"

/* Columns moved at a time, so that the part of the panel being written stays in the L1 cache. */
enum { STRIP_COLUMNS = 256 };

/* The reference kernels can multiply any format, through `widen`. `rows` lie in one panel. */
typedef struct {
    dtype element;
    bool scaled;
    size_t (*bytes)(const matrix *shape);
    /* Packs a block; earlier rows must be packed first. `from` starts at the block, and has the
     * matrix's format, or any plain one if that is F32. `columns` start at a multiple of
     * STRIP_COLUMNS. Packing the last row or column also zeroes the padding after it. */
    void (*pack)(const matrix *to, infer_range rows, infer_range columns, const weight_view *from);
    /* Gives a block as floats, column by column. */
    void (*widen)(float *out, const matrix *from, infer_range rows, infer_range columns);
} cpu_format;

/* Indexed by a matrix's `layout`. */
extern const cpu_format CPU_FORMATS[];

/* Chooses the first of CPU_FORMATS that takes `stored`, or else F32, which holds any exactly. */
matrix cpu_matrix(int rows, int columns, weight_format stored);

/* As `pack` does, for whole rows of a plain matrix. */
void pack_random_rows(const matrix *to, infer_range rows, random_block from);
