/* A fixed number of entries, such as the pages of the KV cache: who uses them, and what each holds.
 *
 * An entry that is published under a key keeps its content while nobody uses it, until it is needed
 * again. Past a limit, such entries are evicted, so that their memory can go back to the system. */
#pragma once

#include "base/arena.h"

enum { NO_ENTRY = -1 };

typedef struct {
    struct cache_entry *entries; /* [count + 2]; the last two anchor the rings of idle entries */
    char *keys;                  /* [count][key_bytes] */
    size_t key_bytes;
    int32_t *buckets; /* [count], a hash table of the published entries */
    int count, unused;
    int idle, most_idle; /* unused entries that still take memory */
    int32_t evicted;     /* the top of a stack of the entries that no longer do, or NO_ENTRY */
    int32_t untouched;   /* the entries from this one on were never used */
    uint64_t last_serial;
} cache_pool;

/* Keys are compared as bytes, so they must have no padding. */
bool cache_pool_init(cache_pool *self, int count, size_t key_bytes, arena *memory,
                     infer_error *error);

/* An empty entry if there is one, else the longest unused. The pool must have an unused entry. */
int32_t cache_pool_take(cache_pool *self);
/* An entry that is not `valuable`, and was never shared, is evicted before any other. */
void cache_pool_release(cache_pool *self, int32_t id, bool valuable);

/* The entry that is published under the key, or NO_ENTRY. */
int32_t cache_pool_find(const cache_pool *self, const void *key);
/* Becomes a user of an entry that was found. */
void cache_pool_share(cache_pool *self, int32_t id);
/* Makes it the last to be evicted, as if it had been used just now. */
void cache_pool_touch(cache_pool *self, int32_t id);

/* Records what an entry that was taken now holds, and returns the entry to use from now on: if
 * another has the key already, the caller is moved to that one. */
int32_t cache_pool_publish(cache_pool *self, int32_t id, const void *key);
/* Names a published entry's content. It is above 0, and never used for other content. */
uint64_t cache_pool_serial(const cache_pool *self, int32_t id);
/* Empties the entry with this key, if there is one that is unused and was never shared. */
void cache_pool_forget(cache_pool *self, const void *key);

static inline bool cache_pool_needs_trimming(const cache_pool *self) {
    return self->idle > self->most_idle;
}
/* Call it while the above is true. It evicts some idle entries, and returns a run of entries, those
 * included, that need no memory. */
infer_range cache_pool_trim(cache_pool *self);
