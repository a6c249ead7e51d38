/* Regular expressions, in the syntax that ECMAScript, Python and Rust share. */
#pragma once

#include "grammar/character_set.h"

enum { MAX_REGEX_BYTES = 1 << 16, MAX_REGEX_DEPTH = 64 };

typedef struct {
    text_encoding encoding;
    bool anywhere; /* it may match any part of the text, as a schema's pattern does */
    /* Dialects differ on \d, \s, \w, "." and "$". The term has the texts that match in all of them,
     * or with this, those that match in any: for a pattern that must not match. */
    bool generous;
} regex_options;

/* What is wrong with the pattern itself. The store has any other failure. */
typedef struct {
    const char *cause; /* NULL for none */
    size_t offset;
    infer_status status;
} regex_fault;

term_id regex_compile(term_store *s, span pattern, regex_options options, regex_fault *fault);

/* formats.c: the pattern for the whole of a string with this format. NULL for a format that JSON
 * Schema does not define, which says nothing. */
const char *format_pattern(const char *format);
