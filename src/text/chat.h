/* A conversation to its prompt, through the model's chat template, as transformers does it. */
#pragma once

#include "base/json.h"
#include "text/jinja/syntax.h"
#include "text/tokenizer.h"

typedef struct {
    const char *name;
    const node *syntax; /* NULL if there is no such template */
    bool names_developer;
    const char *source;
    /* A call as its model writes one, to show if the template has no list of tools; or NULL. */
    const char *call_example;
} chat_template;

/* Whether a template's source has the role "developer" as a string. */
bool chat_names_developer(span source);

/* Immutable once open, so threads may share it. */
typedef struct infer_chat {
    arena memory;
    chat_template usual, for_tools;
    dict special_tokens; /* bos_token and the like */
    bool sorts_tools;
} chat;

/* As infer_chat_open. */
bool chat_open(const char *folder, const char *template_path, const infer_callbacks *callbacks,
               chat **opened, infer_error *error);
void chat_close(chat *self);

static inline const chat_template *chat_template_for(const chat *self, bool has_tools) {
    return has_tools && self->for_tools.syntax ? &self->for_tools : &self->usual;
}

/* Parses a request as infer_chat_tokenize takes it. */
const json *chat_parse_request(arena *memory, const char *name, span request, infer_error *error);

typedef struct {
    buffer text;
    buffer plain;  /* ascending infer_ranges: the bytes that came from the request */
    buffer strict; /* and those of them that came from a tool */
    buffer turns;  /* made-up turns of every role, which show the template's markers */
} chat_prompt;

/* `request` is as for infer_chat_tokenize. Free the prompt even after a failure. */
bool chat_render(const chat *self, const char *name, span request, chat_prompt *prompt,
                 infer_error *error);

/* How to encode it, so that what came from the request stays text. */
encode_options chat_prompt_options(const chat_prompt *prompt);
void chat_prompt_free(chat_prompt *prompt);
