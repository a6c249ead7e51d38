/* Times this CPU's kernels and collectives on made-up data, through its back end. */
#pragma once

#include "backend/backend.h"
#include "search/hardware.h"

/* Fills in the rates, the link and the times of a CPU that has its cores and memory. Of the
 * options, only those that choose the kernels count. */
bool cpu_time(device_spec *cpu, group_options options, infer_error *error);
