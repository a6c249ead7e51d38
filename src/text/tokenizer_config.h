/* What the files beside tokenizer.json say: the tokenizer's class, and its special tokens. The
 * tokenizer and the chat template both take them from here. */
#pragma once

#include "base/map.h"
#include "text/tokenizer_class.h"

/* A search may walk this far from each byte of a text. */
enum { MAX_TOKEN_BYTES = 1024 };

/* An added token, as a file defines it. */
typedef struct {
    span content; /* borrowed from the JSON; NULL data for a token that is null */
    bool special, single_word, strip_left, strip_right;
    bool normalized, normalized_is_set; /* unless it is set, it is the opposite of `special` */
} token_definition;

/* Reads an object with "content" and flags, or a string, which is a special token. */
bool token_definition_read(token_definition *self, const reader *in, const json *node);

typedef struct {
    span name;
    token_definition token;
} named_token;

typedef struct {
    const char *folder;
    json_file file, model; /* tokenizer_config.json and config.json */
    const tokenizer_class *kind;
    const json *added_tokens_decoder; /* or NULL, and then the older files count */
    const json *fix_mistral_regex;    /* the flag, if it is true and holds for this model */
    bool split_special_tokens;

    named_token *named; /* bos_token and the like, in the order that they are added */
    token_definition *extra;
    size_t named_count, extra_count;
    map named_index;
    map special_contents; /* the tokens that count as special if added_tokens.json has them */
} tokenizer_config;

/* Every file is optional. Start from a zeroed config, and free it even after a failure. It borrows
 * `folder`, and points into `memory`. */
bool tokenizer_config_read(tokenizer_config *self, const char *folder, arena *memory,
                           infer_error *error);
void tokenizer_config_free(tokenizer_config *self);

/* The content of a named token, with NULL data if there is none. */
span tokenizer_config_token(const tokenizer_config *self, const char *name);
