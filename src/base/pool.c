#include "base/pool.h"

#include <stdlib.h>
#include <string.h>

#include "base/event.h"
#include "base/thread.h"

typedef struct {
    /* Tasks not yet claimed: the end in the high half, the next in the low. They share a word so
     * that a claim cannot mix two jobs, however late it comes. */
    _Alignas(CACHE_LINE) _Atomic uint64_t unclaimed;
    pool *owner;
    pthread_t id;
} member;

struct pool {
    int threads, started;
    bool spin;
    atomic_bool stopping;
    pool_task *run; /* a worker may read these two only while it holds a claim */
    const void *context;
    pool_idle_task *_Atomic idle_task;
    const void *_Atomic idle_context;
    _Alignas(CACHE_LINE) event jobs;       /* how many have been posted */
    _Alignas(CACHE_LINE) event unfinished; /* tasks of the current job */
    member members[];
};

/* Returns a task, or -1. */
static int claim(member *from) {
    uint64_t range = atomic_load(&from->unclaimed);
    while ((uint32_t)range < range >> 32)
        if (atomic_compare_exchange_weak(&from->unclaimed, &range, range + 1))
            return (int)(uint32_t)range;
    return -1;
}

static void work(pool *self, int thread) {
    uint32_t finished = 0;
    for (int i = 0; i < self->threads; i++) {
        member *from = &self->members[(thread + i) % self->threads];
        for (int task = claim(from); task >= 0; task = claim(from)) {
            self->run(self->context, task, thread);
            finished++;
        }
    }
    if (finished > 0 && atomic_fetch_sub(&self->unfinished.word, finished) == finished)
        event_wake(&self->unfinished);
}

static uint32_t await(pool *self, int thread, event *awaited, uint32_t seen) {
    const void *context = self->spin ? atomic_load(&self->idle_context) : NULL;
    pool_idle_task *idle_task = atomic_load(&self->idle_task);
    for (int step = 0; context && atomic_load(&awaited->word) == seen; step++)
        if (!idle_task(context, step, thread, self->threads))
            break;
    return event_wait(awaited, seen, self->spin);
}

void pool_set_idle_task(pool *self, pool_idle_task *run, const void *context) {
    atomic_store_explicit(&self->idle_task, run, memory_order_relaxed);
    atomic_store_explicit(&self->idle_context, context, memory_order_release);
}

static void *serve(void *argument) {
    member *worker = argument;
    pool *self = worker->owner;
    for (uint32_t seen = 0;;) {
        seen = await(self, (int)(worker - self->members), &self->jobs, seen);
        if (atomic_load(&self->stopping))
            return NULL;
        work(self, (int)(worker - self->members));
    }
}

static void post(pool *self) {
    atomic_fetch_add(&self->jobs.word, 1);
    event_wake(&self->jobs);
}

void pool_run(pool *self, pool_task *run, const void *context, int count) {
    if (count <= 1 || self->threads == 1) {
        for (int task = 0; task < count; task++)
            run(context, task, 0);
        return;
    }
    self->run = run;
    self->context = context;
    atomic_store(&self->unfinished.word, (uint32_t)count);
    for (int thread = 0; thread < self->threads; thread++) {
        uint64_t first = (uint64_t)count * thread / self->threads;
        uint64_t end = (uint64_t)count * (thread + 1) / self->threads;
        atomic_store(&self->members[thread].unclaimed, end << 32 | first);
    }
    post(self);
    work(self, 0);
    for (uint32_t left = atomic_load(&self->unfinished.word); left > 0;)
        left = await(self, 0, &self->unfinished, left);
}

pool *pool_create(int threads, bool spin, infer_error *error) {
    size_t bytes = sizeof(pool) + (size_t)threads * sizeof(member);
    pool *self = aligned_alloc(CACHE_LINE, bytes);
    if (!self) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    memset(self, 0, bytes);
    self->threads = threads;
    self->spin = spin;
    for (self->started = 1; self->started < threads; self->started++) {
        member *worker = &self->members[self->started];
        worker->owner = self;
        if (!thread_start(&worker->id, SMALL_STACK, serve, worker, error)) {
            pool_destroy(self);
            return NULL;
        }
    }
    return self;
}

void pool_destroy(pool *self) {
    if (!self)
        return;
    atomic_store(&self->stopping, true);
    post(self);
    for (int thread = 1; thread < self->started; thread++)
        pthread_join(self->members[thread].id, NULL);
    free(self);
}
