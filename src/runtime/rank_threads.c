#include "runtime/rank_threads.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/event.h"
#include "base/thread.h"

#define BRIEF_SECONDS 0.1

typedef struct {
    rank_threads *all;
    int rank;
    pthread_t thread;
    event jobs;              /* how many it has been given */
    _Atomic job_ticket next; /* the first that it has not finished */
    bool lost;
} rank_thread;

typedef struct {
    rank_job *run; /* NULL tells the threads to leave */
    event busy;    /* how many threads */
} open_job;

struct rank_threads {
    rank_hooks hooks;
    rank_thread threads[INFER_MAX_RANKS];
    int count, lost;
    int world;
    bool spin;

    open_job jobs[MOST_OPEN_JOBS];
    job_ticket started;
    pthread_mutex_t lock;
    pthread_cond_t finished; /* for timed waits */
    infer_error first_error;
};

static void record_failure(rank_threads *self, int rank, const infer_error *error) {
    pthread_mutex_lock(&self->lock);
    infer_status earlier = self->first_error.status;
    /* A cancellation is caused by another rank's failure, which may be recorded later. */
    if (earlier == INFER_OK || (earlier == INFER_CANCELLED && error->status != INFER_CANCELLED)) {
        self->first_error = *error;
        if (self->world > 1 && error->status != INFER_CANCELLED)
            error_set(&self->first_error, error->status, "rank %d: %s", rank, error->message);
    }
    pthread_mutex_unlock(&self->lock);
    self->hooks.on_failure(self->hooks.context);
}

static open_job *job_of(rank_threads *self, job_ticket ticket) {
    return &self->jobs[ticket % MOST_OPEN_JOBS];
}

static void end_job(rank_threads *self, rank_thread *thread) {
    event *busy = &job_of(self, thread->next++)->busy;
    if (atomic_fetch_sub(&busy->word, 1) > 1)
        return;
    event_wake(busy);
    pthread_mutex_lock(&self->lock);
    pthread_cond_signal(&self->finished);
    pthread_mutex_unlock(&self->lock);
}

static void do_job(rank_threads *self, rank_thread *thread) {
    infer_error error;
    if (!job_of(self, thread->next)->run(self->hooks.context, thread->rank, &error))
        record_failure(self, thread->rank, &error);
    end_job(self, thread);
}

static void *work(void *argument) {
    rank_thread *me = argument;
    rank_threads *self = me->all;
    for (uint32_t done = 0;; done++) {
        event_wait(&me->jobs, done, self->spin);
        if (!job_of(self, me->next)->run)
            return NULL;
        do_job(self, me);
    }
}

rank_threads *rank_threads_open(infer_range ranks, int world, bool spin, rank_hooks hooks,
                                infer_error *error) {
    rank_threads *self = malloc(sizeof *self);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    *self = (rank_threads){
        .hooks = hooks, .world = world, .spin = spin, .lock = PTHREAD_MUTEX_INITIALIZER};
    condition_init(&self->finished);
    for (; self->count < ranks.end - ranks.first; self->count++) {
        rank_thread *next = &self->threads[self->count];
        next->all = self;
        next->rank = ranks.first + self->count;
        if (!thread_start(&next->thread, LARGE_STACK, work, next, error)) {
            rank_threads_close(self);
            return NULL;
        }
    }
    return self;
}

bool rank_threads_close(rank_threads *self) {
    rank_threads_start(self, NULL);
    for (int i = 0; i < self->count; i++)
        if (!self->threads[i].lost)
            pthread_join(self->threads[i].thread, NULL);
    bool whole = self->lost == 0;
    pthread_cond_destroy(&self->finished);
    pthread_mutex_destroy(&self->lock);
    free(self);
    return whole;
}

static job_ticket start_from(rank_threads *self, rank_job *job, int first) {
    open_job *added = job_of(self, self->started);
    added->run = job;
    atomic_store(&added->busy.word, (uint32_t)(self->count - self->lost));
    for (int i = first; i < self->count; i++) {
        atomic_fetch_add(&self->threads[i].jobs.word, 1);
        event_wake(&self->threads[i].jobs);
    }
    return self->started++;
}

job_ticket rank_threads_start(rank_threads *self, rank_job *job) {
    return start_from(self, job, 0);
}

/* It adds up the waits and does not read a clock, so a suspended process does not look stuck. */
static void give_up_stuck_ranks(rank_threads *self) {
    for (int i = 0; i < self->count; i++) {
        rank_thread *them = &self->threads[i];
        infer_error error;
        if (them->lost ||
            !self->hooks.give_up(self->hooks.context, them->rank, BRIEF_SECONDS, &error))
            continue;
        them->lost = true;
        self->lost++;
        pthread_detach(them->thread);
        record_failure(self, them->rank, &error);
        while (them->next != self->started)
            end_job(self, them);
    }
}

bool rank_threads_wait_briefly(rank_threads *self, job_ticket job) {
    const event *busy = &job_of(self, job)->busy;
    struct timespec deadline = deadline_after(BRIEF_SECONDS);
    pthread_mutex_lock(&self->lock);
    while (busy->word && pthread_cond_timedwait(&self->finished, &self->lock, &deadline) == 0)
        continue;
    bool finished = !busy->word;
    pthread_mutex_unlock(&self->lock);
    if (!finished && self->hooks.give_up)
        give_up_stuck_ranks(self);
    return finished;
}

static void wait_for(rank_threads *self, job_ticket job, bool spin) {
    while (self->hooks.give_up && !rank_threads_wait_briefly(self, job))
        continue;
    event *busy = &job_of(self, job)->busy;
    for (uint32_t left = atomic_load(&busy->word); left > 0;)
        left = event_wait(busy, left, spin);
}

void rank_threads_drain(rank_threads *self) {
    wait_for(self, self->started - 1, false);
}

static bool check_jobs(rank_threads *self, infer_error *error) {
    pthread_mutex_lock(&self->lock);
    bool ok = self->first_error.status == INFER_OK;
    pthread_mutex_unlock(&self->lock);
    if (ok)
        return true;
    rank_threads_drain(self);
    *error = self->first_error;
    return false;
}

/* The caller does not spin, as the ranks may have all the cores. */
bool rank_threads_finish(rank_threads *self, job_ticket job, infer_error *error) {
    wait_for(self, job, false);
    return check_jobs(self, error);
}

bool rank_threads_run_as_first(rank_threads *self, rank_job *job, infer_error *error) {
    job_ticket ticket = start_from(self, job, 1);
    do_job(self, &self->threads[0]);
    wait_for(self, ticket, self->spin);
    return check_jobs(self, error);
}
