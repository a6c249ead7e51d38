/* The cost model: how long a plan takes over a workload, on some hardware. */
#pragma once

#include "engine/api.h"
#include "search/hardware.h"

/* Checks the workload, which may be NULL, and fills in its defaults. */
bool workload_settle(infer_workload *settled, const infer_workload *given, const infer_model *model,
                     const infer_engine_options *options, infer_error *error);

static inline int workload_context(const infer_workload *work) {
    return work->depth + work->prompt_tokens + work->new_tokens;
}

/* The workload is settled, and `places` has an entry for each rank. */
infer_estimate estimate_plan(const infer_plan *plan, const hardware_spec *hardware,
                             const rank_place *places, const infer_engine_options *options,
                             const infer_workload *work);
