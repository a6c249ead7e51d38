/* The layout of weight matrices on a GPU, and their upload. */
#pragma once

#include "backend/backend.h"

dtype cuda_matrix_type(dtype stored);
size_t cuda_matrix_bytes(const matrix *shape);
bool cuda_load_rows(device *handle, const matrix *to, infer_range rows, host_rows from,
                    infer_error *error);
bool cuda_randomize_rows(device *handle, const matrix *to, infer_range rows, random_block from,
                         infer_error *error);
