/* The lines of a file of requests. */
#pragma once

#include "base/json.h"

enum { HASH_DIGITS = 16 };

typedef struct {
    const char *next, *end; /* what is still to read */
    const char *text;       /* the current line, with no space around it */
    size_t length, number;
} line_reader;

typedef struct {
    char text[HASH_DIGITS + 1];
} line_hash;

/* Moves to the next line that is not blank. */
bool lines_next(line_reader *lines);

/* The current line as a JSON object, or NULL. */
const json *lines_parse(const line_reader *lines, arena *memory, infer_error *error);

/* It ties a result to the text of its request. */
line_hash lines_hash(const line_reader *lines);
