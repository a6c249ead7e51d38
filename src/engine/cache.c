#include "engine/cache.h"

#include "base/numbers.h"

/* With windows on every layer, no page bounds the prefixes. These take about 120 MB. */
enum { MOST_PREFIXES = 1 << 20 };

static int count_prefixes(const step_limits *limits, const cache_options *options) {
    int full_tables = 0;
    for (int table = 0; table < options->tables.count; table++)
        full_tables += options->tables.of[table].kind == STATE_PAGED;
    if (full_tables > 0)
        return options->pages / full_tables;
    return (int)MIN((int64_t)limits->sequences * limits->page_stride, MOST_PREFIXES);
}

static bool lay_out_slots(sequence_cache *self, arena *memory, infer_error *error) {
    const step_limits *limits = &self->limits;
    size_t slots = (size_t)limits->sequences;
    self->slot_tables = ARENA_NEW(memory, held_pages, slots * (size_t)self->tables.count, error);
    self->slot_prefixes = ARENA_NEW(memory, int32_t, slots * (size_t)limits->page_stride, error);
    if (!self->slot_tables || !self->slot_prefixes)
        return false;
    for (int table = 0; table < self->tables.count; table++) {
        size_t most =
            (size_t)page_table_most(&self->tables.of[table], limits->page_stride * PAGE_TOKENS,
                                    limits->rows * (1 + self->steps_ahead));
        int32_t *ids = ARENA_NEW(memory, int32_t, slots * most, error);
        if (!ids)
            return false;
        for (size_t slot = 0; slot < slots; slot++)
            self->slot_tables[slot * (size_t)self->tables.count + table].ids = ids + slot * most;
    }
    return true;
}

bool cache_init(sequence_cache *self, const step_limits *limits, const cache_options *options,
                arena *memory, infer_error *error) {
    *self = (sequence_cache){.tables = options->tables,
                             .limits = *limits,
                             .no_prefixes = options->no_prefixes,
                             .steps_ahead = options->steps_ahead};
    if (!cache_pool_init(&self->pages, options->pages, sizeof(page_key), memory, error))
        return false;
    self->pages.most_idle = options->idle_pages;
    return cache_pool_init(&self->prefixes, count_prefixes(limits, options), sizeof(prefix_key),
                           memory, error) &&
           cache_pool_init(&self->states, options->saved_states, sizeof(prefix_id), memory,
                           error) &&
           lay_out_slots(self, memory, error);
}

/* ---- Coming and going ---- */

void cache_attach(sequence_cache *self, sequence *s) {
    s->tables = self->slot_tables + (size_t)s->slot * (size_t)self->tables.count;
    s->prefixes = self->slot_prefixes + (size_t)s->slot * (size_t)self->limits.page_stride;
    for (held_pages *held = s->tables; held < s->tables + self->tables.count; held++)
        held->first = held->end = 0;
    s->restoring = s->saving = NO_ENTRY;
    if (cache_is_shared(self))
        prefix_resume(self, s);
    s->committed = s->computed;
}

/* A checkpoint's windows left the sequence long ago, but should last as long as its other pages. */
static void leave_page(sequence_cache *self, const sequence *s, int table, int page) {
    const held_pages *held = &s->tables[table];
    if (page >= held->first) {
        if (page < held->end)
            cache_pool_release(&self->pages, held->ids[page - held->first], true);
    } else if (page < s->prefix_count && checkpoint_reads_page(s, &self->tables.of[table], page)) {
        int32_t cached = prefix_find_page(self, s, table, page);
        if (cached != NO_ENTRY)
            cache_pool_touch(&self->pages, cached);
    }
}

/* Last page first, so that the start of a prefix is the last of it to be lost. */
void cache_detach(sequence_cache *self, sequence *s) {
    int end = 0;
    for (int table = 0; table < self->tables.count; table++)
        end = MAX(end, s->tables[table].end);
    for (int page = end - 1; page >= 0; page--)
        for (int table = 0; table < self->tables.count; table++)
            leave_page(self, s, table, page);
    while (s->prefix_count > 0)
        cache_pool_release(&self->prefixes, s->prefixes[--s->prefix_count], true);
    if (s->saving != NO_ENTRY)
        cache_pool_release(&self->states, s->saving, false);
    s->computed = s->committed = s->resumed = s->fork = 0;
}

/* ---- Taking pages ---- */

int cache_held_pages(const sequence_cache *self, const sequence *s) {
    int pages = 0;
    for (const held_pages *held = s->tables; held < s->tables + self->tables.count; held++)
        pages += held->end - held->first;
    return pages;
}

/* A prompt holds from the start the most that it will need of the table, or many would be
 * admitted only to preempt each other. The rows before `end` may need more, for one step. */
static int missing_in(const sequence_cache *self, const sequence *s, int table, int end) {
    const held_pages *held = &s->tables[table];
    int rows = page_tables_reserved_rows(s->length, self->limits.rows);
    int reserved = MIN(held->first + page_table_most(&self->tables.of[table], s->length, rows),
                       DIVIDE_UP(s->length, PAGE_TOKENS));
    return MAX(MAX(reserved, DIVIDE_UP(end, PAGE_TOKENS)) - held->end, 0);
}

static int missing_in_all(const sequence_cache *self, const sequence *s, int end) {
    int pages = 0;
    for (int table = 0; table < self->tables.count; table++)
        pages += missing_in(self, s, table, end);
    return pages;
}

bool cache_extend(sequence_cache *self, sequence *s, int end) {
    if (missing_in_all(self, s, end) > self->pages.unused)
        return false;
    for (int table = 0; table < self->tables.count; table++) {
        held_pages *held = &s->tables[table];
        while (missing_in(self, s, table, end) > 0)
            held->ids[held->end++ - held->first] = cache_pool_take(&self->pages);
    }
    return true;
}

int cache_missing_pages(const sequence_cache *self, const sequence *s) {
    return missing_in_all(self, s, s->computed + 1);
}

bool cache_reserve(sequence_cache *self, sequence *s) {
    return cache_extend(self, s, s->computed + 1);
}

/* ---- Giving them back ---- */

static void release_before(sequence_cache *self, sequence *s, int table, int first) {
    held_pages *held = &s->tables[table];
    if (first <= held->first)
        return;
    for (int page = held->first; page < first; page++)
        cache_pool_release(&self->pages, held->ids[page - held->first],
                           checkpoint_reads_page(s, &self->tables.of[table], page));
    memmove(held->ids, held->ids + (first - held->first),
            (size_t)(held->end - first) * sizeof *held->ids);
    held->first = first;
}

/* A step that has started since reads none of these pages, and the next that writes them follows it
 * on each device. */
void cache_commit(sequence_cache *self, sequence *s, int positions) {
    s->committed = positions;
    if (cache_is_shared(self)) {
        prefix_publish(self, s, positions);
        checkpoint_commit(self, s, positions);
    }
    int page_start = positions / PAGE_TOKENS * PAGE_TOKENS;
    for (int table = 0; table < self->tables.count; table++)
        release_before(self, s, table, page_table_first(&self->tables.of[table], page_start));
}
