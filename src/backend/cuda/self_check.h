/* The start-up test of a GPU's kernels, on tiny cases of the kinds of op that the model has.
 *
 * The plain kernels must agree with the CPU, or the rank does not attach. The fast paths must then
 * agree with the plain kernels. One that does not joins the group's `differing`. */
#pragma once

#include "rank.h"

/* Only the first rank on each GPU does anything, and it waits for no other. `api` is this back
 * end's own table. Once all ranks have attached, each must drop those paths. */
bool run_self_check(gpu_rank *self, const backend *api, infer_error *error);

void cuda_log_checks(const device_group *handle, const infer_callbacks *callbacks);
