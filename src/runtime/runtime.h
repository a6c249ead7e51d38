/* A plan, loaded on devices. Each rank runs the batches in the order that they were started, so
 * the stages work on different ones at once. */
#pragma once

#include "backend/batch.h"
#include "runtime/bind.h"

typedef struct runtime runtime;

typedef struct {
    runtime_spec spec;
    infer_range local_ranks; /* those of the plan that this runtime runs */
    infer_observer *observe;
    void *observe_user;
    /* These are needed only until the weights are loaded. */
    const footprint *footprints; /* [ranks] */
    const infer_callbacks *callbacks;
} runtime_options;

/* Allocates each rank's memory, and connects the ranks. */
runtime *runtime_open(const runtime_options *options, infer_error *error);
bool runtime_load(runtime *self, infer_error *error);
void runtime_close(runtime *self);

/* As in infer_engine_info. */
const char *runtime_transport(const runtime *self);

/* As backend.exact_rows, over its ranks; INT_MAX if there is no limit. */
int runtime_exact_rows(const runtime *self);

/* Valid until the next step starts or finishes. Only a runtime with a rank of the last stage fills
 * them. */
typedef struct {
    const int32_t *tokens;      /* [outputs] */
    const scored_token *scored; /* [outputs]; set for those that are scored */
    const float *logits;        /* [logit_rows][vocabulary] */
} step_results;

/* The most steps that may have started and not finished. */
static inline int runtime_most_steps(const sharding *plan) {
    return plan->pp + 1;
}

/* Whether its ranks have run a step by the time that runtime_start returns. */
bool runtime_is_synchronous(const runtime *self);

/* The caller may reuse `step` once this returns. With one stage, a second step may start only on a
 * device that queues work, after one with no logit rows. After a failure, the runtime can only be
 * closed. */
bool runtime_start(runtime *self, const flat_batch *step, infer_error *error);
/* Waits until this runtime's ranks have run the oldest step that was started. */
bool runtime_finish(runtime *self, step_results *results, infer_error *error);

/* Waits until its ranks' threads are done with all the steps that have started. runtime_finish
 * still gives their results, or their failure. */
void runtime_drain(runtime *self);

/* Returns these KV pages' memory to the system, until they are written again. Each rank does so
 * after the steps that have started, and before the next. */
void runtime_discard_pages(runtime *self, infer_range pages);

/* To time ops, it runs them one by one and waits for each. */
typedef enum { TIME_NOTHING, TIME_COLLECTIVES, TIME_OPS } timing;

/* Applies to the steps that follow. */
void runtime_set_timing(runtime *self, timing what);

/* These add to `ops`: the work of a step, and the times of the one that was the last to finish. */
void runtime_count_work(runtime *self, const batch *step, infer_op_work ops[INFER_MAX_OPS]);
void runtime_count_time(runtime *self, infer_op_work ops[INFER_MAX_OPS]);
