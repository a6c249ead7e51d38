/* Byte-pair encoding: a word starts as its characters, and the best-ranked pair merges first. */
#pragma once

#include "text/token_table.h"

typedef struct {
    const token_table *tokens;
    struct merge *merges; /* a hash table of token pairs; NULL to merge by rank */
    int merge_bits;       /* its size, as a power of two */
    bool joined_bytes[BYTE_VALUES][BYTE_VALUES]; /* whether any merge puts these side by side */
    int32_t character_tokens[BYTE_ALPHABET_END];
    int32_t byte_tokens[BYTE_VALUES]; /* <0x00> and on, with byte_fallback */
    span unknown_text;                /* NULL data without an unk_token */
    bool fuse_unknown, ignore_merges;
} bpe;

/* Refuses a model of another type, before anything else is read from it. */
bool bpe_check_model(const reader *in, const json *model);
/* Takes byte_fallback and the like from `options`, and borrows `tokens`. One of the next two must
 * follow. Everything else lives in the reader's memory. */
bool bpe_read(bpe *self, const reader *in, const json *options, const token_table *tokens);
bool bpe_read_merges(bpe *self, const reader *in, const json *model);
/* As in tiktoken, any two tokens that spell a third merge, and its id is their rank. */
bool bpe_merge_by_rank(bpe *self, const reader *in, const json *model);

/* One thread's working memory, ready when zeroed. */
typedef struct {
    struct symbol *symbols;
    struct candidate *queue;
    span word;
    size_t capacity; /* the longest word that fits, in bytes */
    size_t symbol_count, queue_count;
    bool avoids_special; /* set by the caller: no special token is made from its parts */
    bool avoids_added;   /* nor any other added token */
    const bool *avoided; /* nor any of these, by id; or NULL */
} bpe_work;

void bpe_work_free(bpe_work *work);

/* Appends int32_t ids. */
bool bpe_encode(const bpe *self, bpe_work *work, span word, buffer *ids, infer_error *error);
