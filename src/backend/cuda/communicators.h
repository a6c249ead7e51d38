/* Makes NCCL's communicators, within this machine or across several. */
#pragma once

#include "rank.h"

/* So many ranks, of all stages, at equal steps. */
typedef struct {
    int first, step, count;
} rank_series;

/* One thread of each machine calls it, and all make their communicators in one order. It fills the
 * entries of `made` for this machine's members, if any, and may leave another GPU current. */
bool make_communicator(gpu_rank *self, rank_series members, ncclComm_t *made, infer_error *error);
