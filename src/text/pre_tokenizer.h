/* The "pre_tokenizer" of tokenizer.json, which cuts text into the words that BPE works on. */
#pragma once

#include "text/marked_text.h"
#include "text/pattern.h"

typedef enum { PREPEND_NEVER, PREPEND_FIRST, PREPEND_ALWAYS } prepend_scheme;

/* What becomes of a match. */
typedef enum {
    SPLIT_REMOVED,
    SPLIT_ISOLATED,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
    SPLIT_CONTIGUOUS,
} split_behavior;

/* What replaces a space, and which pieces of text get one in front if they lack it. */
typedef struct {
    span space;
    prepend_scheme prepend;
} space_rule;

/* Reads a Metaspace pre-tokenizer or decoder. */
bool space_rule_read(space_rule *rule, const reader *in, const json *step);

typedef struct {
    enum { PASS_SPLIT, PASS_SPACES, PASS_BYTES } kind;
    pattern *separator;
    split_behavior behavior;
    bool invert;
    space_rule spaces;
} pre_tokenizer_pass;

/* ByteLevel is three passes: spaces, split and bytes. */
enum { MAX_PASSES = 3 * MAX_STEPS };

typedef struct {
    pre_tokenizer_pass passes[MAX_PASSES];
    size_t count;
} pre_tokenizer;

bool pre_tokenizer_read(pre_tokenizer *self, const reader *in, const json *component);
void pre_tokenizer_free(pre_tokenizer *self);

/* One thread's callback for words, and its working memory, which starts zeroed. */
typedef struct {
    bool (*take_word)(void *user, span word);
    void *user;
    infer_error *error;
    matcher matching;
    buffer rewritten[MAX_PASSES];
} pre_tokenizer_work;

void pre_tokenizer_work_free(pre_tokenizer_work *work);

/* Calls `take_word` with each word, in order. No word is empty. */
bool pre_tokenizer_run(const pre_tokenizer *self, pre_tokenizer_work *work, marked_span text);
