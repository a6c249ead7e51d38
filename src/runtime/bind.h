/* Turns a plan into one rank's calls, bound to its memory. */
#pragma once

#include "runtime/lanes.h"
#include "runtime/weights.h"

/* What a call asks of the device, for the profile. */
typedef struct {
    op_cost cost;
    double matrix_bytes;
    op_state state;
} call_info;

typedef struct {
    load *loads;
    int load_count;

    call *calls;
    call_info *infos; /* one for each call */
    /* Runs of the calls. A step ends with `to_logits` if the host needs some outputs' logits. */
    infer_range forward, to_logits;
    infer_range adjust, from_lists, raw_lists, search, from_picks; /* of sampling */
    stage_message received, sent; /* before and after `forward`; either may have no values */
    char *cache;
    pool_layout pool;
    state_array *state_arrays; /* all the recurrent ones; and where the device gets that list */
    state_array *device_state_arrays;
    int state_array_count;
    activation logits; /* only the last stage has these, and any calls after `forward` */
    int32_t *sampled;
    scored_token *scored;
} binding;

/* The runs of calls, some of them empty, that take a step with these needs to its tokens. */
enum { STEP_RUNS = 6 };
void binding_step_runs(const binding *self, sampling_needs needs, infer_range runs[STEP_RUNS]);

/* The size of each region. That of the cache is in exact proportion to the spec's pages. It also
 * adds the rank's quantized matrices to `held`. */
bool bind_measure(footprint *needed, quantized_limits *held, const runtime_spec *spec, int rank,
                  infer_error *error);

/* `device` has regions of those sizes. OP_OBSERVE makes calls only if `observed`. */
bool bind_rank(binding *self, const runtime_spec *spec, int rank, regions *device_memory,
               bool observed, arena *memory, infer_error *error);
