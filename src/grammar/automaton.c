#include "grammar/automaton.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

enum { FIRST_CAPACITY = 16, STEPS_PER_STATE = 64 };

static bool make_room(automaton *self) {
    if (self->count < self->capacity)
        return true;
    int32_t capacity = MAX(2 * self->capacity, FIRST_CAPACITY);
    state_id *rows = realloc(self->rows, (size_t)capacity * BYTE_VALUES * sizeof *rows);
    self->rows = rows ? rows : self->rows;
    state_info *states = realloc(self->states, (size_t)capacity * sizeof *states);
    self->states = states ? states : self->states;
    if (!rows || !states)
        return store_fail_memory(&self->store);
    self->capacity = capacity;
    return true;
}

static state_id add_state(automaton *self, term_id id) {
    if (!store_spend(&self->store, STEPS_PER_STATE) || !make_room(self))
        return DEAD_STATE;
    self->states[self->count] = (state_info){id, term_has(&self->store, id, TERM_AT_UNKNOWN)};
    memset(self->rows + (size_t)self->count * BYTE_VALUES, UINT8_MAX,
           BYTE_VALUES * sizeof *self->rows);
    self->store.terms[id].row = self->count;
    return self->count++;
}

bool automaton_init(automaton *self, const term_store *from, term_id *root, infer_error *error) {
    *self = (automaton){0};
    if (store_copy(&self->store, from, root, error))
        add_state(self, NOTHING);
    return !self->store.failed;
}

void automaton_free(automaton *self) {
    store_free(&self->store);
    free(self->rows);
    free(self->states);
}

state_id automaton_state(automaton *self, term_id id) {
    if (!term_is_live(&self->store, id))
        return DEAD_STATE;
    return self->store.terms[id].row ? self->store.terms[id].row : add_state(self, id);
}

/* Walks try bytes in ascending order, so it fills in the rest of the byte's run. */
state_id automaton_add_transition(automaton *self, state_id from, int byte) {
    state_id to = automaton_state(self, term_derive(&self->store, self->states[from].id, byte));
    for (int end = automaton_run_end(self, from, byte); byte < end; byte++)
        self->rows[(size_t)from * BYTE_VALUES + (size_t)byte] = to;
    return to;
}
