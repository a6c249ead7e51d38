/* A runtime's own data, which runtime.c sets up and step.c uses. */
#pragma once

#include "base/buffer.h"
#include "runtime/load.h"
#include "runtime/rank_threads.h"
#include "runtime/runtime.h"

/* A step, from its start until it has finished. */
typedef struct {
    batch batch;
    infer_range restores, saves; /* of its lists */
    timing timing;
    flat_batch *copy; /* that the batch points into, if the step waits in the ranks' queue */
    buffer discards;  /* infer_range: the pages that go back to the system before it */
    job_ticket job;
    /* The worker that has the results fills these. */
    float *logits;
    int32_t *tokens;
    scored_token *scored;
    double (*seconds)[INFER_MAX_OPS]; /* [workers], by profile slot; zeros unless it is timed */
} open_step;

/* One rank that this process runs. */
typedef struct {
    int rank; /* its place in the world */
    arena memory;
    device *device;
    comm *comm;
    binding binding;
    uint64_t begun;  /* steps */
    open_step *step; /* the last of those */
} worker;

struct runtime {
    runtime_options options;
    const backend *api;
    rank_threads *threads;
    worker workers[INFER_MAX_RANKS];
    int worker_count;
    const worker *reporter; /* its first of the last stage, which has the results; or NULL */
    load_progress progress;
    arena memory;
    open_step *steps; /* a ring of runtime_most_steps */
    uint64_t started, finished;
    buffer discards; /* for the next step */
    timing timing;
    float *observed;
};

static inline worker *worker_of(runtime *self, int rank) {
    return &self->workers[rank - self->options.local_ranks.first];
}

static inline open_step *step_of(const runtime *self, uint64_t number) {
    return &self->steps[number % (uint64_t)runtime_most_steps(self->options.spec.plan)];
}

/* Whether runtime_start only queues a step, which each rank then runs to its end. */
static inline bool queues_steps(const runtime *self) {
    return self->options.spec.plan->pp > 1 && !runtime_is_synchronous(self);
}
