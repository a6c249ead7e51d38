/* Quantized weights on every path, against view_value. */
#pragma once

#include "backend/backend.h"

/* Runs a cmocka group, and returns the number of failures. */
int quantized_suite_run(const backend *cuda);
