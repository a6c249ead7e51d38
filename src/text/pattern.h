/* The patterns of tokenizer.json. They are written for Oniguruma, and run here on PCRE2. */
#pragma once

#include "text/reader.h"

typedef struct pcre2_real_code_8 pattern;

/* `node` is where errors point. Syntax on which the two libraries disagree is refused. */
pattern *pattern_from_regex(const reader *in, const json *node, span regex);
pattern *pattern_from_literal(const reader *in, const json *node, span literal);
/* Reads the step's "pattern", which is {"String": ...} or {"Regex": ...}. */
pattern *pattern_read(const reader *in, const json *step);
void pattern_free(pattern *self);

/* One thread's working memory. A zeroed matcher is ready to use. */
typedef struct {
    struct pcre2_real_match_data_8 *result;
    struct pcre2_real_match_context_8 *limits;
} matcher;

void matcher_free(matcher *self);

/* An iterator over the matches in valid UTF-8 text. Start from {.text = ...}. */
typedef struct {
    span text;
    size_t first, end; /* of the latest match */
    bool found;
} pattern_search;

/* Moves to the next match, or clears `found`. */
bool pattern_next(const pattern *self, matcher *work, pattern_search *search, infer_error *error);
