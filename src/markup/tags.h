/* Patterns for the tags in a reply, and a matcher for text that is still arriving.
 *
 * A pattern is a string of literal text and of the macros below. The parser accepts all that a
 * pattern allows. A constraint writes its usual spelling alone. */
#pragma once

#include "base/arena.h"
#include "text/characters.h"
#include "text/tokenizer.h"

#define TAG_NAME "\x01" /* the tool's */
#define TAG_KEY "\x02"  /* a parameter's */
#define TAG_WORD "\x03" /* one that does not matter; usually a number */
#define TAG_FLAG "\x04" /* "true" if the value is a string, and else "false" */
#define TAG_GAP "\x05"  /* any white space, or none */

#define TAG_GROUP "\x0e"
#define TAG_UNUSUAL_GROUP "\x0f"
#define TAG_OR "\x10"
#define TAG_GROUP_END "\x11"
#define EITHER(usual, other) TAG_GROUP usual TAG_OR other TAG_GROUP_END
#define USUALLY(text) EITHER(text, "")
#define RARELY(text) TAG_UNUSUAL_GROUP text TAG_OR TAG_GROUP_END

/* Of a name, a key or a gap. It bounds the text that is read again when more arrives. */
enum { MAX_TAG_PART_BYTES = 256 };

/* A place in marked text (base/markup.h), which has a NUL after it. */
typedef struct {
    const char *data;
    size_t at, length;
    bool ended;       /* no more will come */
    const char *tags; /* all the patterns in use. A special token that is in none is white space */
} text_cursor;

typedef enum { READ_FAILED, READ_NEEDS_MORE, READ_DONE } read_result;

typedef struct {
    size_t end;
    span name, key, flag;
} tag_match;

/* The pattern as it stands in marked text, in which the tokenizer's special tokens have marks. With
 * `usual_only` it has no groups. */
const char *tags_resolve(const char *pattern, const tokenizer *vocabulary, bool usual_only,
                         arena *memory, infer_error *error);

/* Matches a resolved pattern at the cursor. NULL matches nothing. Once the text has ended,
 * READ_NEEDS_MORE says that it ended inside the pattern. */
read_result tags_match(const char *pattern, const text_cursor *text, tag_match *found);

/* The same for literal text. */
read_result tags_match_text(const char *literal, const text_cursor *text);

/* Whether the unit at `at` is a special token that is in none of the patterns. */
bool tags_is_foreign(const text_cursor *text, size_t at);

/* Whether a TAG_NAME, or a TAG_KEY, can hold the whole of this text. */
bool tags_can_name(span name);
bool tags_can_key(span key);
