#include "base/handoff.h"

#include <stddef.h>

enum { EMPTY = 0, FULL = 1, ABORTED = 2 };

static bool leaves(handoff *self, uint32_t state, bool spin) {
    return !(event_wait(&self->state, state, spin) & ABORTED);
}

static void flip(handoff *self) {
    atomic_fetch_xor(&self->state.word, FULL);
    event_wake(&self->state);
}

bool handoff_wait_empty(handoff *self, bool spin) {
    return leaves(self, FULL, spin);
}

void handoff_put(handoff *self, const void *message) {
    self->message = message;
    flip(self);
}

const void *handoff_wait(handoff *self, bool spin) {
    return leaves(self, EMPTY, spin) ? self->message : NULL;
}

void handoff_release(handoff *self) {
    flip(self);
}

void handoff_abort(handoff *self) {
    atomic_fetch_or(&self->state.word, ABORTED);
    event_wake(&self->state);
}
