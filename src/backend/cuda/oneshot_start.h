/* Starts the collectives that go through peer memory. Peer access can be advertised and yet lose or
 * corrupt messages, and CUDA does not promise that waiting kernels run at once. So they are first
 * tested as decode steps use them, in a graph that is replayed. */
#pragma once

#include "rank.h"

/* All ranks call this together, once connected. It does nothing unless the group uses one-shot. If
 * that fails on any rank and may fall back, all go on without it, and their comms say why. */
bool start_oneshot(gpu_rank *self, infer_error *error);
