/* A completion request while the engine runs it, with one sequence for each choice. */
#pragma once

#include "server/logprobs.h"
#include "server/protocol.h"

typedef struct {
    const request_prompt *prompt;
    infer_request *sequence;
    prompt_scores scores; /* `rows` is NULL unless they are wanted */
    bool started;
    infer_finish finish;
    infer_reply *reply; /* of a chat */

    /* What has not been sent yet. */
    buffer reasoning, content;
    buffer calls; /* in a stream: the items of its "tool_calls" */
    logprob_lists logprobs;
    bool role_sent, finish_sent;
} choice;

typedef struct {
    server *service;
    arena memory;
    completion_request request;
    uint64_t id;
    time_t created;
    double arrived;
    choice *choices; /* the first prompt's, then the next one's */
    int count, unfinished;
    token_usage usage;
    bool started;
} completion;

/* Parses the request and queues it. Close the completion whether or not this fails. */
bool completion_start(completion *self, server *service, bool is_chat, const buffer *body,
                      api_error *why);

/* Takes the outputs that are ready. If none is, it waits up to `timeout_ms` for one. */
bool completion_advance(completion *self, int timeout_ms, api_error *why);

size_t choice_unsent_bytes(const choice *c);

/* Stops whatever still runs. A zeroed completion may be closed too. */
void completion_close(completion *self);
