/* Immutable UTF-8 strings that know which of their bytes are plain: those that came from the
 * request, and so must never become a control token. */
#pragma once

#include <string.h>

#include "text/jinja/job.h"
#include "text/marked_text.h"

/* A zeroed string is empty. No NUL follows the bytes. */
typedef struct {
    const char *data;
    struct string_store *store; /* has a mark for each byte; NULL for borrowed bytes */
    uint32_t length;
    char marks; /* the RANGE_MARKS of all the borrowed bytes */
} string;

#define STRING(literal) ((string){.data = "" literal, .length = sizeof(literal) - 1})

/* The arguments of "%.*s" in an error. */
#define QUOTED(text) jinja_quoted_length(text), (text).length ? (text).data : ""
int jinja_quoted_length(string text);

static inline string string_of(const char *text) {
    return (string){.data = text, .length = (uint32_t)strlen(text)};
}

static inline string string_part(string text, size_t first, size_t end) {
    if (first)
        text.data += first;
    text.length = (uint32_t)(end - first);
    return text;
}

static inline string string_character(string text, size_t at) {
    return string_part(text, at, at + character_length(text.data + at));
}

static inline bool string_equal(string a, string b) {
    return a.length == b.length && (!a.length || memcmp(a.data, b.data, a.length) == 0);
}

static inline bool string_is(string text, const char *other) {
    return string_equal(text, string_of(other));
}

char jinja_marks(string text, size_t at);
size_t jinja_character_count(job *j, string text);

/* Appending leaves other copies of `*out` as they are, and takes amortized time in proportion to
 * what is added. */
void jinja_append(job *j, string *out, string more);
void jinja_append_code(job *j, string *out, int32_t code, char marks);
/* For short results, such as a number. */
void jinja_append_format(job *j, string *out, const char *format, ...) PRINTF_LIKE(3);

/* The offset of `part` at or after `from`, or -1. */
ptrdiff_t jinja_find(job *j, string text, string part, size_t from);
/* The offset of the last `part`, or -1. */
ptrdiff_t jinja_find_last(job *j, string text, string part);

/* Python's str.isspace. */
bool jinja_is_space(int32_t code);

enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = SIDE_LEFT | SIDE_RIGHT };
/* Strips white space when `characters` is NULL. */
string jinja_strip(job *j, string text, const string *characters, int sides);

/* Replaces every occurrence when `most` is negative. */
string jinja_replace(job *j, string text, string from, string to, int64_t most);
string jinja_escape_html(job *j, string text);

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE, /* Python's: a word starts after anything but a letter */
    CASE_WORDS, /* Jinja's title filter: after a space, a hyphen or an opening bracket */
} letter_case;

string jinja_change_case(job *j, string text, letter_case wanted);
