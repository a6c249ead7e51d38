/* The formats in which a GPU holds matrices, and their upload. */
#pragma once

#include "backend/backend.h"

/* The rows of the table. Exact linear ops take F32, and every quantized format is packed. */
enum { LAYOUT_BF16, LAYOUT_F32, LAYOUT_PACKED };

/* A plain matrix where it lies, in the device's memory. */
weight_view gpu_view(const matrix *held);

matrix cuda_choose_format(int rows, int columns, weight_format stored, matrix_use use);
size_t cuda_matrix_bytes(const matrix *shape);
bool cuda_load_rows(device *handle, const matrix *to, infer_range rows, const weight_view *from,
                    infer_error *error);
bool cuda_randomize_rows(device *handle, const matrix *to, infer_range rows, random_block from,
                         infer_error *error);
