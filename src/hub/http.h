/* HTTP requests to the hub: redirects, the token, retries and the hub's own headers. */
#pragma once

#include "hub/reporter.h"

enum {
    HTTP_OK = 200,
    HTTP_PARTIAL = 206,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_TIMEOUT = 408,
    HTTP_BAD_RANGE = 416,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_SERVER_ERROR = 500,
};

enum { HEADER_BYTES = 256, UNKNOWN_SIZE = -1 };

typedef struct {
    const char *endpoint;     /* with no slash at its end */
    const char *token;        /* sent to the endpoint's origin only; may be NULL */
    const char *token_source; /* its variable or file */
    const char *ca_file, *ca_folder;
    long head_seconds, get_seconds; /* before a stalled request fails */
    hub_reporter reporter;
    void *curl; /* made on first use */
} http_client;

/* The headers are as the server sent them, so check one before it goes into a path. */
typedef struct {
    long status;
    char commit[HEADER_BYTES], etag[HEADER_BYTES], error_code[HEADER_BYTES];
    int64_t size;                   /* of the whole file, after a HEAD */
    char summary[3 * HEADER_BYTES]; /* "HOST answered HTTP 403 (its reason)" */
    bool had_token;                 /* in the last request of a chain of redirects */
    bool transient;                 /* trying again may help */
    int64_t wait_seconds;           /* before that, if the server has said */
} http_reply;

typedef struct {
    const char *range; /* "FIRST-LAST", or NULL. A server that ignores it answers HTTP_OK */
    /* Gets the body of a successful reply. Returning false ends the transfer. */
    bool (*receive)(void *user, long status, const char *bytes, size_t length);
    void *user;
} http_body;

/* A GET, or a HEAD if `body` is NULL, with its redirects. Any status counts as an answer; it fails
 * when there was none, or only part of one. */
bool http_request(http_client *client, const char *url, const http_body *body, http_reply *reply,
                  infer_error *error);

/* Returns false once `*failures` has reached its limit, or if the server asks for too long a wait.
 * Otherwise it counts one, and sleeps. */
bool http_wait_to_retry(const http_client *client, const http_reply *reply, int *failures);

/* The endpoint for messages: without its scheme, and without any password. */
const char *http_host(const http_client *client);

void http_close(http_client *client);
