/* Runs a draft model. It is an engine with no thread, which the loop steps between its own steps.
 * A running request may have a draft sequence in it, with the same tokens, seed and sampling,
 * and with its own pages, prefix reuse and preemption.
 *
 * A round is draft_sequences_catch_up, any number of draft_sequences_step, and
 * draft_sequences_end_round. */
#pragma once

#include "engine/engine.h"

typedef struct draft_sequence {
    infer_request request; /* first, as the scheduler's lists lead to it */
    bool is_queued;        /* in the scheduler */
    int cached;            /* the tokens that the cache had of it, as it opened */
    int ahead;             /* the guesses after its tokens that its last round computed */
    bool has_guess;        /* the last step gave it `guess` */
    bool goes_on;          /* the next step follows that */
    infer_choice guess;
} draft_sequence;

/* Gives the request a draft sequence, if it can, and returns how many tokens that has to read
 * before it can guess; or else 0. With `scored`, guesses come with their log-probabilities. */
int draft_sequence_open(infer_engine *draft, infer_request *request, bool scored);
/* Passes the request's new tokens to its draft sequence, to be read in the next round. It may close
 * it. */
void draft_sequence_follow(infer_engine *draft, infer_request *request);
/* Asks for a row after its guess in the next step. False if there is no room for one. */
bool draft_sequence_go_on(infer_engine *draft, draft_sequence *self);
/* The request needs no draft sequence, and `draft` may then be NULL. */
void draft_sequence_close(infer_engine *draft, infer_request *request);
/* Closes those whose requests have been preempted. */
void draft_sequences_sweep(infer_engine *draft);

/* These run one step, and set `*rows` to its size. The first is kept short if `others_wait`. */
bool draft_sequences_catch_up(infer_engine *draft, bool others_wait, int *rows, infer_error *error);
bool draft_sequences_step(infer_engine *draft, int *rows, infer_error *error);
void draft_sequences_end_round(infer_engine *draft);
