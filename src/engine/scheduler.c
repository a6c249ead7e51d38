#include "engine/scheduler.h"

#include <limits.h>

#include "base/numbers.h"

/* How many sequences that wait for pages a step looks past. */
enum { MOST_OVERTAKEN = 64 };

bool scheduler_init(scheduler *self, const step_limits *limits, scheduler_options options,
                    arena *memory, infer_error *error) {
    *self = (scheduler){.limits = *limits, .options = options, .exact_rows = INT_MAX};
    self->options.stages = MAX(options.stages, 1);
    self->options.cache.steps_ahead = options.stages > 1 ? options.stages : 0;
    TAILQ_INIT(&self->running);
    TAILQ_INIT(&self->waiting);
    size_t sequences = (size_t)limits->sequences;
    self->prompts = ARENA_NEW(memory, sequence *, sequences, error);
    self->slots = ARENA_NEW(memory, int32_t, sequences, error);
    for (int32_t slot = 0; self->slots && slot < limits->sequences; slot++)
        self->slots[slot] = slot;
    return self->slots && self->prompts &&
           cache_init(&self->cache, limits, &self->options.cache, memory, error);
}

/* ---- Queues ---- */

static void insert_by_arrival(struct sequence_list *list, sequence *s) {
    sequence *older = TAILQ_LAST(list, sequence_list);
    while (older && older->arrival > s->arrival)
        older = TAILQ_PREV(older, sequence_list, link);
    if (older)
        TAILQ_INSERT_AFTER(list, older, s, link);
    else
        TAILQ_INSERT_HEAD(list, s, link);
}

void scheduler_add(scheduler *self, sequence *s) {
    s->reused = -1;
    s->prompt_length = s->length;
    s->arrival = self->arrivals++;
    TAILQ_INSERT_TAIL(&self->waiting, s, link);
    self->waiting_count++;
}

void scheduler_remove(scheduler *self, sequence *s) {
    TAILQ_REMOVE(s->running ? &self->running : &self->waiting, s, link);
    --*(s->running ? &self->running_count : &self->waiting_count);
    if (s->running) {
        cache_detach(&self->cache, s);
        s->drafts = s->counted = 0;
        self->slots[self->running_count] = s->slot;
    }
    s->running = false;
}

int scheduler_count_cached(scheduler *self, sequence *s) {
    if (self->running_count == self->limits.sequences)
        return 0;
    s->slot = self->slots[self->running_count];
    cache_attach(&self->cache, s);
    int cached = s->computed;
    cache_detach(&self->cache, s);
    return cached;
}

static void preempt(scheduler *self, sequence *s) {
    scheduler_remove(self, s);
    insert_by_arrival(&self->waiting, s);
    self->waiting_count++;
}

static int pages_of_younger(const scheduler *self, const sequence *s) {
    int pages = 0;
    for (sequence *other = TAILQ_LAST(&self->running, sequence_list);
         other && other->arrival > s->arrival; other = TAILQ_PREV(other, sequence_list, link))
        pages += cache_held_pages(&self->cache, other);
    return pages;
}

typedef enum { ADMITTED, AWAITS_PREFIX, AWAITS_OLDER, AWAITS_YOUNGER } admission;

/* If so, that sequence is asked to leave a checkpoint where the two part. */
static bool await_prefix(scheduler *self, const sequence *s) {
    for (sequence *other = TAILQ_FIRST(&self->running); other && other->arrival < s->arrival;
         other = TAILQ_NEXT(other, link)) {
        int fork;
        if ((!other->passed_over || other->length <= s->length) &&
            prefix_is_coming(&self->cache, s, other, &fork)) {
            checkpoint_at_fork(other, fork);
            return true;
        }
    }
    return false;
}

static admission admit(scheduler *self, sequence *s) {
    sequence_cache *cache = &self->cache;
    s->slot = self->slots[self->running_count];
    cache_attach(cache, s);
    admission result = ADMITTED;
    if (await_prefix(self, s))
        result = AWAITS_PREFIX;
    else if (!cache_reserve(cache, s))
        result = cache_missing_pages(cache, s) > cache->pages.unused + pages_of_younger(self, s)
                     ? AWAITS_OLDER
                     : AWAITS_YOUNGER;
    if (result != ADMITTED) {
        cache_detach(cache, s);
        return result;
    }
    scheduler_remove(self, s);
    insert_by_arrival(&self->running, s);
    self->running_count++;
    s->running = true;
    s->settled = s->computed;
    s->reused = s->reused < 0 ? s->computed : s->reused;
    return ADMITTED;
}

static bool any_in_flight(const scheduler *self) {
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link))
        if (scheduler_in_flight(self, s))
            return true;
    return false;
}

/* False if it would have to preempt while steps are in flight, which may yet give pages back. */
static bool make_room(scheduler *self) {
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link)) {
        while (!scheduler_must_wait(self, s) && !cache_reserve(&self->cache, s)) {
            if (any_in_flight(self))
                return false;
            sequence *youngest = TAILQ_LAST(&self->running, sequence_list);
            preempt(self, youngest);
            if (youngest == s)
                return true;
        }
    }
    return true;
}

/* A sequence that waits for a prefix keeps a slot free. One that waits for pages may be overtaken,
 * but not once those that overtook it are all that keeps it out. So neither starves. */
static void admit_waiting(scheduler *self) {
    int slots = self->limits.sequences - self->running_count, overtaken = 0;
    for (sequence *s = TAILQ_FIRST(&self->waiting), *next; s && slots > 0; s = next) {
        next = TAILQ_NEXT(s, link);
        admission result = admit(self, s);
        if (result == AWAITS_YOUNGER || (result == AWAITS_OLDER && ++overtaken > MOST_OVERTAKEN))
            return;
        slots -= result != AWAITS_OLDER;
    }
}

/* ---- Steps ---- */

/* None while an earlier step of it runs, as that step's commit would roll them back. */
int scheduler_most_drafts(const scheduler *self, const sequence *s) {
    if (!s->replying || s->length - s->computed != 1 || s->committed < s->computed)
        return 0;
    if (!self->limits.recurrent)
        return MAX_DRAFTS;
    return MIN(MAX_STATE_DRAFTS, checkpoint_most_drafts(&self->cache, s));
}

bool scheduler_has_room(const scheduler *self) {
    return self->cache.pages.unused >= self->running_count * self->cache.tables.count;
}

bool scheduler_next_step(scheduler *self) {
    if (!make_room(self))
        return false;
    admit_waiting(self);
    if (!scheduler_share_step(self))
        return false;
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link))
        checkpoint_plan_save(&self->cache, s, self->running_count);
    return true;
}

void scheduler_advance(scheduler *self) {
    for (sequence *s = TAILQ_FIRST(&self->running); s; s = TAILQ_NEXT(s, link)) {
        s->computed += s->rows;
        s->next_output += s->outputs;
        s->replying |= s->computed >= s->length;
        s->settled = s->rows > 0 ? s->computed - s->drafts : s->settled;
        s->passed_over = s->rows == 0 && !scheduler_in_flight(self, s);
        s->restoring = NO_ENTRY;
    }
}

void scheduler_commit(scheduler *self, sequence *s, int positions) {
    if (s->drafts > 0)
        s->computed = s->next_output = positions;
    s->drafts = 0;
    cache_commit(&self->cache, s, positions);
}
