/* Changes to config.json that are made as it is read. docs/models.md has the rules. */
#pragma once

#include "checkpoint/config.h"

/* Reads a JSON object of overrides. Its nodes have no line, which tells them from the file's. */
const json *overrides_parse(arena *memory, const char *text, infer_error *error);

/* The file's object with the overrides, or NULL. */
const json *overrides_apply(arena *memory, const json *file, const json *overrides,
                            infer_error *error);

/* Warns of each key that may be mistyped: neither `file` nor the defaults of `c` have it. */
void overrides_warn_of_new_keys(const config *c, const json *file, const json *overrides);
