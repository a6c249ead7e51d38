/* A tokenizer's tokens as marked text (base/markup.h), laid out for computing masks. Threads may
 * share it. A token is plain if a JSON string can hold it as it is, as nearly all can. */
#pragma once

#include "text/detokenizer.h"

/* A trie in the order of a walk, so that a node's subtree directly follows it. */
typedef struct {
    uint8_t byte;
    uint8_t longest; /* the most characters of a plain token in its subtree, up to UINT8_MAX */
    uint16_t depth;  /* the bytes before its own */
    uint32_t end;    /* the index after its subtree */
    int32_t token;   /* that ends here; or -1 */
} trie_node;

typedef struct {
    trie_node *nodes;
    uint32_t count;
} flat_trie;

/* Longer tokens are never allowed. */
enum { MAX_TOKEN_BYTES = 1024 };
enum { TOKENS_IN_A_WORD = 32, COUNTED_CHARACTERS = 32 };

typedef struct {
    int size;
    size_t mask_words;
    buffer bytes;
    uint32_t *starts; /* [size + 1], of each token in `bytes` */
    flat_trie plain, others;
    /* [COUNTED_CHARACTERS + 2][mask_words]: the plain tokens of up to 0, 1, 2... characters, and
     * last all of them. */
    uint32_t *plain_masks;
    /* If the decoder drops a space at the start of a text, the tokens that lose just that there.
     * Otherwise NULL. */
    uint32_t *first_tokens;
} token_vocabulary;

/* `size` is the model's. NULL for a lack of memory. */
token_vocabulary *vocabulary_create(const tokenizer *tokens, int size, infer_error *error);
void vocabulary_free(token_vocabulary *self);

/* The longest token that the text starts with, or -1. */
int32_t vocabulary_longest_token(const token_vocabulary *self, span text);

/* Empty for a token that has no text, or that is never allowed. */
static inline span vocabulary_text(const token_vocabulary *self, int32_t token) {
    if (token < 0 || token >= self->size)
        return (span){0};
    return span_part(span_of_buffer(&self->bytes), self->starts[token], self->starts[token + 1]);
}

static inline void mask_set(uint32_t *mask, int32_t token, bool allowed) {
    uint32_t bit = 1U << token % TOKENS_IN_A_WORD, *word = &mask[token / TOKENS_IN_A_WORD];
    *word = allowed ? *word | bit : *word & ~bit;
}
