/* Conversations as prompts (docs/chat-templates.md), and the markup of their replies. */
#pragma once

#ifndef INFER_H
#error "include <infer.h>, which includes this"
#endif

/* ---- Chat ---- */

typedef struct infer_chat infer_chat;

/* Reads the Jinja chat template at `template_path`; or, when that is NULL, the folder's own, from
 * chat_template.jinja, else chat_template.json, else tokenizer_config.json. It logs which, as a
 * detail. A model with no template gives INFER_OK and NULL. */
infer_status infer_chat_open(const char *folder, const char *template_path,
                             const infer_callbacks *callbacks, infer_chat **chat,
                             infer_error *error);
void infer_chat_close(infer_chat *chat);
/* The Jinja text of the template that serves a request with no tools. */
const char *infer_chat_source(const infer_chat *chat);

/* Gives a conversation's prompt, as token ids. The request's text never becomes a control token.
 * `request` is JSON: a list of messages, or an object with "messages" and, optionally, "tools",
 * "documents", "chat_template_kwargs", "add_generation_prompt" and "continue_final_message"; see
 * docs/chat-templates.md. If the template would leave out a message, a tool or a document, that is
 * an error. Errors call the request `name`. Release `*tokens` with infer_free. */
infer_status infer_chat_tokenize(const infer_chat *chat, const infer_tokenizer *tokenizer,
                                 const char *name, const char *request, size_t length,
                                 int32_t **tokens, size_t *count, infer_error *error);

/* Gives the same prompt as text, for reading: text cannot tell a message from a control token.
 * `*text` ends with a NUL that `*text_length` leaves out. Release it with infer_free. */
infer_status infer_chat_render(const infer_chat *chat, const char *name, const char *request,
                               size_t length, char **text, size_t *text_length, infer_error *error);

/* ---- Markup: how a chat's replies set reasoning and tool calls apart (docs/tools.md) ---- */

/* It is made for one chat request, and serves any number of replies to it. */
typedef struct infer_markup infer_markup;

typedef struct {
    size_t size;
    /* As for infer_chat_tokenize. Only "tools", "tool_choice", "parallel_tool_calls" and
     * "continue_final_message" are read, in the shapes of OpenAI's chat completions. NULL for a
     * request with none of them. */
    const char *request;
    size_t request_length;
    const int32_t *tokens; /* the request's prompt, which may have opened the reasoning */
    size_t token_count;
    /* What the content must be, after any reasoning and in place of any calls; may be NULL. */
    const struct infer_constraint *format;
} infer_markup_options;

void infer_markup_options_init(infer_markup_options *options, size_t size);

/* The chat's template decides the form of the markup. If the request has strict tools, forces a
 * call, limits their number or has a format, this also compiles its constraint. It borrows nothing
 * from the options. Give the result to a request as its `markup`, and to infer_reply_open. */
infer_status infer_markup_create(const infer_chat *chat, const infer_tokenizer *tokenizer,
                                 const infer_markup_options *options, infer_markup **markup,
                                 infer_error *error);
void infer_markup_close(infer_markup *markup);
