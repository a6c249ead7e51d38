/* All-reduce and all-gather between GPU ranks. Three transports move the bytes: NCCL, when each
 * rank has a GPU; copies, when ranks share GPUs; and, if it is chosen, one-shot for messages that
 * fit. */
#pragma once

#include "rank.h"

/* The device memory that oneshot_attach takes. Both do nothing unless the group uses one-shot.
 * A GPU that cannot reach the others' memory is refused. */
size_t oneshot_bytes(const gpu_group *group, const step_limits *limits);
bool oneshot_attach(gpu_rank *self, infer_error *error);

/* Makes later one-shot kernels follow the rank's deadline as it is now. */
void oneshot_set_timeout(gpu_rank *self);

static inline bool oneshot_fits(const gpu_rank *self, size_t floats) {
    return floats > 0 && floats <= (size_t)self->oneshot.capacity;
}

bool gather_is_oneshot(const gpu_rank *self, const gather_args *args, int rows);

/* All ranks call the rest together. Each queues its work on the rank's stream. */

bool connect_ranks(gpu_rank *self, infer_error *error);

bool launch_all_reduce(gpu_rank *self, float *values, size_t count, infer_error *error);
bool launch_all_gather(gpu_rank *self, const gather_args *args, int rows, infer_error *error);

/* For a message that fits. The same kernel can go on to add a residual, and to norm the result. */
bool oneshot_all_reduce(gpu_rank *self, const oneshot_sum *sum, infer_error *error);
/* Gives each rank, in whole[world][count], the first `count` of every rank's `parts`. */
bool nccl_all_gather(gpu_rank *self, int count, infer_error *error);
