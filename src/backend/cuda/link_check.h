/* Peer access can be advertised and yet lose or corrupt messages, so the links are tested first. */
#pragma once

#include "rank.h"

/* All ranks call this together, once connected. It checks and times collectives of known values,
 * starts one-shot, and sets the comm's report. */
bool check_links(gpu_rank *self, infer_error *error);
