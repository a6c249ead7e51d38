/* Messages between stages. Each rank has a link to the rank in its place of the next stage: through
 * NCCL when each rank has a GPU, or else by copies. They are in no graph. */
#pragma once

#include "rank.h"

/* The stages connect one after the other, as connecting may wait for GPUs that are not their own. A
 * stage's ranks call these together, before and after the rest of that. They test each link. */
bool link_to_previous_stage(gpu_rank *self, infer_error *error);
bool link_to_next_stage(gpu_rank *self, infer_error *error);

bool cuda_send(comm *handle, const stage_message *message, int rows, infer_error *error);
bool cuda_receive(comm *handle, const stage_message *message, int rows, infer_error *error);
