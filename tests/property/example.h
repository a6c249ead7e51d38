/* All that one seed draws: a model, a way to run it, and some requests. */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "base/buffer.h"

enum { LONGEST_CONTEXT = 80, LONGEST_REPLY = 24, MOST_JOBS = 10, MOST_VOCABULARY = 320 };
/* The simulator runs the seeds that this divides. */
enum { SIMULATED_EVERY = 32 };

typedef enum { INVENTED, FIXTURE, PACKED } model_kind;

typedef struct {
    model_kind kind;
    char folder[PATH_MAX];
    buffer config; /* of one that is invented, which has random weights */
    bool stored_quantized;
    int vocabulary; /* at least */
} drawn_model;

typedef struct {
    int32_t prompt[LONGEST_CONTEXT];
    infer_request_options options;       /* with no tokens and no constraint */
    infer_constraint_options constraint; /* its size is 0 for none */
    /* A later turn's prompt starts with so much of that job's prompt and reply. -1 for a first. */
    int follows, shared;
    bool reads_logits, cancelled;
} job;

typedef struct {
    int seed;
    drawn_model model, draft;
    bool has_text; /* the vocabulary holds the fixtures' tokenizer */
    buffer rules;
    double shares[INFER_MAX_RANKS];
    infer_plan_options plan;
    infer_engine_options engine;
    int draft_tp; /* 0 with no draft model */
    bool small_pool, poisoned;
    int pool_tokens;     /* of a small pool */
    job jobs[MOST_JOBS]; /* the first turns, and then the later ones */
    int first_turns, job_count;
} example;

/* It writes an invented model's folder, which lasts until the next call. */
void example_draw(example *e, int seed);
void example_print(const example *e, FILE *to);
void example_free(example *e);
