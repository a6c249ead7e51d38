/* Attention on cache pages whose offsets do not fit in 32 bits, in bytes or in elements. */
#pragma once

#include "backend/backend.h"

#define FAR_BYTES ((size_t)8 << 30)

/* Returns the number of failures. */
int far_suite_run(const backend *cuda);
