/* Writing names, ids and trees into JSON and other documents. */
#pragma once

#include "base/json.h"

bool is_utf8(const char *text, size_t length);

/* Appends a copy of `text` that any document can hold: control characters and bytes that are not
 * UTF-8, which a path may have, become question marks. */
void format_printable(buffer *out, const char *text);
/* Appends the same, with each of the ASCII `signs` put through the format `escape`. */
void format_escaped(buffer *out, const char *text, const char *signs, const char *escape);
/* Appends the same as a JSON string, or null for NULL. */
void format_json_text(buffer *out, const char *text);
/* Appends UTF-8 text, unchanged, as a JSON string; or null for NULL. */
void format_json_string(buffer *out, const char *text);

/* Appends a token as a JSON string. Part of a character is not text, so it is written as OpenAI
 * does: "bytes:\xe2\x82". */
void format_token_bytes(buffer *out, const char *bytes, size_t length);
void format_token(buffer *out, const infer_tokenizer *tokenizer, int32_t token);

/* Appends a tree as JSON on one line, which parses back to the same tree. NULL is null. */
void format_json_tree(buffer *out, const json *node);
/* Appends `*separator` and an object's member, and leaves a comma as the next separator. */
void format_json_member(buffer *out, const char **separator, const json *member);

/* A string's own text, or any other value as JSON; NULL for a lack of memory. */
const char *format_json_value(arena *memory, const json *node, infer_error *error);

/* Appends the ids as a JSON array. */
void format_ids(buffer *out, const int32_t *ids, size_t count);

/* Appends whole calls as the "tool_calls" of an OpenAI message. */
void format_tool_calls(buffer *out, const infer_tool_call *calls, size_t count);
