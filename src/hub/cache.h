/* One model's place in the cache, in huggingface_hub's layout:
 *
 *     models--OWNER--NAME/refs/REVISION            the commit that a branch or tag named
 *     models--OWNER--NAME/blobs/ETAG[.incomplete]  a file's bytes
 *     models--OWNER--NAME/snapshots/COMMIT/FILE    a relative link to a blob, or else the file
 *     models--OWNER--NAME/.no_exist/COMMIT/FILE    marks a file that the commit lacks
 *     models--OWNER--NAME/trees/COMMIT.json        lists the commit's files; we only read it
 *     .locks/models--OWNER--NAME/ETAG.lock         held with flock while a blob is written
 *
 * Callers check the names of files and etags before they come here. */
#pragma once

#include "base/json.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

typedef struct {
    arena *memory;
    const char *root, *locks;
    const char *revision;
    const char *commit, *snapshot; /* NULL until the cache or the hub tells which commit it is */
    bool holds_reference;          /* the revision is not to be pointed at a new commit yet */
    const json *listing;           /* the commit's files, as an object's keys; or NULL */
} hub_cache;

typedef enum {
    CACHE_UNKNOWN,
    CACHE_PRESENT,
    CACHE_ABSENT,         /* the commit has no such file */
    CACHE_NOT_DOWNLOADED, /* the commit has it */
} cache_state;

bool is_hex(const char *text, size_t digits);
/* The length of the name that `text` starts with: an owner, a model or an etag. 0 for none. */
size_t plain_name_length(const char *text);
bool is_plain_name(const char *text);

bool cache_open(hub_cache *cache, arena *memory, const char *name, const char *revision,
                infer_error *error);
/* Makes the commit's snapshot folder, and points the revision at it. */
bool cache_set_commit(hub_cache *cache, const char *commit, infer_error *error);
/* Makes the commit unknown, unless it is the revision. From then on only cache_write_reference
 * points the revision at another. */
void cache_forget_commit(hub_cache *cache);
bool cache_write_reference(const hub_cache *cache, infer_error *error);

bool cache_has(const hub_cache *cache, const char *file);
cache_state cache_state_of(const hub_cache *cache, const char *file);
bool cache_mark_absent(const hub_cache *cache, const char *file, infer_error *error);

/* The path for a blob, with its folder made; or NULL. */
const char *cache_blob(const hub_cache *cache, const char *etag, infer_error *error);
/* Waits for a blob's lock. Returns a descriptor to close, or -1. */
int cache_lock(const hub_cache *cache, const char *etag, const char *file,
               const infer_callbacks *callbacks, infer_error *error);
/* Puts a blob in the snapshot, as a link if it can be one. Otherwise a new blob is moved there, and
 * an older one, which other snapshots may link to, is copied. */
bool cache_add(const hub_cache *cache, const char *file, const char *etag, bool is_new,
               infer_error *error);
