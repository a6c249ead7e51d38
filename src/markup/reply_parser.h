/* Splits a chat reply, as it streams, into reasoning, content and tool calls.
 *
 * The result does not depend on how the text is cut into outputs. Space beside a tag is dropped. A
 * special token may be a tag, or part of a string in a call; it is never content or reasoning. */
#pragma once

#include "markup/call_reader.h"
#include "markup/parsed_reply.h"

typedef enum {
    SECTION_START, /* of the reply, or of what follows its reasoning */
    SECTION_REASONING,
    SECTION_CONTENT,
} reply_part;

typedef struct infer_reply {
    const markup *rules;
    parsed_reply out;

    buffer marked;    /* the whole reply, as marked text (base/markup.h) */
    text_cursor text; /* in it */
    size_t held;      /* from here to the cursor, it is not known yet what the text is */
    bool complete;    /* the model, and not a limit, has ended the reply */

    reply_part section;
    bool may_reason;
    bool after_tag;
    bool new_message; /* the next text is parted from that of earlier messages */

    /* The call that is being read, if `in_call`. */
    call_reader call;
    bool in_call;
    bool after_call; /* the next of its list, or the list's end, may follow */
    size_t body;     /* where its body starts */
    size_t streamed; /* bytes of its arguments; 0 until the stream is told of it */
    size_t reread;   /* bytes of calls that failed, in all */

    size_t proposals_end; /* of the calls inside the reasoning */
} reply_parser;

/* It borrows the markup. Free the parser even if this fails. */
bool reply_parser_init(reply_parser *self, const markup *rules, infer_error *error);
/* As infer_reply_add. The results are in `out.info`. */
bool reply_parser_add(reply_parser *self, const infer_output *output, infer_error *error);
void reply_parser_free(reply_parser *self);
