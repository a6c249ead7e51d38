/* The formats in which a GPU holds matrices, and their upload. */
#pragma once

#include "backend/backend.h"

/* The first rows of the table. Tensor cores take the first, and exact linear ops the second. Any
 * other matmul widens its matrix to BF16 each time, through gpu_view. */
enum { LAYOUT_BF16, LAYOUT_F32 };

/* The matrix where it lies, in the device's memory. */
weight_view gpu_view(const matrix *held);

matrix cuda_choose_format(int rows, int columns, weight_format stored, matrix_use use);
size_t cuda_matrix_bytes(const matrix *shape);
bool cuda_load_rows(device *handle, const matrix *to, infer_range rows, const weight_view *from,
                    infer_error *error);
bool cuda_randomize_rows(device *handle, const matrix *to, infer_range rows, random_block from,
                         infer_error *error);
