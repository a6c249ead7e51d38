/* What an engine decides before it loads: the devices, and how their memory is spent. */
#pragma once

#include "engine/api.h"
#include "runtime/budget.h"

typedef struct {
    infer_engine_options options;
    arena scratch;
    device_facts devices[INFER_MAX_RANKS];
    runtime_spec spec;
    budget_request request;
    budget budget;
} setup;

/* Checks the options, which may be NULL. The weights are taken to be as config.json says. */
bool setup_begin(setup *self, const infer_plan *plan, const infer_engine_options *options,
                 infer_error *error);
/* Chooses the back end, and opens the spec's group. */
bool setup_choose_devices(setup *self, const infer_plan *plan, infer_error *error);
bool setup_budget(setup *self, infer_error *error);
/* Also closes the group, unless the caller has taken it and left NULL. */
void setup_end(setup *self);
