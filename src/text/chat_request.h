/* A request on its way through a template. Private to the chat_*.c files:
 *
 *     chat_render.c    the template's variables, and the prompt
 *     chat_messages.c  from the messages that clients send to those that templates expect
 *     chat_tools.c     a tool loop, for templates that cannot show all of one
 *     chat_probe.c     trial renders, which show what a template reads and what it leaves out */
#pragma once

#include "text/chat.h"

#define KEY(name) string_value(STRING(name))

/* Follows a message that is to be continued, and shows where to cut the prompt. Its space shows
 * whether the template trims the message. */
#define CUT_TAG "48206139755 "

/* What a message's content, or a call's arguments, may be. */
typedef enum { FORM_TEXT, FORM_PARTS, FORM_OBJECT, FORM_LIST, FORM_COUNT } content_form;

typedef enum {
    ROLE_USER,
    ROLE_SYSTEM,
    ROLE_DEVELOPER,
    ROLE_ASSISTANT,
    ROLE_TOOL,
    ROLE_COUNT
} role_kind;

/* How a template wants an assistant's turn that only calls tools. */
typedef struct {
    bool text_arguments, null_content;
    bool one_at_a_time; /* it shows only one call in a turn */
} call_style;

/* Where a template looks for an assistant's reasoning. */
typedef enum {
    REASONING_UNPROBED,
    REASONING_AS_GIVEN, /* in "reasoning" or "reasoning_content", if anywhere */
    REASONING_IN_THINKING,
    REASONING_IN_PART, /* of the content, with the type "thinking" */
} reasoning_style;

/* A part of the request, such as "a tool call of" "messages" [3], that must reach the prompt. */
typedef struct {
    const char *part, *list;
    size_t index;
    bool about_tools;
} traced_part;

typedef struct {
    const chat *self;
    const chat_template *template;
    const json *request, *messages;
    bool continues;          /* the last message, in place of a new turn */
    bool fills_descriptions; /* of the tools that have none */
    string output;
    buffer *turns; /* as in chat_prompt */

    /* The results of probes so far. */
    bool probed[ROLE_COUNT][FORM_COUNT], reads[ROLE_COUNT][FORM_COUNT];
    bool calls_probed;
    call_style calls;
    reasoning_style reasoning;

    bool is_probe;  /* its messages go to the template as they are */
    buffer *traced; /* of traced_part, in the render that looks for what is left out */
} rendering;

/* ---- chat_render.c ---- */

/* Its strings get `marks`. */
value chat_value(job *j, const json *from, char marks);
/* A job's work: fills the output of a rendering. */
void chat_run_template(job *j, void *user);

/* ---- chat_messages.c ---- */

value chat_convert_messages(job *j, rendering *r);

/* ---- chat_tools.c ---- */

/* If the template needs it, gives each of a turn's calls a turn of its own, before its result. */
list chat_split_calls(job *j, rendering *r, list messages);
/* If the template would lose the system message, puts it at the start of the user's last one. */
value chat_keep_system(job *j, rendering *r, value messages);
/* Gives an empty description to each tool that has none. */
void chat_fill_descriptions(job *j, value tools);
/* If the template leaves that to its caller, lists the tools in the system message. */
value chat_list_tools(job *j, const rendering *r, value messages, value tools);

/* ---- chat_probe.c ---- */

bool chat_reads_form(job *j, rendering *r, role_kind role, content_form form);
call_style chat_call_style(job *j, rendering *r);
reasoning_style chat_reasoning_style(job *j, rendering *r);
/* Whether it shows the system message only when a user's turn comes last. */
bool chat_loses_system(job *j, rendering *r);
/* Fills the rendering's `turns`. */
void chat_sample_turns(job *j, const rendering *r);

/* Renders again, with a numbered tracer in place of each part, and refuses a request of which the
 * template leaves something out. */
void chat_check_complete(job *j, rendering *r);
/* The next tracer, in that form. */
value chat_trace(job *j, rendering *r, traced_part part, content_form form);
