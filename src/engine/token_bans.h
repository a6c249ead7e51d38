/* The tokens that a model's generation_config.json forbids, as in transformers' logits processors.
 */
#pragma once

#include "base/arena.h"
#include "checkpoint/config.h"
#include "engine/sampler.h"

enum { MAX_LISTED_TOKENS = 1 << 18 };

typedef struct {
    const int32_t *ids;
    int count;
} token_run;

bool token_run_has(token_run tokens, int32_t token);

typedef struct {
    int vocabulary;
    uint32_t *allowed;    /* a mask without the tokens that are always banned; NULL if none is */
    token_run at_start;   /* banned as a reply's first token */
    token_run *bad_words; /* those of several tokens: the last is banned after the others */
    int bad_word_count;
    token_run end_tokens; /* banned until the reply has min_new_tokens */
    int min_new_tokens;
} token_bans;

/* It borrows `end_tokens`, which are the file's own. Faults go to the config's error. */
token_bans token_bans_read(const config *c, int vocabulary, token_run end_tokens, arena *memory);

/* Fills in the mask for the token after `past`; or returns false if that needs none. It looks at
 * the past's tokens only if there are bad words. */
bool token_bans_mask(const token_bans *self, history past, uint32_t *mask);

/* Whether neither a ban at all times nor a bad word rules the token out after `past`. */
bool token_bans_allow(const token_bans *self, history past, int32_t token);

/* Bans more tokens in a mask, which it first fills in unless that has `started`. */
void token_bans_add(const token_bans *self, uint32_t *mask, bool *started, token_run tokens);

/* If the past's last token is a placeholder, the mask lacks the bad words that depend on it. This
 * writes the last two tokens of each, as in sampling_params.bans, and returns how many there are.
 */
int token_bans_pending(const token_bans *self, history past, int32_t *pairs);
