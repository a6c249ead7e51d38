/* Runs an example's requests: together as it was drawn, and alone on one plain rank. */
#pragma once

#include "example.h"

enum { LONGEST_TEXT = 512 };

typedef struct {
    float logprob;
    int count;
    infer_choice likeliest[INFER_MAX_LOGPROBS];
} token_scores;

/* A request and what came of it. What it lacks is zeros, so two can be compared as bytes. */
typedef struct {
    int32_t tokens[LONGEST_CONTEXT]; /* the prompt, and then the reply */
    int prompt_length, length;
    infer_finish finish;
    char text[LONGEST_TEXT];
    token_scores scores[LONGEST_REPLY];
    int vocabulary, logit_rows;
    float logits[LONGEST_CONTEXT][MOST_VOCABULARY]; /* that follow the prompt's tokens, if read */
} transcript;

typedef struct {
    transcript of[MOST_JOBS];
    size_t cached_tokens, draft_tokens, accepted_tokens;
    bool preempted, mixed_steps; /* a step had both a prompt's rows and a reply's */
} outcome;

typedef struct {
    infer_model *model, *draft_model;
    infer_plan *plan, *draft_plan;
    infer_engine *engine;
} loaded;

/* It also fails if the engine is not as it was drawn, or does not get back all that it lent. */
bool run_together(const example *e, outcome *got, infer_error *error);

/* One rank, with one sequence, whole steps, no cache of prefixes and no drafts. It is float32 on
 * the CPU, unless it is to have the example's `same_bits`. Unload it even after a failure. */
bool load_plain(const example *e, bool same_bits, loaded *plain, infer_error *error);
void unload(loaded *self);

/* Runs the job on the prompt of `like`. */
bool run_alone(const loaded *plain, const job *j, const transcript *like, transcript *got,
               infer_error *error);
/* Gives the logits that follow each of the tokens of `like`, but the last. */
bool run_scoring(const loaded *plain, const transcript *like, transcript *got, infer_error *error);

/* NULL for a job with none. */
infer_constraint *compile_constraint(const job *j);
