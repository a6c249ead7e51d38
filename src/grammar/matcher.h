/* One reply's place in a constraint, and the tokens that may come next. It has its own copy of the
 * constraint, in which it builds states as it needs them, so it takes no lock. */
#pragma once

#include "grammar/vocabulary.h"

typedef struct matcher matcher;

typedef struct {
    const int32_t *ids;
    int count;
} token_ids;

/* It borrows only the vocabulary. With `new_text`, the reply is decoded as the start of a text. */
matcher *matcher_open(const infer_constraint *constraint, const token_vocabulary *vocabulary,
                      bool new_text, infer_error *error);
void matcher_close(matcher *self);

/* Clears the bit of each token that cannot follow the reply so far and the drafts. One of `ends`
 * can only follow a complete reply, or complete it as a special token. After a failure, or a draft
 * that is not allowed, the mask stays as it is; matcher_advance reports a failure that had no
 * drafts. */
void matcher_narrow(matcher *self, token_ids drafts, token_ids ends, uint32_t *mask);

/* True once it has failed on some drafts. No mask after a draft can be relied on then. */
bool matcher_refuses_drafts(const matcher *self);

/* Whether the drafts may follow the reply so far, and something may follow them. */
bool matcher_goes_on(matcher *self, token_ids drafts);

typedef struct {
    int32_t token; /* -1 for none */
    bool is_sure;  /* its text is forced, and so is the byte after it */
} forced_token;

/* The longest token that starts the text which must follow the drafts. Where the only choice is of
 * white space, it guesses the usual layout of JSON. */
forced_token matcher_find_forced(matcher *self, token_ids drafts);

/* Adds a token that was allowed. For one of the ends it is -1, and only a failure is reported. */
bool matcher_advance(matcher *self, int32_t token, infer_error *error);

/* Whether the reply is complete, and nothing can follow. */
bool matcher_is_done(const matcher *self);
