/* Fills each page and saved state that an engine takes with NaN, before the step that it is for. So
 * a sequence that reads one which it gave back, or which was never written, fails. The linker wraps
 * cache_pool_take and runtime_start for it. */
#pragma once

#include "engine/engine.h"

/* The engine must be idle for both. The second returns how many were poisoned. */
void poison_start(const infer_engine *engine);
int poison_stop(void);
