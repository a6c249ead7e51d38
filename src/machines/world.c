/* A world's life. MPI starts and finishes on the monitor's thread, as both may block for good: the
 * caller then goes on without that thread. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "machines/state.h"

#define POLL_SECONDS 0.1
#define LEAST_STUCK_SECONDS 5.0
enum { NANOSECONDS = 1000000000 };
#define ROLL_CALL_SECONDS 1.0
#define ROLL_CALL_SILENCE_SECONDS 0.75

static void release(world *self) {
    bool last = --self->users == 0;
    pthread_mutex_unlock(&self->lock);
    if (!last)
        return;
    mailbox_free(&self->mail);
    pthread_cond_destroy(&self->changed);
    pthread_cond_destroy(&self->wake);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static void set_label(world *self, int machine) {
    member *them = &self->members[machine];
    host_facts facts = them->facts;
    snprintf(them->label, sizeof them->label, *facts.name ? "machine %d (%s)" : "machine %d",
             machine, facts.name);
}

/* ---- The monitor's thread ---- */

static void take_link(world *self, transport_link *link, int index, int count) {
    int expected = self->peers.machines;
    mailbox_init(&self->mail, self->api, link);
    self->peers.machine = index;
    self->peers.machines = count;
    self->started = true;
    pthread_cond_broadcast(&self->changed);
    for (int machine = 0; machine < INFER_MAX_RANKS; machine++)
        set_label(self, machine);
    if (count == expected)
        return;
    infer_error why;
    error_set(&why, INFER_ERROR_ARGUMENT,
              "%d machines were asked for, but MPI's world has %d process%s; start one for each, "
              "with Open MPI's own mpirun or with srun --mpi=pmix",
              expected, count, count == 1 ? "" : "es");
    world_fail_with(self, &why);
}

static void *run_monitor(void *argument) {
    world *self = argument;
    int index, count;
    infer_error error;
    transport_link *link = self->api->start(&index, &count, &error);
    pthread_mutex_lock(&self->lock);
    if (link)
        take_link(self, link, index, count);
    else
        world_fail_with(self, &error);
    if (!has_failed(self))
        world_monitor(self);
    if (!has_failed(self)) {
        pthread_mutex_unlock(&self->lock);
        self->api->finish(link);
        pthread_mutex_lock(&self->lock);
    }
    self->finished = true;
    pthread_cond_broadcast(&self->changed);
    release(self);
    return NULL;
}

/* ---- Opening ---- */

/* With the lock held. Waits are counted, so that a suspended process does not time out. */
static void wait_briefly(world *self, double *seconds_left) {
    struct timespec deadline = deadline_after(POLL_SECONDS);
    double start = clock_seconds();
    pthread_cond_timedwait(&self->changed, &self->lock, &deadline);
    *seconds_left -= MIN(clock_seconds() - start, POLL_SECONDS);
}

static bool wait_for_start(world *self, const host_facts *ours, infer_error *error) {
    pthread_mutex_lock(&self->lock);
    double allowed = MEETING_TIMEOUTS * self->timeout_seconds, left = allowed;
    while (!self->started && !has_failed(self) && left > 0)
        wait_briefly(self, &left);
    if (!self->started) {
        error_set(error, INFER_ERROR_DEVICE,
                  "MPI has not reached the other machines from %s in %g s; check that all have "
                  "started, and that no firewall lies between them",
                  ours->name, allowed);
        world_fail_with(self, error);
    } else if (!has_failed(self)) {
        self->members[self->peers.machine].facts = *ours;
        set_label(self, self->peers.machine);
    }
    pthread_mutex_unlock(&self->lock);
    return world_check(self, error);
}

static bool meet(world *self, int machine, const host_facts *ours, infer_error *error) {
    message got;
    if (!world_receive(self, machine, CHANNEL_GREETINGS, (wait_options){0}, &got, error))
        return false;
    pthread_mutex_lock(&self->lock);
    member *them = &self->members[machine];
    bool alike = host_read(&them->facts, got.data, got.bytes, ours, error);
    set_label(self, machine);
    if (!alike) {
        error_set(error, error->status, "%s %s; install the same build on every machine",
                  them->label, error->message);
        world_fail_with(self, error);
    }
    pthread_mutex_unlock(&self->lock);
    free(got.data);
    return alike;
}

static bool meet_all(world *self, const host_facts *ours, infer_error *error) {
    peers *all = &self->peers;
    if (!world_send_to_others(self, CHANNEL_GREETINGS, &(message_part){ours, sizeof *ours}, 1,
                              error))
        return false;
    for (int machine = 0; machine < all->machines; machine++) {
        if (machine != all->machine && !meet(self, machine, ours, error))
            return false;
        const host_facts *theirs = &self->members[machine].facts;
        bool same_host = host_is_same(theirs, ours);
        all->same_host |= (uint64_t)same_host << machine;
        all->same_cores |= (uint64_t)(same_host && theirs->cores == ours->cores) << machine;
    }
    return true;
}

