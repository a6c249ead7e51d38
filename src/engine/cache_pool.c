#include "engine/cache_pool.h"

#include <string.h>

#include "base/map.h"
#include "base/numbers.h"

/* An entry may be smaller than a page of the system's, whose memory can then go back only together
 * with that of its neighbours. */
enum { MOST_NEIGHBOURS = 64 };

/* Idle entries are in two rings, each from the longest unused on. The empty ones come before all
 * others in the first. */
typedef enum { CHEAP, VALUABLE, RINGS } ring;

typedef struct cache_entry {
    uint64_t serial; /* 0 until it is published */
    int32_t next_in_bucket;
    int32_t users;
    int32_t previous, next; /* in a ring or the stack, while it has no users */
    bool resident;          /* in use, or idle */
    bool shared;
} cache_entry;

static int32_t anchor_of(const cache_pool *self, ring which) {
    return self->count + (int32_t)which;
}

bool cache_pool_init(cache_pool *self, int count, size_t key_bytes, arena *memory,
                     infer_error *error) {
    *self = (cache_pool){.entries = ARENA_NEW(memory, cache_entry, (size_t)count + RINGS, error),
                         .keys = arena_array(memory, (size_t)count, key_bytes, error),
                         .key_bytes = key_bytes,
                         .buckets = ARENA_NEW(memory, int32_t, (size_t)count, error),
                         .count = count,
                         .unused = count,
                         .most_idle = count,
                         .evicted = NO_ENTRY};
    if (!self->entries || !self->keys || !self->buckets)
        return false;
    for (int32_t anchor = count; anchor < count + RINGS; anchor++)
        self->entries[anchor].previous = self->entries[anchor].next = anchor;
    for (int bucket = 0; bucket < count; bucket++)
        self->buckets[bucket] = NO_ENTRY;
    return true;
}

/* ---- Idle entries ---- */

static void link_after(cache_pool *self, int32_t id, int32_t previous) {
    cache_entry *entries = self->entries;
    entries[id].previous = previous;
    entries[id].next = entries[previous].next;
    entries[entries[id].next].previous = id;
    entries[previous].next = id;
    self->idle++;
}

static void unlink_idle(cache_pool *self, int32_t id) {
    cache_entry *entries = self->entries;
    entries[entries[id].previous].next = entries[id].next;
    entries[entries[id].next].previous = entries[id].previous;
    self->idle--;
}

static int32_t first_idle(const cache_pool *self) {
    int32_t cheap = self->entries[anchor_of(self, CHEAP)].next;
    return cheap < self->count ? cheap : self->entries[anchor_of(self, VALUABLE)].next;
}

/* ---- Keys ---- */

static char *key_of(const cache_pool *self, int32_t id) {
    return self->keys + (size_t)id * self->key_bytes;
}

/* The link that points at the entry with this key, or else the one that ends its bucket. */
static int32_t *find_link(const cache_pool *self, const void *key) {
    int32_t *link = &self->buckets[hash_bytes(key, self->key_bytes) % (uint64_t)self->count];
    while (*link != NO_ENTRY && memcmp(key_of(self, *link), key, self->key_bytes) != 0)
        link = &self->entries[*link].next_in_bucket;
    return link;
}

static int32_t clear_idle(cache_pool *self, int32_t id) {
    cache_entry *cleared = &self->entries[id];
    if (cleared->serial)
        *find_link(self, key_of(self, id)) = cleared->next_in_bucket;
    cleared->serial = 0;
    cleared->shared = false;
    unlink_idle(self, id);
    return id;
}

/* ---- Users ---- */

int32_t cache_pool_take(cache_pool *self) {
    int32_t id = self->evicted;
    bool empty_is_idle = self->idle > 0 && !self->entries[first_idle(self)].serial;
    if (empty_is_idle || self->idle == self->unused)
        id = clear_idle(self, first_idle(self));
    else if (id != NO_ENTRY)
        self->evicted = self->entries[id].next;
    else
        id = self->untouched++;
    self->entries[id].users = 1;
    self->entries[id].resident = true;
    self->unused--;
    return id;
}

void cache_pool_release(cache_pool *self, int32_t id, bool valuable) {
    cache_entry *released = &self->entries[id];
    if (--released->users > 0)
        return;
    int32_t anchor = anchor_of(self, valuable || released->shared ? VALUABLE : CHEAP);
    link_after(self, id,
               released->serial ? self->entries[anchor].previous : anchor_of(self, CHEAP));
    self->unused++;
}

static void add_user(cache_pool *self, int32_t id) {
    if (self->entries[id].users++ == 0) {
        unlink_idle(self, id);
        self->unused--;
    }
}

int32_t cache_pool_find(const cache_pool *self, const void *key) {
    return *find_link(self, key);
}

void cache_pool_share(cache_pool *self, int32_t id) {
    add_user(self, id);
    self->entries[id].shared = true;
}

void cache_pool_touch(cache_pool *self, int32_t id) {
    cache_pool_share(self, id);
    cache_pool_release(self, id, true);
}

int32_t cache_pool_publish(cache_pool *self, int32_t id, const void *key) {
    int32_t *link = find_link(self, key);
    if (*link != NO_ENTRY) {
        cache_pool_release(self, id, false);
        add_user(self, *link);
        return *link;
    }
    memcpy(key_of(self, id), key, self->key_bytes);
    self->entries[id].serial = ++self->last_serial;
    self->entries[id].next_in_bucket = NO_ENTRY;
    *link = id;
    return id;
}

uint64_t cache_pool_serial(const cache_pool *self, int32_t id) {
    return self->entries[id].serial;
}

void cache_pool_forget(cache_pool *self, const void *key) {
    int32_t id = cache_pool_find(self, key);
    if (id != NO_ENTRY && self->entries[id].users == 0 && !self->entries[id].shared)
        link_after(self, clear_idle(self, id), anchor_of(self, CHEAP));
}

infer_range cache_pool_trim(cache_pool *self) {
    cache_entry *entries = self->entries;
    infer_range run = {first_idle(self), first_idle(self)};
    while (cache_pool_needs_trimming(self) &&
           (first_idle(self) == run.end || first_idle(self) == run.first - 1)) {
        int32_t id = clear_idle(self, first_idle(self));
        entries[id].resident = false;
        entries[id].next = self->evicted;
        self->evicted = id;
        run = (infer_range){MIN(run.first, id), MAX(run.end, id + 1)};
    }
    for (int i = 0; i < MOST_NEIGHBOURS; i++) {
        run.first -= run.first > 0 && !entries[run.first - 1].resident;
        run.end += run.end < self->count && !entries[run.end].resident;
    }
    return run;
}
