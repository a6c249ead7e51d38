/* The log-probabilities of a prompt's own tokens, from the logits that the library hands out. */
#pragma once

#include "frontend/prompt_encoder.h"

enum { MAX_PROMPT_LOGPROBS = 1 << 20 }; /* in one request */

typedef struct {
    const int32_t *tokens;
    size_t count;
    int vocabulary, likeliest;
    infer_choice *rows; /* [count][1 + likeliest]: each token, then the top tokens there */
    int32_t *ranks;     /* [count]: each token's place among all, from 1 */
} prompt_scores;

/* It borrows the prompt, and adds its size to `*total`, which has a limit. Errors blame `field`. */
bool prompt_scores_init(prompt_scores *self, token_list prompt, int vocabulary, int likeliest,
                        const char *field, size_t *total, arena *memory, infer_error *error);

/* An infer_logits_reader, for a prompt_scores. */
void prompt_scores_read(void *user, size_t position, const float *logits);

/* The first position has none. */
static inline infer_choice *prompt_scores_row(const prompt_scores *self, size_t position) {
    return self->rows + position * (size_t)(1 + self->likeliest);
}

/* Appends vLLM's "prompt_logprobs": null, and then an object for each token, keyed by token ids.
 * It lists at most `likeliest` beside the token itself. The tokenizer may be NULL. */
void prompt_scores_format(buffer *out, const prompt_scores *self, int likeliest,
                          const infer_tokenizer *tokenizer);
