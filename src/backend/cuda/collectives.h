/* All-reduce and all-gather between GPU ranks. Where one-shot has started, it moves a decode step's
 * messages, in kernels that a graph can hold. For the rest the host drives NCCL, when each rank has
 * a GPU, or else copies. All ranks choose alike. */
#pragma once

#include "rank.h"

static inline bool gathers_are_oneshot(const gpu_rank *self) {
    return self->oneshot_most.two_shot > 0 && !is_prompt_step(self);
}

/* In one shot or in two. */
static inline bool sum_is_oneshot(const gpu_rank *self, size_t floats) {
    return floats > 0 && floats <= (size_t)self->oneshot_most.two_shot && !is_prompt_step(self);
}

/* The queue for one-shot's kernels. */
gpu_queue oneshot_queue(const gpu_rank *self);

/* All ranks call the rest together. Each queues its work on the rank's stream. */

/* For NCCL or copies. */
bool connect_ranks(gpu_rank *self, infer_error *error);

/* By NCCL or copies, of float32 or BF16 values. */
bool host_all_reduce(gpu_rank *self, void *values, size_t count, dtype type, infer_error *error);
/* Only if sum_is_oneshot. It chooses the number of shots. */
bool oneshot_all_reduce(gpu_rank *self, oneshot_sum sum, infer_error *error);

bool launch_all_gather(gpu_rank *self, const gather_args *args, int rows, infer_error *error);
/* Gives each rank, in whole[world][count], the first `count` of every rank's `parts`. */
bool nccl_all_gather(gpu_rank *self, int count, infer_error *error);
