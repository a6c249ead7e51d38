/* The markup of the replies to one chat request: its template's forms, fitted to its tokenizer, its
 * tools and its prompt. */
#pragma once

#include "markup/forms.h"
#include "markup/tags.h"
#include "markup/tools.h"

enum { MAX_CALL_FORMS = 2 };

/* A call_form, with its patterns resolved. */
typedef struct {
    const call_form *form;
    const char *first, *next; /* all that comes before a first call's body, and a later one's */
    const char *open, *separator, *before, *after, *close;
    const char *before_value, *after_value, *quote;
} call_tags;

/* Immutable once it is made, so threads may share it. */
typedef struct infer_markup {
    arena memory, request_tree;
    const tokenizer *vocabulary;
    tool_set tools;
    reasoning_form reasoning; /* with its patterns resolved */
    call_tags calls[MAX_CALL_FORMS];
    int call_form_count;
    const char *tags; /* as in a text_cursor */

    bool opened;      /* the prompt has opened the reasoning */
    bool may_reason;  /* the reply may open it */
    bool continues;   /* the prompt ends inside the answer */
    bool constrained; /* the patterns then have their usual spelling alone, as the reply does */
    bool has_format;  /* the content follows a response format, so no tag is sought in it */
    bool keeps_space; /* the space at its start belongs to the format too */

    infer_constraint *constraint; /* NULL unless it is `constrained` */
    size_t earlier_calls;
    int32_t end_tokens[MAX_FORM_END_TOKENS], inner_token; /* -1 where there is none */
} markup;

/* As infer_markup_create. */
markup *markup_create(const infer_chat *templates, const tokenizer *vocabulary,
                      const infer_markup_options *options, infer_error *error);
void markup_close(markup *self);
