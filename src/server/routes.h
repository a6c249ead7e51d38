/* The handler of each path. Nothing here knows the HTTP library. */
#pragma once

#include "server/completion.h"

/* One request and its reply. */
typedef struct {
    server *service;
    connection *client;
    const struct route *route;
    const char *rest; /* of the path, after the route's own; only while it is being handled */
    size_t key_index; /* which of the server's API keys it sent */
    buffer body;
    api_error why;
    bool failed;

    const char *content_type;
    buffer reply;
    bool streaming; /* more is to come, from exchange_continue */
    completion completion;
} http_exchange;

typedef struct route {
    const char *method, *path; /* a path that ends with a slash takes any rest */
    bool (*handle)(http_exchange *http);
    const http_api *api; /* NULL if it reads no body, and has OpenAI's errors */
    bool needs_no_key;
} route;

const route *route_find(const char *path);
/* NULL unless the path is one that makes completions. */
const http_api *route_find_completion_api(const char *path);

/* Puts why it failed in place of the reply, in the shape of the route's API. */
void exchange_format_error(http_exchange *http);

/* Waits for more of a stream, and appends it to the reply. False if nothing more can be sent. */
bool exchange_continue(http_exchange *http);
