/* How each family of models writes its reasoning and its tool calls. The parser and the constraint
 * both work from these descriptions. A text is a pattern (tags.h) unless it says otherwise. */
#pragma once

#include <stdbool.h>

enum { MAX_SIGNS = 2, MAX_FORM_END_TOKENS = 2 };

/* A reply is:  [prefix] [start REASONING end]  [prefix] [answer] CONTENT and CALLS */
typedef struct {
    const char *sign; /* plain text, which a template of this form has */
    const char *start, *end;
    const char *prefix;
    /* If it is set, every part is a message with a header, and `end` ends any of them. */
    const char *answer;
    /* Plain text. Stop strings do not apply between these, and a prompt may end with either. */
    const char *opening, *closing;
    const char *inner_token; /* one that must not end the reply, whatever the model's files say */
} reasoning_form;

typedef enum {
    BODY_ARGUMENTS,  /* an object, in the form's notation */
    BODY_MEMBERS,    /* the rest of a JSON object that holds the name and the arguments */
    BODY_PARAMETERS, /* each argument between tags, as bare text if it is a string */
} body_kind;

typedef enum {
    NOTATION_JSON,
    NOTATION_PYTHON, /* (city='Oslo', days=[1, 2], exact=True) */
    NOTATION_GEMMA,  /* {city:QUOTE Oslo QUOTE,days:[1,2]} */
} notation;

typedef enum {
    ID_LONG,     /* call_ and 24 letters and digits */
    ID_SHORT,    /* 9 letters and digits */
    ID_NUMBERED, /* functions.NAME:N, counted through the conversation */
} id_style;

/* CALLS are:  open  before BODY after  {separator  before BODY after}  close */
typedef struct call_form {
    const char *signs[MAX_SIGNS]; /* plain text, all of which a template of this form has */
    const char *open, *separator, *close;
    const char *before, *after;
    body_kind body;
    notation written_in;
    const char *quote;                      /* of NOTATION_GEMMA */
    const char *arguments_key;              /* of BODY_MEMBERS; "arguments" is always understood */
    const char *before_value, *after_value; /* of BODY_PARAMETERS */

    bool at_start; /* calls come only where the content would start, or after a special token */
    bool unmarked; /* no tag sets them apart, so only the name of a known tool does */
    bool single;   /* the model ends its turn after one */
    id_style ids;
    const char *counted_token; /* of ID_NUMBERED: a prompt has one for each earlier call */
    const char *end_tokens[MAX_FORM_END_TOKENS]; /* they end the reply, as the model's own do */
    const char *example; /* plain text, for templates that leave it to us to list the tools */
    const struct call_form *other; /* one that these models write too */
} call_form;

/* From a template's source. One with no sign gets <think> and Hermes's form. */
const reasoning_form *reasoning_form_of(const char *source);
const call_form *call_form_of(const char *source);
