/* Splits a chat reply, as it streams, into reasoning, content and tool calls:
 *
 *     <think> reasoning </think> content <tool_call> {"name": ..., "arguments": {...}} </tool_call>
 *
 * The result does not depend on how the text is cut into pieces. Space beside a tag is dropped. A
 * special token may be a tag, or part of a string in a call; it is never content or reasoning. */
#pragma once

#include "base/buffer.h"

typedef enum { MESSAGE_START, MESSAGE_REASONING, MESSAGE_CONTENT } message_section;

/* Follows JSON text, to tell what is inside a string. */
typedef struct {
    bool inside, escaped;
} string_tracker;

/* Start from {.section, .finds_calls}: MESSAGE_START, or MESSAGE_REASONING if the prompt has opened
 * it, or MESSAGE_CONTENT to leave the text whole. */
typedef struct {
    message_section section;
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
} message;

/* Takes marked text that does not end inside a special token. */
void message_add(message *self, const char *text, size_t length);
void message_add_output(message *self, const infer_output *output);

/* Gives out what was held back. A call that is not valid becomes text. The reply is `complete`
 * unless a limit cut it short. */
void message_finish(message *self, bool complete);

/* Fails if memory ran out on the way. After a true result, no result's `data` is NULL. */
bool message_check(message *self, infer_error *error);
void message_free(message *self);
