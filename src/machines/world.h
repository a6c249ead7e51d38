/* The processes that a launcher started together: messages between them, and their common fate.
 *
 * A thread of its own sends heartbeats, so a long load or step is never taken for silence. The
 * first failure anywhere is final: every machine learns of it, and all calls then give it.
 * Any thread may make these calls. */
#pragma once

#include "backend/peers.h"
#include "machines/mailbox.h"

/* A trial's counts go to the caller's thread, while the engine's may be waiting for a reply. */
enum { CHANNEL_ORDERS = PEER_CHANNELS, CHANNEL_REPLIES, CHANNEL_COUNTS };

/* Meeting the others may take this many times the timeout. */
enum { MEETING_TIMEOUTS = 6 };

typedef struct world world;

/* Waits for all `count` processes, which must be of one build. */
world *world_open(const transport *api, int count, double timeout_seconds,
                  const infer_callbacks *callbacks, infer_error *error);
/* Unless there has been a failure, it waits until all the others close too. */
void world_close(world *self);

peers *world_peers(world *self);
const char *world_host(const world *self, int machine);
/* Such as "machine 1 (b)". */
const char *world_label(const world *self, int machine);

/* ---- Messages ---- */

bool world_send(world *self, int to, int channel, const message_part *parts, size_t count,
                infer_error *error);
bool world_send_to_others(world *self, int channel, const message_part *parts, size_t count,
                          infer_error *error);

typedef struct {
    bool spin;      /* as for event_wait; otherwise it only polls between sleeps */
    double seconds; /* then it fails with INFER_TIMEOUT, and may be tried again; 0 for ever */
    bool may_close; /* if the sender closes instead, it succeeds with no data */
} wait_options;

bool world_receive(world *self, int from, int channel, wait_options how, message *got,
                   infer_error *error);

/* For a message that is not what it must be. Returns false. */
bool world_refuse(world *self, int from, const char *what, infer_error *error);

/* ---- Failure ---- */

/* Tells the others of this process's failure, unless there has been one already. A mere
 * cancellation is then replaced by its cause. Returns false. */
bool world_fail(world *self, infer_error *error);
bool world_check(world *self, infer_error *error);
/* The same, but it takes a second, in which a far shorter silence counts as failure. */
bool world_all_answer(world *self, infer_error *error);
bool world_first_is_lost(world *self);
void world_set_timeout(world *self, double seconds);

/* For one engine's life, and then NULL. At a failure `stop` is called, on any thread, and of the
 * world's functions it may use only `cancel`. This also undoes an earlier engine's `cancel`. */
void world_on_failure(world *self, void (*stop)(void *context), void *context);
