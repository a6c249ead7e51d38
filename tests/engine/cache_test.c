/* Seeded workloads on the scheduler alone, in the smallest pools, with every mix of kinds of state.
 * In place of keys and values, a page holds a hash of the tokens up to each of its positions; and a
 * recurrent state is such a hash too. Each row checks all that it would read. */
#include "base/numbers.h"
#include "engine/scheduler.h"
#include "testing.h"

enum { SLOTS = 5, ROWS = 40, CONTEXT = 208, REQUESTS = 60, MOST_PAGES = 256, MOST_SAVED = 16 };
enum { STEPS_FOR_EACH_REQUEST = 2 * CONTEXT, TOKENS = 3, PREFIXES = 3 };

typedef struct {
    sequence s; /* first, so that the scheduler's lists lead back here */
    int32_t tokens[CONTEXT + MAX_DRAFTS];
    int final_length;
    int ends[2]; /* of its rows in the steps that have started; 0 for none */
} request;

typedef struct {
    scheduler schedule;
    request requests[REQUESTS];
    uint64_t pages[MOST_PAGES][PAGE_TOKENS], states[SLOTS + MOST_SAVED];
    unsigned seed;
    int reused, rows;
} world;

static int below(unsigned *seed, int limit) {
    *seed = *seed * 1664525U + 1013904223U;
    return (int)(*seed >> 8) % limit;
}

static uint64_t extended(uint64_t hash, int32_t token) {
    return (hash + (uint64_t)token + 1) * 0x9e3779b97f4a7c15 ^ hash >> 29;
}

static void submit(world *w, request *r) {
    int length = 1 + below(&w->seed, CONTEXT - 1), shared = below(&w->seed, 2 * length);
    unsigned prefix = (unsigned)below(&w->seed, PREFIXES);
    *r = (request){.s = {.length = length, .next_output = length - 1},
                   .final_length = length + 1 + below(&w->seed, CONTEXT - length)};
    r->s.tokens.data = (char *)r->tokens;
    for (int i = 0; i < CONTEXT + MAX_DRAFTS; i++)
        r->tokens[i] = below(i < shared ? &prefix : &w->seed, TOKENS);
    scheduler_add(&w->schedule, &r->s);
}

/* ---- What a device would do ---- */

static uint64_t *cell(world *w, const sequence *s, int table, int position) {
    const held_pages *held = &s->tables[table];
    assert_in_range(position / PAGE_TOKENS, held->first, held->end - 1);
    return &w->pages[held->ids[position / PAGE_TOKENS - held->first]][position % PAGE_TOKENS];
}

/* It writes, or else checks what the rows read. */
static void visit_pages(world *w, const sequence *s, bool writes) {
    const page_tables *tables = &w->schedule.cache.tables;
    for (int table = 0; table < tables->count; table++) {
        int first = state_first_read(tables->of[table].kind, tables->of[table].window, s->computed);
        uint64_t hash = 0;
        for (int position = 0; position < s->computed + s->rows; position++) {
            hash = extended(hash, sequence_tokens(s)[position]);
            if (writes && position >= s->computed)
                *cell(w, s, table, position) = hash + (uint64_t)table;
            if (!writes && position >= first)
                assert_int_equal(*cell(w, s, table, position), hash + (uint64_t)table);
        }
    }
}

/* The state stays behind the drafts. */
static void advance_state(world *w, const sequence *s) {
    uint64_t hash = 0;
    assert_in_range(s->drafts, 0, MAX_STATE_DRAFTS);
    for (int position = 0; position < s->computed + s->rows - s->drafts; position++) {
        if (position == s->settled && position > 0)
            assert_int_equal(w->states[s->slot], hash);
        hash = extended(hash, sequence_tokens(s)[position]);
    }
    w->states[s->slot] = hash;
    if (s->saving != NO_ENTRY && s->saving_at > s->computed)
        w->states[SLOTS + s->saving] = hash;
}

/* ---- What the engine's loop would ---- */

static void start_step(world *w, int turn) {
    struct sequence_list *running = &w->schedule.running;
    scheduler_next_step(&w->schedule);
    int rows = 0;
    for (sequence *s = TAILQ_FIRST(running); s; s = TAILQ_NEXT(s, link)) {
        if (s->restoring != NO_ENTRY)
            w->states[s->slot] = w->states[SLOTS + s->restoring];
        ((request *)s)->ends[turn] = s->rows > 0 ? s->computed + s->rows : 0;
        rows += s->rows;
        visit_pages(w, s, true);
    }
    assert_in_range(rows, 1, ROWS);
    w->rows += rows;
    for (sequence *s = TAILQ_FIRST(running); s; s = TAILQ_NEXT(s, link)) {
        if (s->rows > 0)
            visit_pages(w, s, false);
        if (s->rows > 0 && w->schedule.limits.recurrent)
            advance_state(w, s);
    }
    scheduler_advance(&w->schedule);
}

/* Some drafts are accepted, and the token after those is not the draft that was there. */
static void finish_step(world *w, int turn) {
    for (sequence *s = TAILQ_FIRST(&w->schedule.running), *next; s; s = next) {
        next = TAILQ_NEXT(s, link);
        request *r = (request *)s;
        int end = r->ends[turn];
        if (end == 0)
            continue;
        if (s->drafts > 0) {
            end -= below(&w->seed, s->drafts + 1);
            r->tokens[end]++;
        }
        scheduler_commit(&w->schedule, s, end);
        s->length = MAX(s->length, end + 1);
        if (end + 1 == r->final_length || below(&w->seed, 400) == 0) {
            w->reused += s->reused;
            scheduler_remove(&w->schedule, s);
        }
    }
}

