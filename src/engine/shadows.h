/* Runs a draft model. It is an engine with no thread, which the loop steps between its own steps.
 * A running request may have a shadow in it: a sequence with the same tokens, seed and sampling,
 * and with its own pages, prefix reuse and preemption.
 *
 * A round is shadows_catch_up, any number of shadows_step, and shadows_end_round. */
#pragma once

#include "engine/engine.h"

typedef struct shadow {
    infer_request request; /* first, as the scheduler's lists lead to it */
    bool is_queued;        /* in the scheduler */
    int cached;            /* the tokens that the cache had of it, as it opened */
    int ahead;             /* the guesses after its tokens that its last round computed */
    bool has_guess;        /* the last step gave it `guess` */
    bool goes_on;          /* the next step follows that */
    infer_choice guess;
} shadow;

/* Gives the request a shadow, if it can, and returns how many tokens that has to read before it can
 * guess; or else 0. With `scored`, guesses come with their log-probabilities. */
int shadow_open(infer_engine *draft, infer_request *request, bool scored);
/* Passes the request's new tokens to its shadow, to be read in the next round. It may close it. */
void shadow_follow(infer_engine *draft, infer_request *request);
/* Asks for a row after its guess in the next step. False if there is no room for one. */
bool shadow_go_on(infer_engine *draft, shadow *self);
/* The request needs no shadow, and `draft` may then be NULL. */
void shadow_close(infer_engine *draft, infer_request *request);
/* Closes those whose requests have been preempted. */
void shadows_sweep(infer_engine *draft);

/* These run one step, and set `*rows` to its size. The first is kept short if `others_wait`. */
bool shadows_catch_up(infer_engine *draft, bool others_wait, int *rows, infer_error *error);
bool shadows_step(infer_engine *draft, int *rows, infer_error *error);
void shadows_end_round(infer_engine *draft);
