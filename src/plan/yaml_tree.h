/* Reads one YAML document into the tree that JSON uses. */
#pragma once

#include "base/json.h"

/* Follows anchors and `<<`, and gives plain scalars their types. An empty file is null. */
const json *yaml_tree_parse(arena *memory, const char *name, const char *text, size_t length,
                            infer_error *error);

/* The same, but digits stay text: 007 may be a name, and a double would round a long seed. */
const json *yaml_tree_parse_without_numbers(arena *memory, const char *name, const char *text,
                                            size_t length, infer_error *error);

/* For any fault in a file: text copied from a web page may have no-break spaces, which it then
 * names. */
void yaml_tree_explain(const char *text, size_t length, infer_error *error);
