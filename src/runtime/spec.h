/* What every rank's memory and calls follow from. */
#pragma once

#include "backend/backend.h"
#include "runtime/page_tables.h"
#include "runtime/sources.h"

typedef struct {
    const sharding *plan;
    const weight_source *sources; /* needed only until the weights are loaded */
    const backend *backend;
    device_group *group;
    step_limits limits;
    int max_context; /* as asked for, whatever fits; it chooses among a model's constants */
    dtype cache_type;
    page_tables tables;
    int pages, saved_states;
} runtime_spec;

/* The steps that may be in flight through several stages: one for each, and one that is queued. */
static inline int steps_in_pipeline(const sharding *plan) {
    return plan->pp > 1 ? plan->pp + 1 : 1;
}

/* The op that makes the logits, before any gather of them. */
static inline value logits_value(const program *p) {
    return p->op_count - 1 - (p->ops[p->op_count - 1].kind == OP_ALL_GATHER);
}
