/* Turns a run of calls into launches. */
#pragma once

#include "rank.h"

/* In the batch that was last uploaded. */
static inline int rows_of(const gpu_rank *self, const call *op) {
    return op->on_outputs ? self->step.batch.outputs : self->step.batch.rows;
}

/* Queues them on the rank's stream, for the batch that was last uploaded. It neither waits nor
 * allocates, so a graph can capture it. */
bool launch_calls(gpu_rank *self, const call *calls, int count, infer_error *error);
