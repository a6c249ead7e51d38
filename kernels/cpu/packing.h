/* Moves values into and out of the layouts of layout.h. */
#pragma once

#include "cpu/kernel_set.h"

/* Plain panels, as a row of CPU_FORMATS. */
size_t panels_bytes(const matrix *shape);
void panels_pack(const matrix *to, infer_range rows, infer_range columns, const weight_view *from);
void panels_widen(float *out, const matrix *from, infer_range rows, infer_range columns);

/* Writes one row of a matmul's input, which has `rows` in all. */
void pack_input_row(float *chunks, int rows, int row, const float *from, int columns);
/* The same, as a matmul_kernels' `pack_input`. */
void pack_float_input(const matmul *work, int row, const float *from);

void pack_key_and_value(const kv_view *to, int position, const float *key, const float *value);
