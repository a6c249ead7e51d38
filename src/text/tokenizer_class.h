/* The tokenizer classes of transformers. A class has default special tokens, and most classes keep
 * only the vocabulary, the merges and the post-processor of tokenizer.json, and rebuild the rest.
 */
#pragma once

#include "text/reader.h"

enum { MAX_DEFAULT_TOKENS = 8 };

typedef struct {
    const char *name, *content;
} default_token;

typedef struct {
    const char *name;
    default_token tokens[MAX_DEFAULT_TOKENS + 1]; /* ends with a NULL name */
    /* The parts that it rebuilds, as tokenizer.json would have them, or NULL. $PREFIX, $STRIP and
     * $SCHEME stand for what add_prefix_space and legacy decide. */
    const char *pipeline;
    bool byte_level;           /* the pipeline is for a byte-level vocabulary */
    bool add_prefix_space;     /* the default */
    bool uses_unk_token;       /* BPE falls back on unk_token */
    bool adds_bos_token;       /* in place of the post-processor */
    bool resets_special_flags; /* special tokens lose lstrip and the like */
    bool infills;              /* fill_token rearranges a text, which is not supported */
    bool sorts_tools;          /* a chat template gets the tools with their keys in order */
} tokenizer_class;

/* For a folder whose tekken.json stands alone. */
extern const tokenizer_class TEKKEN_CLASS;

/* Chooses as AutoTokenizer does, from tokenizer_config.json and config.json. */
const tokenizer_class *tokenizer_class_choose(const json_file *config, const json_file *model);

/* Parses the class's pipeline, with the options of tokenizer_config.json filled in. */
const json *tokenizer_class_pipeline(const tokenizer_class *self, const json_file *config);
