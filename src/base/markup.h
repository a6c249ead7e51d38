/* The commonest tags in a chat reply, and marked text: UTF-8 in which each special token stands
 * between two bytes that UTF-8 never uses, so that a parser can see what the user must not. */
#pragma once

#include "base/buffer.h"

#define REASONING_START "<think>"
#define REASONING_END "</think>"
#define CALL_START "<tool_call>"
#define CALL_END "</tool_call>"

#define SPECIAL_START '\xfe'
#define SPECIAL_END '\xff'

bool markup_is_tag(const char *text, size_t length);
bool markup_is_space(char c);

/* Whether the text ends with the tag, but for space. */
bool markup_ends_with(const char *text, size_t length, const char *tag);

void markup_append_special(buffer *marked, const char *spelling, size_t length);

/* The length of the special token that starts here, with its marks; or else 1. */
size_t markup_unit_length(const char *marked);

/* Appends an output's text and its special tokens, as marked text. */
void markup_append_output(buffer *out, const infer_output *output);
