/* The lists of values that `bench` and `plan` take, as one run for each combination. */
#pragma once

#include "cli/settings.h"

enum { MAX_RESULTS = 1000 };

bool sweep_count(const settings *args, size_t *count, infer_error *error);
/* --tp and --pp change fastest, so that the results which a speed-up compares are close in time. */
settings sweep_settings(const settings *args, size_t index);
