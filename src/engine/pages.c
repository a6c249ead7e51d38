#include "engine/pages.h"

#include "base/map.h"
#include "base/numbers.h"

/* One layer's part of a page may be smaller than a page of the system's, whose memory can then go
 * back only together with that of its neighbours. */
enum { MOST_NEIGHBOURS = 64 };

typedef struct {
    prefix_id before;
    int32_t tokens[PAGE_TOKENS];
} content;

typedef struct page {
    content content;
    prefix_id prefix; /* EMPTY_PREFIX until it is published */
    int32_t next_in_bucket;
    int32_t users;
    int32_t previous, next; /* in the ring or the stack, while it has no users */
    bool resident;          /* in use, or idle */
} page;

static void link_after(page_pool *pool, int32_t id, int32_t previous) {
    page *pages = pool->pages;
    pages[id].previous = previous;
    pages[id].next = pages[previous].next;
    pages[pages[id].next].previous = id;
    pages[previous].next = id;
    pool->idle++;
}

static void unlink_idle(page_pool *pool, int32_t id) {
    page *pages = pool->pages;
    pages[pages[id].previous].next = pages[id].next;
    pages[pages[id].next].previous = pages[id].previous;
    pool->idle--;
}

bool pages_init(page_pool *pool, int count, int most_idle, arena *memory, infer_error *error) {
    *pool =
        (page_pool){.count = count, .unused = count, .most_idle = most_idle, .evicted = NO_PAGE};
    pool->pages = ARENA_NEW(memory, page, (size_t)count + 1, error);
    pool->buckets = ARENA_NEW(memory, int32_t, (size_t)count, error);
    if (!pool->pages || !pool->buckets)
        return false;
    pool->pages[count].previous = pool->pages[count].next = count;
    for (int bucket = 0; bucket < count; bucket++)
        pool->buckets[bucket] = NO_PAGE;
    return true;
}

/* The link that points at the page with this content, or else the one that ends its bucket. */
static int32_t *find_link(const page_pool *pool, const content *wanted) {
    int32_t *link = &pool->buckets[hash_bytes(wanted, sizeof *wanted) % (uint64_t)pool->count];
    while (*link != NO_PAGE && memcmp(&pool->pages[*link].content, wanted, sizeof *wanted) != 0)
        link = &pool->pages[*link].next_in_bucket;
    return link;
}

static content content_of(prefix_id before, const int32_t tokens[PAGE_TOKENS]) {
    content made = {.before = before};
    memcpy(made.tokens, tokens, sizeof made.tokens);
    return made;
}

/* The ring has the empty pages first, and then the others, from the longest unused on. */
static int32_t first_idle(const page_pool *pool) {
    return pool->pages[pool->count].next;
}

static int32_t clear_first_idle(page_pool *pool) {
    int32_t id = first_idle(pool);
    page *cleared = &pool->pages[id];
    if (cleared->prefix != EMPTY_PREFIX)
        *find_link(pool, &cleared->content) = cleared->next_in_bucket;
    cleared->prefix = EMPTY_PREFIX;
    unlink_idle(pool, id);
    return id;
}

int32_t pages_take(page_pool *pool) {
    int32_t id = pool->evicted;
    bool empty_is_idle = pool->idle > 0 && pool->pages[first_idle(pool)].prefix == EMPTY_PREFIX;
    if (empty_is_idle || pool->idle == pool->unused)
        id = clear_first_idle(pool);
    else if (id != NO_PAGE)
        pool->evicted = pool->pages[id].next;
    else
        id = pool->untouched++;
    pool->pages[id].users = 1;
    pool->pages[id].resident = true;
    pool->unused--;
    return id;
}

void pages_release(page_pool *pool, int32_t id) {
    if (--pool->pages[id].users > 0)
        return;
    bool worth_keeping = pool->pages[id].prefix != EMPTY_PREFIX;
    link_after(pool, id, worth_keeping ? pool->pages[pool->count].previous : pool->count);
    pool->unused++;
}

infer_range pages_trim(page_pool *pool) {
    page *pages = pool->pages;
    infer_range run = {first_idle(pool), first_idle(pool)};
    while (pages_need_trimming(pool) &&
           (first_idle(pool) == run.end || first_idle(pool) == run.first - 1)) {
        int32_t id = clear_first_idle(pool);
        pages[id].resident = false;
        pages[id].next = pool->evicted;
        pool->evicted = id;
        run = (infer_range){MIN(run.first, id), MAX(run.end, id + 1)};
    }
    for (int i = 0; i < MOST_NEIGHBOURS; i++) {
        run.first -= run.first > 0 && !pages[run.first - 1].resident;
        run.end += run.end < pool->count && !pages[run.end].resident;
    }
    return run;
}

int32_t pages_share(page_pool *pool, prefix_id *prefix, const int32_t tokens[PAGE_TOKENS]) {
    content wanted = content_of(*prefix, tokens);
    int32_t id = *find_link(pool, &wanted);
    if (id == NO_PAGE)
        return NO_PAGE;
    if (pool->pages[id].users++ == 0) {
        unlink_idle(pool, id);
        pool->unused--;
    }
    *prefix = pool->pages[id].prefix;
    return id;
}

void pages_publish(page_pool *pool, int32_t id, prefix_id *prefix,
                   const int32_t tokens[PAGE_TOKENS]) {
    page *filled = &pool->pages[id];
    filled->content = content_of(*prefix, tokens);
    int32_t *link = find_link(pool, &filled->content);
    /* Another sequence may have computed the same page meanwhile; then that one stays. */
    if (*link == NO_PAGE) {
        filled->prefix = ++pool->last_prefix;
        filled->next_in_bucket = NO_PAGE;
        *link = id;
    }
    *prefix = pool->pages[*link].prefix;
}
