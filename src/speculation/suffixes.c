#include "speculation/suffixes.h"

#include <stdlib.h>

#include "base/map.h"

/* The runs of tokens that end at the same positions. They are the longest one's ends. */
typedef struct {
    int32_t length; /* of the longest */
    int32_t link;   /* the state of its longest end that occurs elsewhere too */
    int32_t end;    /* one of the positions */
    int32_t edges;  /* the first of a list */
} state;

typedef struct {
    int32_t from, token, to, sibling;
} edge;

/* Edges are numbered from 1. */
enum { NO_STATE = -1, ROOT = 0, NO_EDGE = 0, FIRST_SLOTS = 64 };

static state *state_at(const suffix_automaton *self, int32_t id) {
    return (state *)self->states.data + id;
}

static edge *edge_at(const suffix_automaton *self, int32_t id) {
    return (edge *)self->edges.data + id - 1;
}

/* Where the edge is, or else belongs. The table's address seeds the hash, so that no prompt can be
 * made to collide. */
static int32_t *slot_of(const suffix_automaton *self, int32_t from, int32_t token) {
    uint64_t key[] = {(uintptr_t)self->slots, (uint64_t)from << 32 | (uint32_t)token};
    for (size_t at = hash_bytes(key, sizeof key);; at++) {
        int32_t *slot = &self->slots[at & (self->slot_count - 1)];
        if (*slot == NO_EDGE ||
            (edge_at(self, *slot)->from == from && edge_at(self, *slot)->token == token))
            return slot;
    }
}

static bool grow_slots(suffix_automaton *self, int32_t edges, infer_error *error) {
    free(self->slots);
    self->slot_count = self->slot_count ? 2 * self->slot_count : FIRST_SLOTS;
    self->slots = calloc(self->slot_count, sizeof *self->slots);
    if (!self->slots)
        return FAIL_MEMORY(error);
    for (int32_t id = 1; id <= edges; id++)
        *slot_of(self, edge_at(self, id)->from, edge_at(self, id)->token) = id;
    return true;
}

static bool add_edge(suffix_automaton *self, int32_t from, int32_t token, int32_t to,
                     infer_error *error) {
    edge added = {from, token, to, state_at(self, from)->edges};
    buffer_append(&self->edges, &added, sizeof added);
    if (!buffer_check(&self->edges, error))
        return false;
    int32_t id = (int32_t)(self->edges.length / sizeof added);
    state_at(self, from)->edges = *slot_of(self, from, token) = id;
    return 2 * (size_t)id < self->slot_count || grow_slots(self, id, error);
}

static bool add_state(suffix_automaton *self, state added, int32_t *id, infer_error *error) {
    *id = (int32_t)(self->states.length / sizeof added);
    buffer_append(&self->states, &added, sizeof added);
    return buffer_check(&self->states, error);
}

/* The runs that lead from `from` into `*to` now also end at the text's end, and its longer ones do
 * not. So they move to a new state, which `*to` becomes. */
static bool split_state(suffix_automaton *self, int32_t from, int32_t token, int32_t *to,
                        infer_error *error) {
    int32_t whole = *to;
    state old = *state_at(self, whole);
    if (!add_state(self, (state){state_at(self, from)->length + 1, old.link, old.end, NO_EDGE}, to,
                   error))
        return false;
    for (int32_t id = old.edges; id != NO_EDGE; id = edge_at(self, id)->sibling)
        if (!add_edge(self, *to, edge_at(self, id)->token, edge_at(self, id)->to, error))
            return false;
    for (; from != NO_STATE; from = state_at(self, from)->link) {
        edge *into = edge_at(self, *slot_of(self, from, token));
        if (into->to != whole)
            break;
        into->to = *to;
    }
    state_at(self, whole)->link = *to;
    return true;
}

bool suffixes_append(suffix_automaton *self, int32_t token, infer_error *error) {
    if (self->length == 0 && !(add_state(self, (state){.link = NO_STATE}, &self->last, error) &&
                               grow_slots(self, 0, error)))
        return false;
    int32_t from = self->last, repeated = ROOT, length = ++self->length;
    if (!add_state(self, (state){.length = length, .end = length}, &self->last, error))
        return false;
    for (; from != NO_STATE && *slot_of(self, from, token) == NO_EDGE;
         from = state_at(self, from)->link)
        if (!add_edge(self, from, token, self->last, error))
            return false;
    if (from != NO_STATE) {
        repeated = edge_at(self, *slot_of(self, from, token))->to;
        if (state_at(self, repeated)->length > state_at(self, from)->length + 1 &&
            !split_state(self, from, token, &repeated, error))
            return false;
    }
    state_at(self, self->last)->link = repeated;
    state *found = state_at(self, repeated);
    self->longest = (text_match){found->end, found->length};
    found->end = length;
    return true;
}

void suffixes_free(suffix_automaton *self) {
    buffer_free(&self->states);
    buffer_free(&self->edges);
    free(self->slots);
    *self = (suffix_automaton){0};
}
