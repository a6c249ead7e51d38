/* One model's place in the cache, in huggingface_hub's layout:
 *
 *     models--OWNER--NAME/refs/REVISION            the commit that a branch or tag named
 *     models--OWNER--NAME/blobs/ETAG[.incomplete]  a file's bytes
 *     models--OWNER--NAME/snapshots/COMMIT/FILE    a relative link to a blob
 *     models--OWNER--NAME/.no_exist/COMMIT/FILE    marks a file that the commit lacks
 *     .locks/models--OWNER--NAME/ETAG.lock         held with flock while a blob is written
 *
 * Callers check the names of files and etags before they come here. */
#pragma once

#include "base/arena.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

typedef struct {
    arena *memory;
    const char *root, *locks;
    const char *revision;
    const char *commit, *snapshot; /* NULL until the cache or the hub tells which commit it is */
} hub_cache;

bool is_hex(const char *text, size_t digits);

bool cache_open(hub_cache *cache, arena *memory, const char *name, const char *revision,
                infer_error *error);
/* Makes the commit's snapshot folder, and points the revision at it. */
bool cache_set_commit(hub_cache *cache, const char *commit, infer_error *error);

bool cache_has(const hub_cache *cache, const char *file);
bool cache_knows_absent(const hub_cache *cache, const char *file);
bool cache_mark_absent(const hub_cache *cache, const char *file, infer_error *error);

/* The path for a blob, with its folder made; or NULL. */
const char *cache_blob(const hub_cache *cache, const char *etag, infer_error *error);
/* Waits for a blob's lock. Returns a descriptor to close, or -1. */
int cache_lock(const hub_cache *cache, const char *etag, const char *file,
               const infer_callbacks *callbacks, infer_error *error);
bool cache_link(const hub_cache *cache, const char *file, const char *etag, infer_error *error);
