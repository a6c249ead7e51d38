/* Downloads one blob. */
#pragma once

#include "hub/http.h"

typedef struct {
    const char *label; /* for messages */
    const char *url;
    const char *etag; /* its SHA-256, or else its SHA-1 as a Git blob */
    int64_t size;     /* or UNKNOWN_SIZE */
    const char *path;
} remote_file;

/* Does nothing if `path` is there with the right size. Otherwise it sets `*is_new`, resumes
 * PATH.incomplete, checks its size and hash, and renames it. The caller holds the blob's lock. */
bool download_blob(http_client *client, const remote_file *remote, bool *is_new,
                   infer_error *error);
