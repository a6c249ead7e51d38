/* One host thread for each of this process's ranks. Each does every job, in order and at its own
 * pace, and sleeps when it has none. */
#pragma once

#include "base/error.h"

typedef struct rank_threads rank_threads;
typedef bool rank_job(void *context, int rank, infer_error *error);
typedef uint32_t job_ticket;

/* A ticket is good until this many later jobs have started. */
enum { MOST_OPEN_JOBS = 256 };

typedef struct {
    void *context; /* for these, and for jobs */
    /* Called when a rank's job fails. It must make the others return. */
    void (*on_failure)(void *context);
    /* As a back end's give_up, or NULL. The rank's job then fails, and it takes no more. */
    bool (*give_up)(void *context, int rank, double elapsed_seconds, infer_error *error);
} rank_hooks;

/* `ranks` are among the `world`'s. `spin` is as for event_wait. */
rank_threads *rank_threads_open(infer_range ranks, int world, bool spin, rank_hooks hooks,
                                infer_error *error);
/* False if a rank was given up, whose thread is left behind. */
bool rank_threads_close(rank_threads *self);

job_ticket rank_threads_start(rank_threads *self, rank_job *job);
/* Returns whether all ranks finished the job within a tenth of a second. */
bool rank_threads_wait_briefly(rank_threads *self, job_ticket job);
/* Waits for all ranks to finish it. Once any job has failed, so does this, with the first error,
 * and after all the jobs that have started. */
bool rank_threads_finish(rank_threads *self, job_ticket job, infer_error *error);
void rank_threads_drain(rank_threads *self);

static inline bool rank_threads_run(rank_threads *self, rank_job *job, infer_error *error) {
    return rank_threads_finish(self, rank_threads_start(self, job), error);
}

/* The same, with the caller in place of the first thread, which saves two wake-ups. It is not
 * for threads that may be given up, or that have other jobs. */
bool rank_threads_run_as_first(rank_threads *self, rank_job *job, infer_error *error);
