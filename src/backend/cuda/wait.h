/* Every wait of this back end. None blocks inside a library: each polls, and fails once the group
 * is aborted or the rank's deadline has passed. A wait for the GPU also heeds NCCL's errors. */
#pragma once

#include "rank.h"

#define PEER_ADVICE                                                                                \
    "; peer access between the GPUs may be broken: set NCCL_P2P_DISABLE=1, or turn off ACS and "   \
    "the IOMMU" NVLS_ADVICE

/* Fails with INFER_CANCELLED after an abort. */
bool still_running(const gpu_rank *self, infer_error *error);

bool wait_for_stream(gpu_rank *self, infer_error *error);
bool wait_for_event(gpu_rank *self, cudaEvent_t event, infer_error *error);

/* Waits until the threads of all ranks are here. It does not wait for their GPUs. */
bool meet_ranks(gpu_rank *self, infer_error *error);

/* For clean-up: waits a few seconds at most, aborted or not. False if work is still running. */
bool drain_stream(gpu_rank *self);
