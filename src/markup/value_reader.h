/* Reads one value as it arrives, checks it, and writes it as JSON. JSON stays as the model wrote
 * it, except that control characters in its strings are escaped. */
#pragma once

#include "base/json.h"
#include "markup/forms.h"
#include "markup/tags.h"

typedef enum {
    EXPECT_VALUE,
    EXPECT_KEY,
    EXPECT_COLON,
    EXPECT_COMMA, /* or the closing bracket */
} expected_token;

/* Start from the first three members. */
typedef struct {
    notation written_in;
    const char *raw_quote; /* of strings that have no escapes; may be NULL */
    bool is_arguments;     /* the value must be an object, which Python writes as keywords */

    expected_token expected;
    const char *quote; /* that ends the string which is being read, or NULL */
    bool just_opened;  /* a bracket came last, so its closing one may follow */
    int depth;
    struct {
        char closer;
        bool is_object;
    } open[JSON_MAX_DEPTH];
    /* In the output: the outermost object's latest whole key, and the start of any after it. */
    size_t key_start, key_end, next_key;
} value_reader;

/* Reads as far as it can. */
read_result value_read(value_reader *self, text_cursor *text, buffer *out);

/* Ends whatever is open inside the outermost object. */
void value_close_inner(value_reader *self, buffer *out);

/* Appends marked text as it stands in a JSON string, with its special tokens spelled out. */
void value_escape(buffer *out, span marked);
