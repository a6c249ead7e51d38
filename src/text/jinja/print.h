/* Values as text, formatted as Python formats them. Bytes keep their marks. */
#pragma once

#include "text/jinja/value.h"

/* Python's str. */
string jinja_to_string(job *j, value v);

/* The arguments of Python's json.dumps. */
typedef struct {
    const string *indent; /* NULL for one line */
    string item_separator, key_separator;
    bool ensure_ascii, sort_keys;
} json_style;

string jinja_to_json(job *j, value v, const json_style *style);

/* Python's `format % arguments`, for %s, %r, %d and %%. */
string jinja_format_percent(job *j, string format, list arguments);
/* Python's str.format, for {}, {0} and {name}. */
string jinja_format_braces(job *j, string format, list arguments, const dict *keywords);
