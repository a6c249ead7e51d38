/* Log-probabilities, in the forms of both endpoints. */
#pragma once

#include "base/buffer.h"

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

/* Scores a prompt's own tokens, for `echo`. */
typedef struct {
    const int32_t *tokens;
    size_t count;
    int vocabulary, likeliest;
    infer_choice *rows; /* [count][1 + likeliest]: each token, then the top tokens there */
} prompt_logprobs;

/* An infer_logits_reader, for a prompt_logprobs. */
void prompt_logprobs_read(void *user, size_t position, const float *logits);
void logprobs_add_prompt(logprob_lists *self, const prompt_logprobs *scores);
