/* Turns a run of calls into launches. */
#pragma once

#include "rank.h"

/* In the batch that was last uploaded. */
static inline int rows_of(const gpu_rank *self, const call *op) {
    return op->on_outputs ? self->step.batch.outputs : self->step.batch.rows;
}

int cuda_exact_rows(const device *handle);

/* The first of some calls, which the kernel before them has done. */
typedef struct {
    int count;
    bool is_rounded; /* the last one's output is in the first of the rank's matmul_inputs */
} calls_done;

/* Queues the others on the rank's stream, for the batch that was last uploaded. It neither waits
 * nor allocates, so a graph can capture it. */
bool launch_calls(gpu_rank *self, const call *calls, int count, calls_done done,
                  infer_error *error);
