/* What the driver says of the GPUs' speed and links, for estimates. */
#pragma once

#include "backend/backend.h"

int cuda_survey(const int *gpus, int gpu_count, gpu_survey *found, infer_error *error);
