/* Uploads matrices, in the layouts that gpu_layout chooses. */
#pragma once

#include "backend/gpu_layout/layout.h"

/* A plain matrix where it lies, in the device's memory. */
weight_view gpu_view(const matrix *held);

bool cuda_load_rows(device *handle, const matrix *to, infer_range rows, const weight_view *from,
                    infer_error *error);
bool cuda_randomize_rows(device *handle, const matrix *to, infer_range rows, random_block from,
                         infer_error *error);
