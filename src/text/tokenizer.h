/* Text to token ids, as transformers' AutoTokenizer does it from the same folder. */
#pragma once

#include "text/characters.h"

/* Immutable once open, so threads may share it. */
typedef struct infer_tokenizer tokenizer;

/* As infer_tokenizer_open. */
tokenizer *tokenizer_open(const char *folder, infer_error *error);
void tokenizer_close(tokenizer *self);
const infer_tokenizer_info *tokenizer_describe(const tokenizer *self);

typedef struct {
    bool add_special_tokens; /* those of the post-processor, such as BOS */
    /* Ascending byte ranges of the text. An added token marked `special` is never matched where it
     * overlaps one, nor made by merges, so that chat messages stay text. */
    const infer_range *plain;
    size_t plain_count;
    /* Parts of those in which the same holds for every added token: the results of tools. */
    const infer_range *strict;
    size_t strict_count;
    /* Valid UTF-8: turns of every role, as the chat template writes them. Many files leave the
     * tokens that mark a turn without `special`, so those that are here count as if they had it. */
    span turns;
} encode_options;

/* Appends int32_t ids to `ids`. The text may hold NULs; invalid UTF-8 is an error. */
bool tokenizer_encode(const tokenizer *self, const char *text, size_t length,
                      const encode_options *options, buffer *ids, infer_error *error);

/* The id of the eos_token that chat templates see, or -1. */
int32_t tokenizer_end_token(const tokenizer *self);

/* The id of the added token, or else of the model's own, that is spelled so in the file; or -1. */
int32_t tokenizer_find(const tokenizer *self, const char *text, size_t length);
/* A token as the file spells it; empty for an id that has none. All ids are below the limit. */
span tokenizer_token(const tokenizer *self, int32_t id);
int32_t tokenizer_id_limit(const tokenizer *self);
bool tokenizer_is_special(const tokenizer *self, int32_t token);
