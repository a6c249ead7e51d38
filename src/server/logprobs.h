/* Log-probabilities, in the forms of both endpoints. */
#pragma once

#include "frontend/prompt_scores.h"

/* The items of JSON lists. A chat uses only `tokens`, with an object for each. */
typedef struct {
    const infer_tokenizer *tokenizer;
    bool is_chat;
    buffer tokens, values, likeliest, offsets;
    size_t characters; /* in all tokens so far */
} logprob_lists;

/* A logprob of NaN means that the token has none, as the first of a prompt. */
void logprobs_add(logprob_lists *self, infer_choice token, const infer_choice *likeliest,
                  int count);

/* Appends the lists as a JSON object, and empties them. */
void logprobs_flush(buffer *out, logprob_lists *self);
size_t logprobs_bytes(const logprob_lists *self);
void logprobs_free(logprob_lists *self);

/* For `echo`. */
void logprobs_add_prompt(logprob_lists *self, const prompt_scores *scores, int likeliest);
