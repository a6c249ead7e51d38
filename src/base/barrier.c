#include "base/barrier.h"

/* The phase word: the abort flag in its low bit, and a count of generations above it. */
enum { ABORTED = 1, GENERATION = 2 };

bool barrier_wait(barrier *self, void (*action)(void *context), void *context) {
    uint32_t seen = atomic_load(&self->phase.word);
    if (seen & ABORTED)
        return false;
    if (atomic_fetch_add(&self->arrived, 1) + 1 < self->threads)
        return event_wait(&self->phase, seen, self->spin) != (seen | ABORTED);
    if (action)
        action(context);
    atomic_store(&self->arrived, 0);
    atomic_fetch_add(&self->phase.word, GENERATION);
    event_wake(&self->phase);
    return true;
}

void barrier_abort(barrier *self) {
    atomic_fetch_or(&self->phase.word, ABORTED);
    event_wake(&self->phase);
}
