/* The other processes of an engine that spans machines, as a back end sees them. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"

/* Messages from one machine on one channel arrive in order. Two machines have at most one stage in
 * common, so one channel serves all collectives. Each rank has a channel for the stage before. */
enum { CHANNEL_COLLECTIVES, CHANNEL_TO_RANK, PEER_CHANNELS = CHANNEL_TO_RANK + INFER_MAX_RANKS };

typedef struct peers peers;

/* Any thread may call these. They fail once any machine has, or has fallen silent. */
struct peers {
    int machine, machines;
    /* A bit for each machine, this one included, that is a process on this host; and for each of
     * those that may run on the same cores. */
    uint64_t same_host, same_cores;

    /* It copies the bytes, and does not wait for the receiver. */
    bool (*send)(peers *self, int to, int channel, const void *data, size_t bytes,
                 infer_error *error);
    /* Waits for the next message, which must be this long. The caller frees it. */
    void *(*receive)(peers *self, int from, int channel, size_t bytes, infer_error *error);
    /* Makes this engine's waits, now and later, fail with INFER_CANCELLED. */
    void (*cancel)(peers *self);
};

/* Ranks are dealt in order, and the first machines get one more if they do not go evenly. */
static inline infer_range ranks_of_machine(int ranks, int machines, int machine) {
    int first = machine * (ranks / machines) + MIN(machine, ranks % machines);
    return (infer_range){first, first + ranks / machines + (machine < ranks % machines)};
}

static inline int machine_of_rank(int ranks, int machines, int rank) {
    int machine = 0;
    while (ranks_of_machine(ranks, machines, machine).end <= rank)
        machine++;
    return machine;
}

/* Those that this process runs. With no peers, that is all. */
static inline infer_range peers_own_ranks(const peers *self, int ranks) {
    return self ? ranks_of_machine(ranks, self->machines, self->machine) : (infer_range){0, ranks};
}

/* The machines that have a run of the ranks. */
static inline infer_range peers_with_ranks(const peers *self, int ranks, infer_range some) {
    return (infer_range){machine_of_rank(ranks, self->machines, some.first),
                         machine_of_rank(ranks, self->machines, some.end - 1) + 1};
}

/* The bits of the machines before this one. */
static inline uint64_t peers_before(const peers *self, uint64_t machines) {
    return machines & (((uint64_t)1 << self->machine) - 1);
}

/* How many ranks the machines with these bits have. */
static inline int peers_count_ranks(const peers *self, int ranks, uint64_t machines) {
    int count = 0;
    for (int machine = 0; machine < self->machines; machine++) {
        infer_range theirs = ranks_of_machine(ranks, self->machines, machine);
        count += machines >> machine & 1 ? theirs.end - theirs.first : 0;
    }
    return count;
}

/* Gives each of the `machines`, of which this is one, the bytes of them all, in order. */
static inline bool peers_all_gather(peers *self, infer_range machines, const void *own, void *all,
                                    size_t bytes, infer_error *error) {
    for (int to = machines.first; to < machines.end; to++)
        if (to != self->machine && !self->send(self, to, CHANNEL_COLLECTIVES, own, bytes, error))
            return false;
    for (int from = machines.first; from < machines.end; from++) {
        bool is_own = from == self->machine;
        void *theirs = is_own ? NULL : self->receive(self, from, CHANNEL_COLLECTIVES, bytes, error);
        if (!is_own && !theirs)
            return false;
        memcpy((char *)all + (size_t)(from - machines.first) * bytes, is_own ? own : theirs, bytes);
        free(theirs);
    }
    return true;
}
