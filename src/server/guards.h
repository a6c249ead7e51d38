/* Who may use the server. Each check takes a header's value, or NULL if the request has none. */
#pragma once

#include "server/api_error.h"

typedef struct {
    const char *const *names;
    size_t count;
} name_list;

typedef struct {
    name_list keys;           /* any will do, and none is empty; with no keys, all may enter */
    const char *host;         /* that it listens on, as the user wrote it */
    name_list hosts, origins; /* the others that are allowed */
    uint64_t max_body;
} guards;

/* Browsers send an Origin with every request by which a page could drive the server. */
bool guards_check_origin(const guards *self, const char *origin, api_error *why);

/* A page can point its own name at this machine (DNS rebinding), and so have the server's origin.
 * It cannot know a key, so with one, any name will do. */
bool guards_check_host(const guards *self, const char *host, api_error *why);

/* Anthropic's clients send it as x-api-key. Either header will do, on any path.
 * If a key matches, `*key_index` says which. */
bool guards_check_key(const guards *self, const char *authorization, const char *api_key,
                      size_t *key_index, api_error *why);

/* Browsers ask before they post JSON to another origin, but not before a form or plain text. */
bool guards_check_content_type(const char *type, api_error *why);

/* A body that is sent in chunks states no length, so its size is checked as it grows. */
bool guards_check_length(const guards *self, const char *content_length, api_error *why);
bool guards_check_size(const guards *self, uint64_t bytes, api_error *why);
