/* Matmuls on tensor cores: BF16 inputs, and float32 sums. */
#pragma once

#include "fusion.h"
#include "rank.h"

/* `memory` has matmul_input_bytes. */
void place_matmul_inputs(gpu_rank *self, char *memory);

/* Makes cuBLAS set itself up now, and not in the first step. */
bool warm_up_cublas(gpu_rank *self, infer_error *error);

/* For any number of rows, on cuBLAS or one of our tiled kernels. `rounded` is the input, or NULL if
 * it is still in args->in. */
bool run_large_matmul(gpu_rank *self, const linear_args *args, const void *rounded, dtype out_type,
                      int rows, infer_error *error);

/* On our own kernel, for at most SMALL_MATMUL_ROWS rows. `held` is the input, if it has values, and
 * becomes the next call's. */
bool run_small_matmul(gpu_rank *self, const linear_args *args, const matmul_chain *chain,
                      matmul_input *held, int rows, infer_error *error);
