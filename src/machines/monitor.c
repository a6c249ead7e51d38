/* Heartbeats, and the notices with which machines close or fail. Every machine watches every
 * other, because two may lose each other while both still reach the first. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/thread.h"
#include "machines/notice.h"
#include "machines/state.h"

#define HEARTBEAT_SECONDS 0.2
#define IDLE_NAP_SECONDS 0.025
/* MPI moves a long message only while both ends call it, and their ranks may be computing. */
#define BUSY_NAP_SECONDS 0.0005
/* A longer gap between polls means that this process was suspended, and does not count. */
#define LONGEST_GAP_SECONDS 0.25
enum { FAREWELL_NAPS = 200 };

/* One machine that cannot be told does not keep the others from it. */
static bool tell_all(world *self, notice head, const char *text, infer_error *error) {
    message_part parts[] = {{&head, sizeof head}, {text, strlen(text)}};
    bool ok = true;
    for (int to = 0; to < MIN(self->peers.machines, INFER_MAX_RANKS); to++)
        if (to != self->peers.machine)
            ok &= mailbox_send(&self->mail, to, CHANNEL_NOTICES, parts, COUNT_OF(parts), error);
    return ok;
}

/* ---- Failure ---- */

static void record_failure(world *self, const infer_error *why) {
    self->failure = *why;
    if (self->stop)
        self->stop(self->stop_context);
    pthread_cond_broadcast(&self->changed);
    pthread_cond_signal(&self->wake);
}

static bool notices_are_out(const world *self) {
    for (int to = 0; to < MIN(self->peers.machines, INFER_MAX_RANKS); to++)
        if (mailbox_is_sending(&self->mail, to, CHANNEL_NOTICES))
            return false;
    return true;
}

void world_fail_with(world *self, const infer_error *why) {
    if (has_failed(self))
        return;
    infer_error ignored;
    bool arrived;
    if (self->started && !all_have_closed(self)) {
        tell_all(self, (notice){NOTICE_FAILED, (int32_t)why->status}, why->message, &ignored);
        for (int naps = 0; naps < FAREWELL_NAPS && !notices_are_out(self) &&
                           mailbox_poll(&self->mail, &arrived, &ignored);
             naps++)
            nanosleep(&(struct timespec){.tv_nsec = (long)(BUSY_NAP_SECONDS * 1e9)}, NULL);
    }
    record_failure(self, why);
}

void world_fail_here(world *self, const infer_error *why) {
    infer_error named;
    error_set(&named, why->status, "%s: %s", self->members[self->peers.machine].label,
              why->message);
    world_fail_with(self, &named);
}

void world_fail_in_mail(world *self, const infer_error *why) {
    bool may_know = why->status == INFER_ERROR_DEVICE && self->api->find_dead;
    int dead = may_know ? self->api->find_dead(self->mail.link) : -1;
    if (dead < 0 || dead >= self->peers.machines) {
        world_fail_here(self, why);
        return;
    }
    infer_error named;
    error_set(&named, INFER_ERROR_DEVICE, "%s has died, or its link is down: MPI on %s has lost it",
              self->members[dead].label, self->members[self->peers.machine].label);
    self->first_is_lost = dead == 0;
    world_fail_with(self, &named);
}

/* ---- What the others send ---- */

bool world_take(world *self, int from, int channel, message *got) {
    infer_error error;
    *got = (message){0};
    if (!has_failed(self) && !mailbox_take(&self->mail, from, channel, got, &error))
        world_fail_here(self, &error);
    return got->data;
}

static void read_notice(world *self, int from, message got) {
    infer_error why;
    notice_kind kind = notice_read(got.data, got.bytes, &why);
    if (kind == NOTICE_CLOSED) {
        self->members[from].closed = true;
    } else if (kind == NOTICE_FAILED) {
        record_failure(self, &why);
    } else if (kind == NOTICE_INVALID) {
        error_set(&why, INFER_ERROR_DEVICE, "%s sent a notice that is not valid",
                  self->members[from].label);
        world_fail_with(self, &why);
    }
}

void world_poll(world *self) {
    bool arrived;
    infer_error error;
    if (has_failed(self))
        return;
    if (!mailbox_poll(&self->mail, &arrived, &error)) {
        world_fail_in_mail(self, &error);
        return;
    }
    if (!arrived)
        return;
    for (int from = 0; from < self->peers.machines; from++)
        for (message got; world_take(self, from, CHANNEL_NOTICES, &got); free(got.data))
            read_notice(self, from, got);
    pthread_cond_broadcast(&self->changed);
}

/* ---- The monitor ---- */

static void count_silence(world *self, double seconds) {
    for (int machine = 0; machine < self->peers.machines && !has_failed(self); machine++) {
        member *them = &self->members[machine];
        bool excused = machine == self->peers.machine || them->closed;
        them->silence = excused || self->mail.heard >> machine & 1 ? 0 : them->silence + seconds;
        if (them->silence < self->timeout_seconds)
            continue;
        infer_error why;
        error_set(&why, INFER_ERROR_DEVICE,
                  "%s has died, or its link is down: %s has heard nothing from it for %.1f s",
                  them->label, self->members[self->peers.machine].label, them->silence);
        self->first_is_lost = machine == 0;
        world_fail_with(self, &why);
    }
    self->mail.heard = 0;
}

static void tell(world *self, notice_kind kind) {
    infer_error error;
    if (!has_failed(self) && !tell_all(self, (notice){.kind = (int32_t)kind}, "", &error))
        world_fail_in_mail(self, &error);
}

void world_monitor(world *self) {
    member *me = &self->members[self->peers.machine];
    for (double before = clock_seconds(), heartbeat = before;;) {
        world_poll(self);
        double now = clock_seconds();
        count_silence(self, MIN(now - before, LONGEST_GAP_SECONDS));
        before = now;
        if (!me->closed && (self->closing || now >= heartbeat)) {
            me->closed = self->closing;
            tell(self, me->closed ? NOTICE_CLOSED : NOTICE_ALIVE);
            heartbeat = now + HEARTBEAT_SECONDS;
        }
        if (has_failed(self) || (all_have_closed(self) && notices_are_out(self)))
            return;
        struct timespec next =
            deadline_after(self->mail.unfinished > 0 ? BUSY_NAP_SECONDS : IDLE_NAP_SECONDS);
        pthread_cond_timedwait(&self->wake, &self->lock, &next);
    }
}