static bool can_run_ahead(const scheduler *schedule) {
    bool steady = schedule->running_count > 0 && scheduler_has_room(schedule) &&
                  (schedule->waiting_count == 0 || schedule->running_count == SLOTS);
    for (sequence *s = TAILQ_FIRST(&schedule->running); s; s = TAILQ_NEXT(s, link))
        steady &= s->length - s->computed <= 1 && s->computed + 1 < ((request *)s)->final_length;
    return steady;
}

static void run_steps(world *w) {
    bool drafts = below(&w->seed, 2);
    for (sequence *s = TAILQ_FIRST(&w->schedule.running); drafts && s; s = TAILQ_NEXT(s, link))
        if (scheduler_most_drafts(&w->schedule, s) > 0)
            s->drafts = MIN(MAX_DRAFTS, ((request *)s)->final_length - s->length - 1);
    start_step(w, 0);
    for (int turn = 0, ahead = true; ahead; turn = !turn) {
        ahead = !drafts && can_run_ahead(&w->schedule) && below(&w->seed, 20) > 0;
        for (sequence *s = TAILQ_FIRST(&w->schedule.running); ahead && s; s = TAILQ_NEXT(s, link))
            s->length = MAX(s->length, s->computed + 1);
        if (ahead)
            start_step(w, !turn);
        finish_step(w, turn);
    }
}

/* `saved_states` is -1 for a model with no recurrent state. */
static void open_world(world *w, page_tables tables, int saved_states, int spare_pages,
                       arena *memory) {
    static unsigned seed;
    *w = (world){.seed = ++seed};
    step_limits limits = {
        ROWS, SLOTS, ROWS, CONTEXT / PAGE_TOKENS, tables.count, .recurrent = saved_states >= 0};
    int pages = (int)page_tables_needed(&tables, CONTEXT, ROWS) + spare_pages;
    scheduler_options options = {{tables, pages, pages, .saved_states = MAX(saved_states, 0)},
                                 .mixed_cost = 24};
    infer_error error;
    assert_ok(scheduler_init(&w->schedule, &limits, options, memory, &error), &error);
}

static void check_workload(page_tables tables, int saved_states, int spare_pages) {
    static world w;
    arena memory = {0};
    open_world(&w, tables, saved_states, spare_pages, &memory);
    for (int sent = 0, steps = 0;; steps++) {
        assert_true(steps < REQUESTS * STEPS_FOR_EACH_REQUEST);
        bool idle = w.schedule.running_count + w.schedule.waiting_count == 0;
        if (idle && sent == REQUESTS)
            break;
        if (sent < REQUESTS && (idle || below(&w.seed, 8) == 0))
            submit(&w, &w.requests[sent++]);
        run_steps(&w);
    }
    const sequence_cache *cache = &w.schedule.cache;
    assert_int_equal(cache->pages.unused, cache->pages.count);
    assert_int_equal(cache->prefixes.unused, cache->prefixes.count);
    assert_int_equal(cache->states.unused, cache->states.count);
    if (spare_pages > 0)
        assert_int_equal(w.reused > 0, saved_states != 0);
    arena_free(&memory);
}

TEST(every_row_reads_its_own_tokens_and_every_request_ends) {
    const page_table full = {.kind = STATE_PAGED}, sliding = {STATE_WINDOWED, .window = 33},
                     one = {STATE_WINDOWED, .window = 1}, chunks = {STATE_CHUNKED, .window = 40},
                     aligned = {STATE_CHUNKED, .window = 2 * PAGE_TOKENS};
    const page_tables models[] = {
        {1, {full}}, {1, {aligned}}, {2, {sliding, one}}, {4, {sliding, sliding, full, chunks}}};
    const int saved_states[] = {-1, 0, 1, MOST_SAVED};
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        for (size_t i = 0; i < COUNT_OF(saved_states); i++) {
            check_workload(models[m], saved_states[i], 0);
            check_workload(models[m], saved_states[i], 30 * models[m].count);
        }
    }
}

TEST(prompts_that_were_admitted_do_not_preempt_each_other) {
    static world w;
    const state_kind kinds[] = {STATE_WINDOWED, STATE_CHUNKED};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        arena memory = {0};
        open_world(&w, (page_tables){1, {{kinds[i], .window = CONTEXT / 2}}}, -1, 4, &memory);
        int tokens = 0;
        for (request *r = w.requests; r < w.requests + REQUESTS; r++) {
            submit(&w, r);
            r->tokens[0] = tokens; /* a window that is shared frees nothing as it slides */
            r->final_length = r->s.length + 1;
            tokens += r->s.length;
        }
        while (w.schedule.running_count + w.schedule.waiting_count > 0)
            run_steps(&w);
        assert_in_range(w.rows, 1, tokens);
        arena_free(&memory);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_reads_its_own_tokens_and_every_request_ends),
        cmocka_unit_test(prompts_that_were_admitted_do_not_preempt_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
