/* A world's own data. world.c opens and closes it, messages.c has its waits, and monitor.c its
 * heartbeats and failures. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "machines/host.h"
#include "machines/world.h"

/* Far from the others, and the same in every version. */
enum { CHANNEL_GREETINGS = 1000, CHANNEL_NOTICES };

typedef struct {
    host_facts facts;
    char label[HOST_NAME_BYTES + sizeof "machine 64 ()"];
    double silence; /* in seconds */
    bool closed;
} member;

struct world {
    peers peers; /* first, so that it leads back here */
    const transport *api;
    pthread_t monitor;
    atomic_bool cancelled, first_is_lost;
    atomic_bool stuck; /* some thread is inside MPI for good, with the lock */
    _Atomic double timeout_seconds;

    /* The lock covers the rest, and every call of the transport. */
    pthread_mutex_t lock;
    pthread_cond_t changed; /* a message has come, or the state below has changed */
    pthread_cond_t wake;    /* the monitor */
    int users;              /* the owner and the monitor; the last frees the world */
    bool started, closing, finished;
    mailbox mail;
    member members[INFER_MAX_RANKS];
    infer_error failure; /* once it is set, the transport is not called again */
    void (*stop)(void *context);
    void *stop_context;
};

static inline bool has_failed(const world *self) {
    return self->failure.status != INFER_OK;
}

/* Then only the monitor calls the transport, to finish it. */
static inline bool all_have_closed(const world *self) {
    for (int machine = 0; machine < MIN(self->peers.machines, INFER_MAX_RANKS); machine++)
        if (!self->members[machine].closed)
            return false;
    return true;
}

/* world.c: for the calls with which a program finds out that it must end, whatever MPI does. */
bool world_lock_in_time(world *self, infer_error *error);

/* ---- With the lock held ---- */

/* monitor.c. The first runs until all have closed, or one has failed. */
void world_monitor(world *self);
/* Moves messages on, and reads the others' notices. */
void world_poll(world *self);
/* Whether it has taken a whole message. It takes none after a failure. */
bool world_take(world *self, int from, int channel, message *got);
/* The first is for a failure of this process, and the second for one that names its machine. */
void world_fail_here(world *self, const infer_error *why);
void world_fail_with(world *self, const infer_error *why);
/* For a failure of the mailbox, which may be due to another's death. */
void world_fail_in_mail(world *self, const infer_error *why);

/* messages.c: a peers' functions, which take the lock themselves. */
void world_offer_messages(peers *to);
