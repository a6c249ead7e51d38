/* A runtime's own data, which runtime.c sets up and step.c uses. */
#pragma once

#include "runtime/load.h"
#include "runtime/rank_threads.h"
#include "runtime/runtime.h"

/* One rank that this process runs. */
typedef struct {
    int rank; /* its place in the world */
    arena memory;
    device *device;
    comm *comm;
    binding binding;
    double seconds[INFER_MAX_OPS]; /* by profile slot, since they were last counted */
} worker;

typedef struct {
    int outputs;
    bool scored;
} step_shape;

struct runtime {
    runtime_options options;
    const backend *api;
    rank_threads *threads;
    worker workers[INFER_MAX_RANKS];
    int worker_count;
    load_progress progress;
    batch step;
    infer_range restores, saves; /* of its lists */
    timing timing;
    float *logits, *observed; /* the first worker fills these */
    int32_t *tokens;
    scored_token *scored;
    step_shape unfinished[2]; /* the steps that have started, the oldest first */
    int unfinished_count;
};

static inline worker *worker_of(runtime *self, int rank) {
    return &self->workers[rank - self->options.local_ranks.first];
}
