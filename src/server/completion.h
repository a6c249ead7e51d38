/* A completion request while the engine runs it, with one sequence for each choice. */
#pragma once

#include "server/choice.h"

typedef struct completion {
    server *service;
    arena memory;
    completion_request request;
    size_t key_index; /* which of the server's API keys the client sent */
    uint64_t id;
    time_t created;
    double arrived;
    choice *choices; /* the first prompt's, then the next one's */
    int count, unfinished;
    token_usage usage;
    bool started;
    int events; /* sent so far, where the API counts them */
} completion;

/* Reads the request and queues it. Close the completion whether or not this fails. */
bool completion_start(completion *self, server *service, const http_api *api, body_source body,
                      size_t key_index, api_error *why);

/* Takes the outputs that are ready. If none is, it waits up to `timeout_ms` for one. */
bool completion_advance(completion *self, int timeout_ms, api_error *why);

/* Stops whatever still runs. A zeroed completion may be closed too. */
void completion_close(completion *self);
