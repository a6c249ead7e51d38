/* Sending and waiting. The thread that needs a message polls MPI itself, so no other thread lies on
 * a collective's path. MPI's own waits would spin for ever. */
#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "machines/state.h"

/* A wait spins for as long as one within a decode step lasts. Then it sleeps, each time for a small
 * share of what it has waited, which is the most that sleeping adds to it. */
#define SPIN_SECONDS 0.03
#define NAP_SHARE (1.0 / 32)
#define SHORTEST_NAP_SECONDS 0.0002
#define LONGEST_NAP_SECONDS 0.005

static bool unlock_and_report(world *self, infer_error *error) {
    bool ok = !has_failed(self);
    if (!ok)
        *error = self->failure;
    pthread_mutex_unlock(&self->lock);
    return ok;
}

bool world_check(world *self, infer_error *error) {
    return world_lock_in_time(self, error) && unlock_and_report(self, error);
}

bool world_refuse(world *self, int from, const char *what, infer_error *error) {
    error_set(error, INFER_ERROR_DEVICE, "%s sent %s that is not valid", world_label(self, from),
              what);
    pthread_mutex_lock(&self->lock);
    world_fail_with(self, error);
    return unlock_and_report(self, error);
}

/* The sender of a collective's message goes on to poll; any other leaves that to the monitor. */
bool world_send(world *self, int to, int channel, const message_part *parts, size_t count,
                infer_error *error) {
    pthread_mutex_lock(&self->lock);
    if (!has_failed(self) && !mailbox_send(&self->mail, to, channel, parts, count, error))
        world_fail_in_mail(self, error);
    if (channel != CHANNEL_COLLECTIVES && mailbox_is_sending(&self->mail, to, channel))
        pthread_cond_signal(&self->wake);
    return unlock_and_report(self, error);
}

bool world_send_to_others(world *self, int channel, const message_part *parts, size_t count,
                          infer_error *error) {
    for (int to = 0; to < self->peers.machines; to++)
        if (to != self->peers.machine && !world_send(self, to, channel, parts, count, error))
            return false;
    return true;
}

static void pause_briefly(world *self, bool spin, double waited) {
    if (spin && waited < SPIN_SECONDS) {
        pthread_mutex_unlock(&self->lock);
        sched_yield();
        pthread_mutex_lock(&self->lock);
        return;
    }
    double nap = MIN(MAX(waited * NAP_SHARE, SHORTEST_NAP_SECONDS), LONGEST_NAP_SECONDS);
    struct timespec deadline = deadline_after(nap);
    pthread_cond_timedwait(&self->changed, &self->lock, &deadline);
}

/* In an exchange, it also waits for what it has sent, which would stop short once it left. */
static bool wait_for_message(world *self, int from, int channel, wait_options how, message *got,
                             infer_error *error) {
    double start = clock_seconds(), quiet_since = start;
    for (;;) {
        world_poll(self);
        bool sending = mailbox_is_sending(&self->mail, from, channel);
        if (!sending && world_take(self, from, channel, got))
            return true;
        if (has_failed(self)) {
            *error = self->failure;
            return false;
        }
        double now = clock_seconds();
        if (sending || mailbox_is_receiving(&self->mail, from, channel))
            quiet_since = now;
        else if (self->members[from].closed)
            return how.may_close || FAIL(error, INFER_ERROR_DEVICE, "%s has closed too soon",
                                         self->members[from].label);
        if (channel < PEER_CHANNELS && atomic_load(&self->cancelled))
            return FAIL(error, INFER_CANCELLED, "cancelled");
        if (how.seconds > 0 && now - start > how.seconds)
            return FAIL(error, INFER_TIMEOUT, "%s has not answered", self->members[from].label);
        pause_briefly(self, how.spin, now - quiet_since);
    }
}

bool world_receive(world *self, int from, int channel, wait_options how, message *got,
                   infer_error *error) {
    *got = (message){0};
    pthread_mutex_lock(&self->lock);
    bool ok = wait_for_message(self, from, channel, how, got, error);
    pthread_mutex_unlock(&self->lock);
    return ok;
}

/* ---- For the back ends ---- */

/* The failure is the world's, and not that of the rank which happened to meet it. */
static bool as_cancelled(world *self, infer_error *error) {
    infer_error ignored;
    return !world_check(self, &ignored) && FAIL(error, INFER_CANCELLED, "cancelled");
}

static bool send_bytes(peers *handle, int to, int channel, const void *data, size_t bytes,
                       infer_error *error) {
    world *self = (world *)handle;
    return world_send(self, to, channel, &(message_part){data, bytes}, 1, error) ||
           as_cancelled(self, error);
}

static void *receive_bytes(peers *handle, int from, int channel, size_t bytes, infer_error *error) {
    world *self = (world *)handle;
    message got;
    if (world_receive(self, from, channel, (wait_options){.spin = true}, &got, error) &&
        (got.bytes == message_padded(bytes) || world_refuse(self, from, "a step's data", error)))
        return got.data;
    free(got.data);
    as_cancelled(self, error);
    return NULL;
}

static void cancel(peers *handle) {
    atomic_store(&((world *)handle)->cancelled, true);
}

void world_offer_messages(peers *to) {
    to->send = send_bytes;
    to->receive = receive_bytes;
    to->cancel = cancel;
}
