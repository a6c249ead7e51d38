/* What a request for a completion asks for, read from its body and checked. */
#pragma once

#include "server/state.h"

enum { MAX_COMPLETIONS = 128 }; /* `n` times the prompts */

typedef struct {
    const int32_t *tokens;
    size_t count;
    const char *text; /* to echo; NULL when that is not asked for */
    size_t text_length;
} request_prompt;

typedef struct {
    bool is_chat, streamed, streams_usage, echoes;
    infer_markup *markup; /* of a chat; the caller closes it, even after a failure */
    infer_request_options options; /* with no prompt */
    request_prompt *prompts;
    int prompt_count;
    int n; /* choices for each prompt */
} completion_request;

/* `is_chat` is set by the caller. The request lives in `memory`, and does not borrow the body. */
bool completion_request_read(completion_request *self, const server *service, const buffer *body,
                             arena *memory, api_error *why);
