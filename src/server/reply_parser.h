/* Splits a chat reply, as it streams, into reasoning, content and tool calls:
 *
 *     <think> reasoning </think> content <tool_call> {"name": ..., "arguments": {...}} </tool_call>
 *
 * The result does not depend on how the text is cut into pieces. Space beside a tag is dropped. A
 * special token may be a tag, or part of a string in a call; it is never content or reasoning. */
#pragma once

#include "base/buffer.h"

typedef enum { PART_START, PART_REASONING, PART_CONTENT } reply_part;

/* Follows JSON text, to tell what is inside a string. */
typedef struct {
    bool inside, escaped;
} string_tracker;

/* Start from {.section, .finds_calls}: PART_START, or PART_REASONING if the prompt has opened
 * it, or PART_CONTENT to leave the text whole. */
typedef struct {
    reply_part section;
    bool finds_calls;

    /* The results, which the reader may empty at any time. */
    buffer reasoning, content;
    buffer calls; /* each one's name, then its arguments as the model wrote them; both end in NUL */
    int call_count; /* in all */

    /* Marked text (base/markup.h) whose meaning is not known yet: space, the start of a tag, or
     * calls. The offsets are into it. */
    buffer held;
    size_t start, scanned;
    bool has_reasoning, has_content, after_tag;

    /* The call that is being read, if `call_body` is not 0. */
    size_t call_body; /* just after its tag */
    buffer call_json;
    string_tracker strings;

    /* Calls inside the reasoning, which count only if the reply ends with them. */
    buffer pending_calls;
    int pending_count;
    size_t pending_end;
} reply_parser;

/* Takes marked text that does not end inside a special token. */
void reply_parser_add(reply_parser *self, const char *text, size_t length);
void reply_parser_add_output(reply_parser *self, const infer_output *output);

/* Gives out what was held back. A call that is not valid becomes text. The reply is `complete`
 * unless a limit cut it short. */
void reply_parser_finish(reply_parser *self, bool complete);

/* Fails if memory ran out on the way. After a true result, no result's `data` is NULL. */
bool reply_parser_check(reply_parser *self, infer_error *error);
void reply_parser_free(reply_parser *self);