static void warn_of_pins(const world *self, const infer_callbacks *callbacks) {
    const member *first = NULL;
    int count = 0;
    for (const member *each = self->members; each < self->members + self->peers.machines; each++)
        if (each->facts.pinned && count++ == 0)
            first = each;
    if (first)
        log_line(callbacks, INFER_LOG_WARNING,
                 "%s is pinned to one core, though its host has %d CPUs%s; give mpirun --bind-to "
                 "none, or srun --cpus-per-task",
                 first->label, first->facts.host_cpus, count > 1 ? ", and others are too" : "");
}

world *world_open(const transport *api, int count, double timeout_seconds,
                  const infer_callbacks *callbacks, infer_error *error) {
    world *self = calloc(1, sizeof *self);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    self->peers.machines = count;
    world_offer_messages(&self->peers);
    self->api = api;
    self->timeout_seconds = timeout_seconds;
    self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    condition_init(&self->changed);
    condition_init(&self->wake);
    self->users = 2;
    host_facts ours = host_describe();
    if (!thread_start(&self->monitor, LARGE_STACK, run_monitor, self, error)) {
        pthread_mutex_lock(&self->lock);
        self->users--;
        release(self);
        return NULL;
    }
    if (!wait_for_start(self, &ours, error) || !meet_all(self, &ours, error)) {
        world_close(self);
        return NULL;
    }
    warn_of_pins(self, callbacks);
    return self;
}

void world_close(world *self) {
    infer_error stuck;
    if (!self || !world_lock_in_time(self, &stuck))
        return;
    self->closing = true;
    pthread_cond_signal(&self->wake);
    /* A machine that is still open may take its time. MPI's start has had its own. */
    double left = self->started ? self->timeout_seconds : POLL_SECONDS, uncounted = 0;
    while (!self->finished && left > 0)
        wait_briefly(self, all_have_closed(self) || !self->started ? &left : &uncounted);
    world_fail_with(self, &(infer_error){INFER_CANCELLED, "closed"}); /* ends the monitor */
    pthread_t monitor = self->monitor;
    bool finished = self->finished;
    release(self);
    if (finished)
        pthread_join(monitor, NULL);
    else
        pthread_detach(monitor);
}

/* ---- Its state ---- */

bool world_lock_in_time(world *self, infer_error *error) {
    double allowed = MAX(self->timeout_seconds, LEAST_STUCK_SECONDS);
    for (int polls = 0; !self->stuck; self->stuck |= ++polls * POLL_SECONDS > allowed) {
        struct timespec next_poll;
        timespec_get(&next_poll, TIME_UTC);
        long nanoseconds = next_poll.tv_nsec + (long)(POLL_SECONDS * NANOSECONDS);
        next_poll = (struct timespec){next_poll.tv_sec + nanoseconds / NANOSECONDS,
                                      nanoseconds % NANOSECONDS};
        if (pthread_mutex_timedlock(&self->lock, &next_poll) == 0)
            return true;
    }
    return FAIL(error, INFER_ERROR_DEVICE, "%s is stuck in a call of MPI",
                self->members[self->peers.machine].label);
}

peers *world_peers(world *self) {
    return &self->peers;
}

const char *world_host(const world *self, int machine) {
    return self->members[machine].facts.name;
}

const char *world_label(const world *self, int machine) {
    return self->members[machine].label;
}

bool world_fail(world *self, infer_error *error) {
    if (!world_lock_in_time(self, error))
        return false;
    if (has_failed(self) && error->status == INFER_CANCELLED)
        *error = self->failure;
    world_fail_here(self, error);
    pthread_mutex_unlock(&self->lock);
    return false;
}

bool world_all_answer(world *self, infer_error *error) {
    pthread_mutex_lock(&self->lock);
    double usual = self->timeout_seconds;
    self->timeout_seconds = MIN(usual, ROLL_CALL_SILENCE_SECONDS);
    for (double left = ROLL_CALL_SECONDS; left > 0 && !has_failed(self);)
        wait_briefly(self, &left);
    self->timeout_seconds = usual;
    pthread_mutex_unlock(&self->lock);
    return world_check(self, error);
}

bool world_first_is_lost(world *self) {
    return self->first_is_lost || self->stuck;
}

void world_set_timeout(world *self, double seconds) {
    self->timeout_seconds = seconds;
}

void world_on_failure(world *self, void (*stop)(void *context), void *context) {
    pthread_mutex_lock(&self->lock);
    self->stop = stop;
    self->stop_context = context;
    atomic_store(&self->cancelled, false);
    if (stop && has_failed(self))
        stop(context);
    pthread_mutex_unlock(&self->lock);
}
