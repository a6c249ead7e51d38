/* Reads one tool call as it arrives, from its body to the tags after it. */
#pragma once

#include "markup/markup.h"
#include "markup/value_reader.h"

typedef enum {
    CALL_AT_MEMBER,
    CALL_IN_MEMBER,
    CALL_AFTER_MEMBER,
    CALL_AT_PARAMETER,
    CALL_IN_PARAMETER,
    CALL_IN_ARGUMENTS,
    CALL_AT_END,
    CALL_ENDED,
} call_step;

typedef enum { MEMBER_NAME, MEMBER_ARGUMENTS, MEMBER_OTHER } member_kind;

/* A zeroed reader may be started, any number of times. */
typedef struct {
    const tool_set *tools;
    const call_tags *tags;
    call_step step;

    buffer name, arguments; /* the arguments are JSON, and only grow */
    const chat_tool *tool;  /* NULL until the name is that of a known one */
    bool has_arguments;     /* all of them */
    value_reader value;
    buffer scratch;

    member_kind member;
    bool has_others; /* members that might be meant as the arguments */

    /* The parameter that is being read. */
    unsigned kinds;
    size_t value_start;
    bool is_string;
    buffer key;
} call_reader;

/* `name` is empty if the body has it. */
void call_start(call_reader *self, const tool_set *tools, const call_tags *tags, span name);

/* Reads as far as it can. A reply is `complete` if the model, and not a limit, has ended it. */
read_result call_read(call_reader *self, text_cursor *text, bool complete);

/* How much of the arguments a stream may have before the call has ended: all but their last
 * brace, so that call_abandon can still add to them. */
size_t call_streamable_bytes(const call_reader *self);

/* Makes a JSON object of the arguments so far, and marks it as incomplete. */
void call_abandon(call_reader *self);

bool call_reader_check(call_reader *self, infer_error *error);
void call_reader_free(call_reader *self);
