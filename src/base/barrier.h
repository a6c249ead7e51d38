/* A barrier for a fixed number of threads, which any thread can abort.
 * Start from {.threads = ..., .spin = ...}. */
#pragma once

#include "base/event.h"

typedef struct {
    int threads;
    bool spin; /* as for event_wait */
    atomic_int arrived;
    event phase;
} barrier;

/* The last thread to arrive runs `action`, unless it is NULL, before any goes on.
 * False once aborted; another thread's action may then still be running. */
bool barrier_wait(barrier *self, void (*action)(void *context), void *context);

/* Releases the threads that wait, and all that come later. */
void barrier_abort(barrier *self);
