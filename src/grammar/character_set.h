/* Sets of characters, and their terms. */
#pragma once

#include "grammar/terms.h"

enum { LAST_CHARACTER = 0x10ffff };

typedef enum {
    ENCODE_RAW,  /* UTF-8 */
    ENCODE_JSON, /* inside a JSON string, each in the one way that json_quote writes it */
} text_encoding;

typedef struct {
    int32_t first, last;
} character_range;

/* A set is a buffer of ranges, in any order. A zeroed one is empty. */
void set_add(buffer *set, int32_t first, int32_t last);
/* Adds the characters of `other`, or all that it lacks. It frees `other`. */
void set_take(buffer *set, buffer *other, bool inverted);
/* Adds a general category, such as "L" or "Nd". False if there is none of that name. */
bool set_add_category(buffer *set, span name);

/* One character of the set, which it frees. */
term_id term_of_set(term_store *s, buffer *set, text_encoding encoding);
term_id term_any_character(term_store *s, text_encoding encoding);
/* This UTF-8 text. */
term_id term_encoded(term_store *s, span text, text_encoding encoding);
/* term_except for texts in that encoding. It keeps a long count apart from `unwanted`, so that a
 * text which can no longer avoid that is quickly known to be dead. */
term_id term_texts_except(term_store *s, term_id texts, term_id unwanted, text_encoding encoding);
