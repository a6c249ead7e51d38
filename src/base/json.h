/* JSON as an immutable tree in an arena. The getters take NULL, so look-ups can be chained. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

enum { JSON_MAX_DEPTH = 64 };

typedef enum { JSON_NULL, JSON_BOOL, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT } json_kind;

/* Strings are valid UTF-8 and end with a NUL, but may hold NULs too. */
typedef struct json {
    const char *key; /* as a member of an object; otherwise NULL */
    uint32_t key_length;
    uint32_t count; /* a string's bytes, or an array's or an object's items */
    union {
        bool boolean;
        double number;
        const char *text;
        const struct json *items; /* in the file's order, repeated keys included */
    };
    int line; /* of the key, or else of the value */
    json_kind kind : 8;
    bool is_integer;     /* a number written with no fraction and no exponent */
    int16_t rounded_off; /* of such a number that fits in 64 bits: its value less `number` */
} json;

/* Also reads what Python writes (Infinity, NaN), and text that starts with a byte order mark.
 * Errors start with `name`, the line and the column. */
const json *json_parse(arena *memory, const char *name, const char *text, size_t length,
                       infer_error *error);

/* Reads only what RFC 8259 allows, less the lone surrogates that it advises against. */
const json *json_parse_strict(arena *memory, const char *name, const char *text, size_t length,
                              infer_error *error);

/* Reads a file of at most `limit` bytes. */
const json *json_read(arena *memory, const char *path, size_t limit, infer_error *error);

// NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name being declared
#define JSON_EACH(item, parent)                                                                    \
    for (const json *item = json_begin(parent), *item##_end = json_end(parent);                    \
         (item) != item##_end; (item)++)
// NOLINTEND(bugprone-macro-parentheses)

static inline bool json_is(const json *node, json_kind kind) {
    return node && node->kind == kind;
}

static inline const json *json_begin(const json *node) {
    return json_is(node, JSON_ARRAY) || json_is(node, JSON_OBJECT) ? node->items : NULL;
}

static inline const json *json_end(const json *node) {
    return node && json_begin(node) ? node->items + node->count : NULL;
}

/* Neither absent nor null. */
static inline bool json_is_set(const json *node) {
    return node && node->kind != JSON_NULL;
}

static inline bool json_is_true(const json *node) {
    return json_is(node, JSON_BOOL) && node->boolean;
}

/* The last member with this key, as in Python, or NULL. It searches, so walk large objects. */
const json *json_get(const json *object, const char *key);

/* NULL unless the node is a string. */
const char *json_text(const json *node);
bool json_text_is(const json *node, const char *text);
bool json_is_c_string(const json *node); /* not empty, and with no NUL in it */

/* Whether both are there, and alike. Objects must have their members in the same order. */
bool json_same(const json *a, const json *b);

/* A string as an object's member. It borrows `key` and `text`. */
json json_text_member(const char *key, const char *text, size_t length);

/* True if the node is a whole number from `least` to `most` that a double holds exactly. */
bool json_integer(const json *node, int64_t least, int64_t most, int64_t *number);

/* The length of the number that RFC 8259 finds at the start of a C string; or 0. */
size_t json_number_length(const char *text);

/* Appends UTF-8 text as a quoted JSON string. */
void json_quote(buffer *out, const char *text, size_t length);
/* The same, without the quotes. */
void json_escape(buffer *out, const char *text, size_t length);
