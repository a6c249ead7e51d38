/* What the first GPU can do at best, which tools/gpu-check compares the kernels with. */
#pragma once

#include "backend/backend.h"

/* Prints, as JSON, the rates of a large copy and of cuBLAS on BF16 matrices of side by side. */
bool print_peaks(const backend *cuda, int side, infer_error *error);
