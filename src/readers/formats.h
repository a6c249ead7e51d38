/* Which format holds a part of a matrix, or two matrices at once, without changing a weight. */
#pragma once

#include "graph/program.h"

static inline int greatest_common_divisor(int a, int b) {
    return b ? greatest_common_divisor(b, a % b) : a;
}

/* The columns that are best kept on one rank; 0 if any cut is as good. */
static inline int format_cut(weight_format format) {
    return format.indexed_blocks || format.block == WHOLE_ROW ? 0 : format.block;
}

/* Where the columns start inside a block, it has smaller blocks, each with a copy of the scale. */
weight_format format_of_slice(weight_format whole, infer_range columns);

/* The narrowest that holds the weights of both. Indexed blocks stay so: where `a` and `b` are to be
 * one matrix, the caller must see that their indices are equal. */
weight_format format_covering(weight_format a, weight_format b, int columns);
