/* Fills each page and saved state that an engine takes with NaN, before the step that it is for. So
 * a sequence that reads one which it gave back, or which was never written, fails. The linker wraps
 * cache_pool_take and runtime_start for it. */
#pragma once

#include "engine/engine.h"

/* Call it while no engine has work. NULL watches none. */
void poison_watch(const infer_engine *engine);
