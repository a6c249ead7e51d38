/* The pages of the KV cache: who uses them, and which prefix of tokens each one holds.
 *
 * A page that nobody uses keeps its content until it is needed again, so a later sequence that
 * starts with the same tokens can share it. Past a limit, the oldest such pages are evicted, so
 * that their memory can go back to the system. */
#pragma once

#include "backend/backend.h"
#include "base/arena.h"

/* Names a run of whole pages from position 0. No name is ever used for two different runs. */
typedef uint64_t prefix_id;
enum { EMPTY_PREFIX = 0, NO_PAGE = -1 };

typedef struct {
    struct page *pages; /* [count + 1]; the last one anchors the ring of idle pages */
    int32_t *buckets;   /* [count], a hash table of the pages that hold a prefix */
    int count, unused;
    int idle, most_idle; /* unused pages that still take memory */
    int32_t evicted;     /* the top of a stack of the pages that no longer do, or NO_PAGE */
    int32_t untouched;   /* the pages from this one on were never used */
    prefix_id last_prefix;
} page_pool;

bool pages_init(page_pool *pool, int count, int most_idle, arena *memory, infer_error *error);

/* An empty page if there is one, else the longest unused. The pool must have an unused page. */
int32_t pages_take(page_pool *pool);
void pages_release(page_pool *pool, int32_t id);

static inline bool pages_need_trimming(const page_pool *pool) {
    return pool->idle > pool->most_idle;
}
/* Call it while the above is true. It evicts some of the longest unused pages, and returns a run of
 * pages, those included, that need no memory. */
infer_range pages_trim(page_pool *pool);

/* Takes the page that holds `tokens` after `*prefix`, and extends `*prefix`; or gives NO_PAGE. */
int32_t pages_share(page_pool *pool, prefix_id *prefix, const int32_t tokens[PAGE_TOKENS]);

/* Records that a page now holds `tokens` after `*prefix`, and extends `*prefix`. */
void pages_publish(page_pool *pool, int32_t id, prefix_id *prefix,
                   const int32_t tokens[PAGE_TOKENS]);
