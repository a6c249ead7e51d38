/* One step on one rank. Its calls and collectives are queued as tasks, which are launched when the
 * host needs a result. */
#pragma once

#include "rank.h"

bool cuda_begin(device *handle, const batch *step, infer_error *error);
bool cuda_run(device *handle, const call *calls, int count, infer_error *error);
bool cuda_finish(device *handle, infer_error *error);
bool cuda_copy_state(device *handle, const state_array *arrays, int count, state_copy copy,
                     infer_error *error);
bool cuda_post(device *handle, const int32_t *results, int count, infer_error *error);
bool cuda_collect(device *handle, int32_t *results, int count, infer_error *error);

bool cuda_all_reduce(comm *handle, float *values, size_t count, bool may_be_bf16,
                     infer_error *error);
bool cuda_all_gather(comm *handle, const gather_args *args, int rows, infer_error *error);

bool cuda_write(device *handle, void *to, const void *from, size_t bytes, infer_error *error);
bool cuda_read(device *handle, void *to, const void *from, size_t bytes, infer_error *error);

/* Launches what has been queued of the step. */
bool flush_tasks(gpu_rank *self, infer_error *error);
