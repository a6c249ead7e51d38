/* The public handle for several machines. An engine on them is led by the first (lead.h), and the
 * others follow its orders (follow.c, protocol.h). */
#pragma once

#include <stdatomic.h>

#include "backend/backend.h"
#include "machines/world.h"

struct infer_machines {
    world *world;
    infer_machines_info info;
    const char *hosts[INFER_MAX_RANKS];
    /* The fastest set that all have. With different sets, ranks would round a replicated value
     * differently, and might then choose different experts. */
    char kernels[KERNEL_NAMES_BYTES];
    bool kernels_are_fastest; /* of this machine's too */
    atomic_bool has_engine;

    /* A follower's next engine, once infer_machines_wait has its order. */
    message next;
    infer_plan_options next_plan;
};

/* As infer_machines_open, on any transport. The options have been checked. */
infer_machines *machines_open(const transport *api, const infer_machines_options *options,
                              infer_error *error);

/* For engine options with machines or without. */
const char *machines_choose_kernels(const infer_engine_options *options);

/* Takes them for one engine, which this machine is to lead or to follow. */
bool machines_take(infer_machines *self, bool to_lead, infer_error *error);
/* From then on, a failure anywhere aborts the group. */
void machines_guard(infer_machines *self, const backend *api, device_group *group);
/* Ends every machine, for this one's failure. If that follows from another's, which has then
 * failed or died, it is replaced by that. Returns false. */
bool machines_fail(infer_machines *self, infer_error *error);
/* Before the group is closed. */
void machines_give_back(infer_machines *self);
