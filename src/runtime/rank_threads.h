/* One host thread for each of this process's ranks. They take a job together, and sleep between
 * jobs. */
#pragma once

#include "base/error.h"

typedef struct rank_threads rank_threads;
typedef bool rank_job(void *context, int rank, infer_error *error);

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

void rank_threads_start(rank_threads *self, rank_job *job);
/* Returns whether all ranks finished within a tenth of a second. */
bool rank_threads_wait_briefly(rank_threads *self);
/* Waits for all ranks. The error is that of the first to fail. */
bool rank_threads_finish(rank_threads *self, infer_error *error);

static inline bool rank_threads_run(rank_threads *self, rank_job *job, infer_error *error) {
    rank_threads_start(self, job);
    return rank_threads_finish(self, error);
}

/* The same, with the caller in place of the first thread, which saves two wake-ups. It is not
 * for threads that may be given up. */
bool rank_threads_run_as_first(rank_threads *self, rank_job *job, infer_error *error);
