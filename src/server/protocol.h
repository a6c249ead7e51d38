/* What a request for a completion asks for, read from its body and checked. */
#pragma once

#include "server/request_body.h"

typedef struct {
    const int32_t *tokens;
    size_t count;
    const char *text; /* to echo; NULL when that is not asked for */
    size_t text_length;
} request_prompt;

typedef struct {
    const http_api *api;
    const char *settings; /* that its API repeats in each reply, as members of a JSON object */
    bool is_chat;         /* of any API that takes a conversation */
    bool streamed, streams_usage, echoes;
    infer_constraint *format;      /* NULL for free text */
    infer_markup *markup;          /* of a chat */
    infer_request_options options; /* with no prompt */
    request_prompt *prompts;
    int prompt_count;
    int prompt_logprobs; /* -1 for none */
    int n;               /* choices for each prompt */
} completion_request;

/* The request lives in `memory`, and does not borrow the body. Close it even if this fails. */
bool completion_request_read(completion_request *self, server *service, const http_api *api,
                             body_source source, arena *memory, api_error *why);
void completion_request_close(completion_request *self);
