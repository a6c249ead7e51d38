/* An engine and its requests. One thread, the engine's loop, runs all steps. */
#pragma once

#include <pthread.h>

#include "engine/api.h"
#include "engine/machines/lead.h"
#include "engine/outbox.h"
#include "engine/reply.h"
#include "engine/sampler.h"
#include "engine/scheduler.h"
#include "engine/speculation.h"
#include "grammar/matcher.h"
#include "runtime/runtime.h"

/* A request's part in a step that has been started. */
typedef struct {
    infer_request *request;    /* NULL once it has left */
    int first_output, outputs; /* in the batch; they are those of its last rows */
    int end;                   /* the position after its last row */
    int drafts;                /* its last rows */
    bool has_logits;           /* its caller reads them */
} step_entry;

typedef struct engine_step {
    step_entry *entries; /* [sequences] */
    int count;
    int rows, outputs, drafts, page_words;
    bool is_prefill;       /* it has a token of some prompt */
    infer_range last_mask; /* in the batch's lists */
} engine_step;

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
    runtime *runtime;     /* of this machine's ranks */
    followers *followers; /* the other machines; NULL if there are none */
    pthread_t loop;
    bool loop_started;
    pthread_mutex_t vocabulary_lock; /* the loop never takes it */
    token_vocabulary *vocabulary;    /* NULL until a request has a constraint */

    /* The loop's own. */
    scheduler scheduler;
    flat_batch *batch;
    engine_step *steps; /* a ring of those that may be in flight */
    int step_count;
    int oldest_step, steps_in_flight;
    speculation speculation;
    double clock; /* up to when the time has been counted */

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
    /* The copies that its options point to. */
    const char **stops;
    infer_logit_bias *biases;
    int32_t *stop_tokens;
    end_tokens end_tokens; /* the engine's, as its markup changes them */
    bool uses_models_stops;
    int prompt_length;
    uint64_t seed;
    double submitted; /* by the clock */

    /* The loop's own, with `sequence`. */
    reply reply;
    matcher *matcher;       /* NULL without a constraint */
    request_drafts *drafts; /* NULL while it has none */
    size_t draft_tokens, accepted_tokens;
    infer_request *drafts_for; /* in a draft model: the request that it guesses for */
    double started;            /* its first step; 0 before that */

    /* Shared. */
    pthread_cond_t changed;
    outbox outbox;
    bool cancelled;
    bool released; /* the loop is done with it */
    /* Why, unless it finished. The message is NULL if there was no memory for it. */
    infer_status failure;
    char *failure_message;
};

/* describe.c. The last two fill in `info`. */
void engine_note_choices(const setup *s, const infer_model *model);
bool engine_describe_fit(infer_engine *self, const setup *s, infer_error *error);
bool engine_describe_ranks(infer_engine *self, const setup *s, infer_error *error);

/* loop.c: the thread function. */
void *engine_loop(void *engine);
/* Gives back the memory of the idle pages that are past their limit. */
void engine_trim_cache(infer_engine *self);

static inline infer_request *request_of(sequence *s) {
    return (infer_request *)s;
}

/* constraint_api.c: for a request whose reply is set up. The constraint may be NULL. */
bool request_constrain(infer_request *self, const infer_constraint *constraint, infer_error *error);

/* build_batch.c. The first says whether the logits of the request's next outputs go to the host. */
bool request_needs_logits(const infer_request *request);
void engine_build_batch(infer_engine *self, engine_step *step);

/* accept.c: gives an entry's request the tokens that it gains from the step, if any. */
void engine_accept(infer_engine *self, const engine_step *step, const step_entry *entry,
                   step_results results);
/* How many more tokens fit the request's limits, once it has `length`. */
int request_room(const infer_request *request, int length);
/* With the lock held. After the first, the request's owner may free it. */
void engine_release(infer_engine *self, infer_request *request, const infer_error *failure);
void engine_publish_counts(infer_engine *self);

/* trial.c, with the lock held. The first sets up the next steps, and says if arrivals must wait. */
bool trial_prepare(infer_engine *self);
void trial_count_work(infer_engine *self, const engine_step *started);
void trial_count_token(infer_engine *self, const engine_step *finished);
void trial_count_time(infer_engine *self, const engine_step *finished, double seconds);
