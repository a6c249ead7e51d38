/* Whether a term matches any text. A matcher enters only such states, so it meets no dead end. */
#include "grammar/terms.h"

/* ---- Intersections: a search of their derivatives for one that is complete ---- */

typedef struct {
    term_id id;
    int32_t parent; /* an index into the visits, or -1 */
} visit;

typedef struct {
    term_store *store;
    uint32_t number;
    buffer visits;
    buffer queue; /* a heap of uint64_t: the term nearest to its end first, and then the newest */
} search;

static bool needs_search(const term_store *s, term_id id) {
    term_kind kind = term_of(s, id).kind;
    return s->terms[id].life == LIFE_UNKNOWN &&
           (kind == TERM_BOTH || kind == TERM_EXCEPT || kind == TERM_MULTIPLE);
}

static visit visit_at(const search *self, int32_t index) {
    return ((const visit *)self->visits.data)[index];
}

static void enqueue(search *self, visit next) {
    term *t = &self->store->terms[next.id];
    t->last_search = self->number;
    uint64_t key = (uint64_t)t->shortest << 32 | ~(uint32_t)(self->visits.length / sizeof next);
    buffer_append(&self->visits, &next, sizeof next);
    buffer_append(&self->queue, &key, sizeof key);
    if (!store_check(self->store, &self->visits) || !store_check(self->store, &self->queue))
        return;
    uint64_t *heap = (uint64_t *)self->queue.data;
    size_t at = self->queue.length / sizeof key - 1;
    for (; at > 0 && heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = key;
}

static int32_t dequeue(search *self) {
    uint64_t *heap = (uint64_t *)self->queue.data;
    size_t count = self->queue.length / sizeof *heap - 1, at = 0;
    uint64_t first = heap[0], last = heap[count];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= last)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    buffer_truncate(&self->queue, count * sizeof *heap);
    return (int32_t) ~(uint32_t)first;
}

/* A side that is dead by itself need not be searched again at each value of the other's count. */
static bool has_dead_side(term_store *s, term_key key) {
    return key.kind == TERM_BOTH &&
           ((term_has(s, key.a, TERM_HAS_LONG_COUNT) && !term_is_live(s, key.b)) ||
            (term_has(s, key.b, TERM_HAS_LONG_COUNT) && !term_is_live(s, key.a)));
}

static bool leads_to_live_term(search *self, int32_t index) {
    term_store *s = self->store;
    term_id id = visit_at(self, index).id;
    if (has_dead_side(s, term_of(s, id)))
        return false;
    for (int byte = 0; byte < BYTE_VALUES && !s->failed; byte = term_run_end(s, id, byte)) {
        term_id next = term_derive(s, id, byte);
        if (!needs_search(s, next)) {
            if (term_is_live(s, next))
                return true;
        } else if (s->terms[next].last_search != self->number) {
            enqueue(self, (visit){next, index});
        }
    }
    return false;
}

/* It settles the whole path that it finds, or else every term that it saw, unless it fails. */
static term_life search_from(term_store *s, term_id id) {
    search self = {.store = s, .number = ++s->searches};
    enqueue(&self, (visit){id, -1});
    int32_t found = -1;
    while (found < 0 && self.queue.length > 0 && !s->failed) {
        int32_t index = dequeue(&self);
        found = leads_to_live_term(&self, index) ? index : -1;
    }
    for (int32_t at = found; at >= 0; at = visit_at(&self, at).parent)
        s->terms[visit_at(&self, at).id].life = LIFE_LIVE;
    for (size_t at = 0; found < 0 && !s->failed && at < self.visits.length / sizeof(visit); at++)
        s->terms[visit_at(&self, (int32_t)at).id].life = LIFE_DEAD;
    buffer_free(&self.visits);
    buffer_free(&self.queue);
    return found >= 0 ? LIFE_LIVE : LIFE_DEAD;
}

/* ---- The other terms ---- */

/* Gives LIFE_UNKNOWN, and the part that must be settled first, if there is one. */
static term_life settle(term_store *s, term_id id, term_id *part) {
    term_key key = term_of(s, id);
    term_life a = s->terms[key.a].life, b = s->terms[key.b].life;
    *part = a == LIFE_UNKNOWN ? key.a : key.b;
    switch (key.kind) {
    case TERM_THEN:
        return a == LIFE_LIVE ? b : a;
    case TERM_EITHER:
        return a == LIFE_DEAD ? b : a;
    case TERM_REPEAT:
        return a;
    case TERM_AFTER_KEY:
        return a != LIFE_LIVE || distinct_has_enough(s, key.b) ? a : LIFE_DEAD;
    default:
        return needs_search(s, id) ? search_from(s, id) : LIFE_DEAD;
    }
}

bool term_is_live(term_store *s, term_id id) {
    if (s->terms[id].life == LIFE_UNKNOWN && store_enter(s)) {
        int32_t base = s->stack_count;
        for (store_push(s, id); s->stack_count > base && store_spend(s, 1);) {
            term_id top = s->stack[s->stack_count - 1], part = NOTHING;
            term_life life = s->terms[top].life;
            life = life == LIFE_UNKNOWN ? settle(s, top, &part) : life;
            if (s->failed)
                break; /* the verdict may be wrong, and a copy of the store would keep it */
            s->terms[top].life = (uint8_t)life;
            if (life == LIFE_UNKNOWN)
                store_push(s, part);
            else
                s->stack_count--;
        }
        s->stack_count = base;
        s->depth--;
    }
    return s->terms[id].life == LIFE_LIVE && !s->failed;
}

/* A rule is live once its body is, with the rules that are live so far. Inner rules are mostly the
 * later ones, so going backwards takes few rounds. */
void store_settle_rules(term_store *s) {
    for (bool changed = true; changed && store_spend(s, s->count / CUT_BITS);) {
        changed = false;
        for (term *t = s->terms; t < s->terms + s->count; t++)
            if (t->flags & TERM_HAS_RULE && t->life == LIFE_DEAD)
                t->life = LIFE_UNKNOWN;
        for (term_id id = s->count - 1; id > EMPTY; id--) {
            if (term_of(s, id).kind == TERM_RULE && s->terms[id].life != LIFE_LIVE &&
                term_is_live(s, term_of(s, id).a)) {
                s->terms[id].life = LIFE_LIVE;
                changed = true;
            }
        }
    }
}
