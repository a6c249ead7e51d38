/* The vector kernels' table. This file is compiled once for each instruction set. */
#include "cpu/vector/attention.h"
#include "cpu/vector/delta.h"
#include "cpu/vector/matmul.h"
#include "cpu/vector/mla.h"
#include "cpu/vector/rows.h"
#include "cpu/vector/scan.h"

const kernel_set SET_TABLE = {
    .add = add,
    .pointwise = pointwise,
    .scale = scale_by,
    .add_scaled = add_scaled,
    .norm = norm,
    .rotate = rotate,
    .float_matmul = &FLOAT_MATMUL,
    .prefetch_matrix = prefetch_matrix,
    .attend = attend,
    .softmax_weights = softmax_weights,
    .rectified_dot = rectified_dot,
    .convolve = convolve,
    .scan = scan,
    .delta = delta,
};
