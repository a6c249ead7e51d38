/* A batch from another process is checked before any rank reads it. */
#pragma once

#include "backend/batch.h"
#include "runtime/spec.h"

static inline bool within(int64_t number, int64_t least, int64_t most) {
    return number >= least && number <= most;
}

/* Whether `bytes` hold a whole batch, whose every index is within the memory of the spec's ranks.
 * The last step had `earlier_outputs`, which its tokens may refer to. */
bool batch_is_valid(const flat_batch *step, size_t bytes, const runtime_spec *spec,
                    int earlier_outputs);
