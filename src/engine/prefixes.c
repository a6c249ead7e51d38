/* Finds what the cache has of a sequence's start, and publishes what a sequence adds to it. */
#include "base/numbers.h"
#include "engine/cache.h"

/* A fork is worth a checkpoint if that would save this many tokens. */
enum { LEAST_FORK_GAIN = 4 * PAGE_TOKENS };

prefix_id prefix_of(const sequence_cache *self, const sequence *s, int pages) {
    return pages > 0 ? cache_pool_serial(&self->prefixes, s->prefixes[pages - 1]) : EMPTY_PREFIX;
}

static prefix_key key_of_page(const sequence_cache *self, const sequence *s, int page) {
    prefix_key key = {.before = prefix_of(self, s, page)};
    memcpy(key.salt, s->salt, sizeof key.salt);
    memcpy(key.tokens, sequence_tokens(s) + (size_t)page * PAGE_TOKENS, sizeof key.tokens);
    return key;
}

/* The cache holds no logits, so a position whose logits are wanted must be computed again. */
static int reusable_pages(const sequence *s) {
    return s->next_output / PAGE_TOKENS;
}

/* ---- Finding ---- */

/* Fills in `prefixes` for as long as the tokens are known, and returns how many pages that is. */
static int find_prefixes(const sequence_cache *self, sequence *s) {
    for (int page = 0; page < reusable_pages(s); page++) {
        prefix_key key = key_of_page(self, s, page);
        s->prefixes[page] = cache_pool_find(&self->prefixes, &key);
        if (s->prefixes[page] == NO_ENTRY)
            return page;
    }
    return reusable_pages(s);
}

int32_t prefix_find_page(const sequence_cache *self, const sequence *s, int table, int page) {
    return cache_pool_find(&self->pages,
                           &(page_key){prefix_of(self, s, page + 1), (uint64_t)table});
}

static int32_t find_state(const sequence_cache *self, const sequence *s, int pages) {
    return cache_pool_find(&self->states, &(prefix_id){prefix_of(self, s, pages)});
}

/* The most pages, up to `pages`, after which the table has all that the next row reads. */
static int resumable_in(const sequence_cache *self, const sequence *s, int table, int pages) {
    const page_table *kind = &self->tables.of[table];
    for (int page = pages - 1; page >= page_table_first(kind, pages * PAGE_TOKENS); page--)
        if (prefix_find_page(self, s, table, page) == NO_ENTRY)
            pages = page;
    return pages;
}

static int resumable_in_all(const sequence_cache *self, const sequence *s, bool windowed,
                            int pages) {
    for (int table = 0; table < self->tables.count; table++)
        if ((self->tables.of[table].kind != STATE_PAGED) == windowed)
            pages = resumable_in(self, s, table, pages);
    return pages;
}

/* A table with no window serves any shorter prefix too. The others, and the saved states, lower the
 * count in turn until they agree. */
static int resumable_pages(const sequence_cache *self, const sequence *s, int known) {
    int pages = resumable_in_all(self, s, false, known);
    for (int agreed = -1; agreed != pages; pages = resumable_in_all(self, s, true, pages)) {
        while (self->limits.recurrent && pages > 0 && find_state(self, s, pages) == NO_ENTRY)
            pages--;
        agreed = pages;
    }
    return pages;
}

static void share_pages(sequence_cache *self, sequence *s, int table) {
    held_pages *held = &s->tables[table];
    held->first = page_table_first(&self->tables.of[table], s->computed);
    for (held->end = held->first; held->end < s->prefix_count; held->end++) {
        int32_t page = prefix_find_page(self, s, table, held->end);
        cache_pool_share(&self->pages, page);
        held->ids[held->end - held->first] = page;
    }
}

void prefix_resume(sequence_cache *self, sequence *s) {
    int known = find_prefixes(self, s);
    s->prefix_count = resumable_pages(self, s, known);
    s->computed = s->resumed = s->prefix_count * PAGE_TOKENS;
    if (known * PAGE_TOKENS - s->computed >= LEAST_FORK_GAIN)
        checkpoint_at_fork(s, known * PAGE_TOKENS);
    for (int page = 0; page < s->prefix_count; page++)
        cache_pool_share(&self->prefixes, s->prefixes[page]);
    for (int table = 0; table < self->tables.count; table++)
        share_pages(self, s, table);
    if (self->limits.recurrent && s->computed > 0) {
        /* It need not be held, as a step restores before it saves. */
        s->restoring = find_state(self, s, s->prefix_count);
        cache_pool_touch(&self->states, s->restoring);
    }
}

bool prefix_is_coming(const sequence_cache *self, const sequence *s, const sequence *other,
                      int *fork) {
    int pages = s->prefix_count, most = MIN(reusable_pages(s), other->length / PAGE_TOKENS);
    if (!cache_is_shared(self) || other->committed / PAGE_TOKENS >= most ||
        memcmp(other->salt, s->salt, sizeof s->salt) != 0 || other->prefix_count < pages ||
        prefix_of(self, other, pages) != prefix_of(self, s, pages))
        return false;
    for (; pages < most; pages++) {
        size_t first = (size_t)pages * PAGE_TOKENS;
        if (memcmp(sequence_tokens(other) + first, sequence_tokens(s) + first,
                   PAGE_TOKENS * sizeof(int32_t)) != 0)
            break;
    }
    *fork = pages * PAGE_TOKENS;
    return *fork > MAX(s->computed, other->committed);
}

/* ---- Publishing ---- */

static int32_t hold_prefix(cache_pool *prefixes, const prefix_key *key) {
    int32_t found = cache_pool_find(prefixes, key);
    if (found != NO_ENTRY)
        cache_pool_share(prefixes, found);
    else if (prefixes->unused > 0)
        found = cache_pool_publish(prefixes, cache_pool_take(prefixes), key);
    return found;
}

void prefix_publish(sequence_cache *self, sequence *s, int positions) {
    for (int page = s->prefix_count; page < positions / PAGE_TOKENS; page++) {
        prefix_key key = key_of_page(self, s, page);
        s->prefixes[page] = hold_prefix(&self->prefixes, &key);
        if (s->prefixes[page] == NO_ENTRY)
            return;
        prefix_id prefix = prefix_of(self, s, ++s->prefix_count);
        for (int table = 0; table < self->tables.count; table++) {
            const held_pages *held = &s->tables[table];
            if (page < held->first)
                continue; /* it left the window while there was no prefix to be had */
            int32_t *id = &held->ids[page - held->first];
            *id = cache_pool_publish(&self->pages, *id, &(page_key){prefix, (uint64_t)table});
        }
    }
}
