/* A plan, loaded on devices. It runs one batch at a time. */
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

/* Valid until the next step finishes; the logits, only until a step with logit rows starts. */
typedef struct {
    const int32_t *tokens;      /* [outputs] */
    const scored_token *scored; /* [outputs]; set for those that are scored */
    const float *logits;        /* [logit_rows][vocabulary] */
} step_results;

/* On a device that queues work, a step with no logit rows runs on after this returns, and one more
 * may start before runtime_finish. After a failure, the runtime can only be closed. */
bool runtime_start(runtime *self, const flat_batch *step, infer_error *error);
/* Waits for the oldest step that was started. */
bool runtime_finish(runtime *self, step_results *results, infer_error *error);

/* Between steps: returns these KV pages' memory to the system, until they are written again. */
void runtime_discard_pages(runtime *self, infer_range pages);

/* To time ops, it runs them one by one and waits for each. */
typedef enum { TIME_NOTHING, TIME_COLLECTIVES, TIME_OPS } timing;

/* Applies to the steps that follow. */
void runtime_set_timing(runtime *self, timing what);

/* Adds the work and the times of `step`, which was the last to start, to `ops`. */
void runtime_count_work(runtime *self, const batch *step, infer_op_work ops[INFER_MAX_OPS]);
