/* The formats in which the CPU holds matrices. */
#pragma once

#include "cpu/layout.h"
#include "random_weight.h"

/* Columns moved at a time, so that the part of the panel being written stays in the first cache. */
enum { STRIP_COLUMNS = 256 };

/* The reference kernels multiply any row through `widen`. Here, `rows` lie in one panel. */
typedef struct {
    dtype element;
    bool scaled;
    size_t (*bytes)(const matrix *shape);
    /* Fills a block, after the rows before it. `from` starts at its corner, and has the matrix's
     * format, or any plain one if that is F32. `columns` start at a multiple of STRIP_COLUMNS. The
     * matrix's last row and column bring its padding with them. */
    void (*pack)(const matrix *to, infer_range rows, infer_range columns, const weight_view *from);
    /* Gives a block as floats, column by column. */
    void (*widen)(float *out, const matrix *from, infer_range rows, infer_range columns);
} cpu_format;

/* By a matrix's `layout`. */
extern const cpu_format CPU_FORMATS[];

/* In the first row that takes `stored`, or else in F32, which holds any weight exactly. */
matrix cpu_matrix(int rows, int columns, weight_format stored);

/* As `pack` does, for whole rows of a plain matrix. */
void pack_random_rows(const matrix *to, infer_range rows, random_block from);
