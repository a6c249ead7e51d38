/* What tells one HTTP API from another. Each rewrites its requests as those of chat completions,
 * which is the server's one form of a conversation, and writes a reply's blocks in its own shape.
 */
#pragma once

#include "server/conversation.h"
#include "server/fields.h"

struct completion;

/* A field of chat completions, and what another API calls it. */
typedef struct {
    const char *chat_name, *own_name;
} field_alias;

typedef struct {
    api_endpoint endpoint;
    /* Writes the members that replace or join the request's own. NULL if it needs none. */
    bool (*translate)(const json *request, conversation *out);
    const field_alias *aliases; /* for errors; they end with a zeroed one. May be NULL */
    /* Appends the members that every reply repeats from its request. May be NULL. */
    void (*format_settings)(buffer *out, const json *request);

    /* For a completion that has finished. */
    void (*format_reply)(buffer *out, struct completion *self);
    /* Appends server-sent events for what has not been sent, and the last ones if it has finished.
     */
    void (*format_events)(buffer *out, struct completion *self);
    /* The last event of a stream that failed. */
    void (*format_failure)(buffer *out, struct completion *self, const api_error *why);
    void (*format_error)(buffer *out, const api_error *why);
} http_api;

extern const http_api COMPLETIONS_API, CHAT_API, RESPONSES_API, MESSAGES_API, TOKENIZER_API;

/* responses_request.c and messages_request.c. */
bool responses_translate(const json *request, conversation *out);
bool messages_translate(const json *request, conversation *out);
