/* An engine and its requests. One thread, the engine's loop, runs all steps. */
#pragma once

#include <pthread.h>

#include "engine/api.h"
#include "engine/outbox.h"
#include "engine/reply.h"
#include "engine/sampler.h"
#include "engine/scheduler.h"
#include "runtime/runtime.h"

/* A request's part in a step that has been started. */
typedef struct {
    infer_request *request; /* NULL once it has left */
    int outputs;
    int first_position; /* of those */
    bool ends;          /* the last of them follows its last token */
} passenger;

typedef struct {
    passenger *passengers; /* [sequences] */
    int count;
    int rows, outputs;
    bool reads_prompt;
    bool draws;          /* the device chooses its tokens */
    const float *logits; /* otherwise */
} flight;

typedef struct {
    bool active, profile;
    int awaited; /* arrivals are held back until there are this many */
    infer_trial work;
} trial_state;

struct infer_engine {
    arena memory;
    const infer_model *model;
    const tokenizer *tokenizer;
    end_tokens end_tokens;
    infer_engine_info info;
    const backend *backend;
    device_group *group;
    runtime *runtime;
    pthread_t loop;
    bool loop_started;

    /* The loop's own. */
    scheduler scheduler;
    sampler sampler;
    draw *draws; /* [outputs] */
    uint32_t *mask;
    flight flights[2]; /* the step that runs, and the one made ahead of its results */
    double clock;      /* up to when the time has been counted */

    /* The lock covers the rest, and the shared part of each request. */
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct sequence_list arrivals;
    int arrival_count;
    bool cancellations; /* some request was cancelled since the loop last looked */
    bool closing;
    infer_error failure; /* once a step has failed, no other runs */
    infer_engine_stats stats;
    trial_state trial;
};

struct infer_request {
    sequence sequence; /* first, so that the scheduler's lists lead back here */
    infer_engine *engine;
    infer_request_options options;
    const char **stops; /* the copies that its options point to */
    bool uses_models_stops;
    int prompt_length;
    uint64_t seed;

    /* The loop's own, with `sequence`. */
    reply reply;
    token_counts counts;

    /* Shared. */
    pthread_cond_t changed;
    outbox outbox;
    bool cancelled;
    bool released;       /* the loop is done with it */
    infer_error failure; /* why, unless it finished */
};

/* loop.c: the thread function. */
void *engine_loop(void *engine);

/* deliver.c: gives each passenger its results. `tokens` is NULL unless the flight drew. */
void engine_deliver(infer_engine *self, const flight *landed, const int32_t *tokens);
/* Whether the request's length ends it, and why. */
infer_finish request_limit(const infer_request *request);
/* With the lock held. After the first, the request's owner may free it. */
void engine_release(infer_engine *self, infer_request *request, const infer_error *failure);
void engine_publish_counts(infer_engine *self);

/* trial.c, with the lock held. The first sets up the next steps, and says if arrivals must wait. */
bool trial_prepare(infer_engine *self);
void trial_count_work(infer_engine *self, const flight *launched, const batch *step);
void trial_count_time(infer_engine *self, const flight *landed, double seconds);
