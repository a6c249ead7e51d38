/* Added tokens, which are found in text before it is split into words. */
#pragma once

#include "text/normalizer.h"
#include "text/token_list.h"
#include "text/token_table.h"

/* The tokens that are looked for in one pass. */
typedef struct {
    int32_t roots[BYTE_VALUES]; /* the node for each first byte, or 0 */
    buffer nodes;
} token_trie;

typedef struct {
    map ids;                    /* by content */
    token_trie raw, normalized; /* looked for before and after normalizing */
} added_tokens;

/* Gives each token of the list its id, and enters it in `tokens`. */
bool added_tokens_build(added_tokens *self, const reader *in, const token_list *list,
                        const normalizer *normalizing, token_table *tokens);
void added_tokens_free(added_tokens *self);

/* An iterator that splits text into ordinary text and tokens. Start from {.input = ...}. */
typedef struct {
    marked_span input;
    const bool *marks_turn; /* by id: the tokens that count as special in plain ranges; or NULL */
    marked_span before;     /* the ordinary text before `token`; may be empty */
    int32_t token;          /* NO_TOKEN when `before` runs to the end */
    size_t searched, consumed, spaces_end;
} token_search;

/* Moves to the leftmost, longest token that follows. */
void token_trie_next(const token_trie *self, token_search *search);
