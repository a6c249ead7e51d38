#include "query.h"

#include <stdlib.h>
#include <string.h>

#include "base/thread.h"

/* The thread works on its own copy of the subject, as it may outlive the caller. */
typedef struct {
    pthread_t thread;
    query *ask;
    bool succeeded;
    infer_error error;
    max_align_t subject[];
} query_thread;

static void *run_query(void *argument) {
    query_thread *self = argument;
    self->succeeded = self->ask(self->subject, &self->error);
    return NULL;
}

static query_thread *start_query(query *ask, const void *subject, size_t bytes,
                                 infer_error *error) {
    query_thread *self = malloc(sizeof *self + bytes);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    self->ask = ask;
    memcpy(self->subject, subject, bytes);
    if (thread_start(&self->thread, LARGE_STACK, run_query, self, error))
        return self;
    free(self);
    return NULL;
}

/* Counts polls and not time, so that a process that was suspended does not time out. */
static bool ends_in_time(const query_thread *self, int *seconds_left) {
    for (;; --*seconds_left) {
        struct timespec next_poll;
        timespec_get(&next_poll, TIME_UTC);
        next_poll.tv_sec += *seconds_left > 0;
        if (pthread_timedjoin_np(self->thread, NULL, &next_poll) == 0)
            return true;
        if (*seconds_left == 0)
            return false;
    }
}

bool query_driver(const char *task, query *ask, void *subjects, size_t bytes, int count,
                  infer_error *error) {
    query_thread *threads[INFER_MAX_RANKS];
    int started = 0;
    while (started < count &&
           (threads[started] = start_query(ask, (char *)subjects + started * bytes, bytes, error)))
        started++;
    bool succeeded = started == count;
    int seconds_left = DEADLINE_SECONDS;
    for (int i = 0; i < started; i++) {
        query_thread *sent = threads[i];
        if (!ends_in_time(sent, &seconds_left)) {
            pthread_detach(sent->thread);
            succeeded =
                succeeded && FAIL(error, INFER_ERROR_DEVICE,
                                  "%s did not return in %d s" STUCK_ADVICE, task, DEADLINE_SECONDS);
            continue;
        }
        if (succeeded && !sent->succeeded)
            *error = sent->error;
        succeeded &= sent->succeeded;
        memcpy((char *)subjects + i * bytes, sent->subject, bytes);
        free(sent);
    }
    return succeeded;
}
