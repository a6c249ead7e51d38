/* The byte automaton of a term store. A state is a live term with a row of transitions, each of
 * which is worked out on first use. */
#pragma once

#include "grammar/terms.h"

typedef int32_t state_id;
enum { DEAD_STATE = 0, UNKNOWN_STATE = -1 };

typedef struct {
    term_id id;
    bool needs_key; /* what follows depends on a key that the term has not been told */
} state_info;

typedef struct {
    term_store store;
    state_id *rows;     /* [capacity][BYTE_VALUES] */
    state_info *states; /* [capacity] */
    int32_t count, capacity;
} automaton;

/* Starts with a copy of the terms that `*root` needs. Free it even after a failure. */
bool automaton_init(automaton *self, const term_store *from, term_id *root, infer_error *error);
void automaton_free(automaton *self);

/* These give DEAD_STATE after a failure too, which the store keeps. */
state_id automaton_state(automaton *self, term_id id);
state_id automaton_add_transition(automaton *self, state_id from, int byte);

static inline state_id automaton_next(automaton *self, state_id from, int byte) {
    state_id to = self->rows[(size_t)from * BYTE_VALUES + (size_t)byte];
    return to != UNKNOWN_STATE ? to : automaton_add_transition(self, from, byte);
}

static inline int automaton_run_end(const automaton *self, state_id state, int byte) {
    return term_run_end(&self->store, self->states[state].id, byte);
}

static inline bool automaton_accepts(const automaton *self, state_id state) {
    return term_has(&self->store, self->states[state].id, TERM_NULLABLE);
}
