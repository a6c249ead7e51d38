#include "engine/machines/machines.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/launcher.h"
#include "engine/api.h"
#include "engine/machines/check_messages.h"

#define LEAST_TIMEOUT_SECONDS 0.5
#define MOST_TIMEOUT_SECONDS 86400.0

static const infer_machines_options DEFAULT_OPTIONS = {.size = sizeof(infer_machines_options),
                                                       .timeout_seconds = 10};

void infer_machines_options_init(infer_machines_options *options, size_t size) {
    sized_init(options, size, &DEFAULT_OPTIONS);
}

/* Every machine's list is in one order, and ends with the reference set. */
static bool agree_on_kernels(infer_machines *self, infer_error *error) {
    peers *all = world_peers(self->world);
    char own[KERNEL_NAMES_BYTES] = "", lists[INFER_MAX_RANKS][KERNEL_NAMES_BYTES];
    cpu_kernel_names(own);
    if (!peers_all_gather(all, (infer_range){0, all->machines}, own, lists, sizeof own, error))
        return world_fail(self->world, error);
    char *rest = own;
    for (char *name; (name = strtok_r(rest, ", ", &rest));) {
        int have = 0;
        for (int machine = 0; machine < all->machines; machine++)
            have += kernel_list_has(lists[machine], name);
        snprintf(self->kernels, sizeof self->kernels, "%s", name);
        self->kernels_are_fastest = name == own;
        if (have == all->machines)
            break;
    }
    return true;
}

infer_machines *machines_open(const transport *api, const infer_machines_options *options,
                              infer_error *error) {
    infer_machines *self = calloc(1, sizeof *self);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    self->world =
        world_open(api, options->count, options->timeout_seconds, &options->callbacks, error);
    if (!self->world || !agree_on_kernels(self, error)) {
        infer_machines_close(self);
        return NULL;
    }
    for (int machine = 0; machine < options->count; machine++)
        self->hosts[machine] = world_host(self->world, machine);
    self->info =
        (infer_machines_info){options->count, world_peers(self->world)->machine, self->hosts};
    return self;
}

/* With no launcher, Open MPI would start one of its own, or abort the process. */
static bool check_launcher(int count, infer_error *error) {
    return launcher_describe().serves_mpi ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "%d machines need a launcher to start a process on each: mpirun -n %d --bind-to "
                "none, or srun --mpi=pmix",
                count, count);
}

static bool check_options(const infer_machines_options *o, infer_error *error) {
    if (o->count < 2 || o->count > INFER_MAX_RANKS)
        return FAIL(error, INFER_ERROR_ARGUMENT, "there must be from 2 to %d machines, not %d",
                    INFER_MAX_RANKS, o->count);
    return (o->timeout_seconds >= LEAST_TIMEOUT_SECONDS &&
            o->timeout_seconds <= MOST_TIMEOUT_SECONDS) ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "the machines' timeout must be from %g to %g seconds, not %g",
                LEAST_TIMEOUT_SECONDS, MOST_TIMEOUT_SECONDS, o->timeout_seconds);
}

infer_status infer_machines_open(const infer_machines_options *options, infer_machines **machines,
                                 infer_error *error) {
    infer_machines_options chosen = DEFAULT_OPTIONS;
    const transport *api = NULL;
    if (sized_read(&chosen, options, error) && check_options(&chosen, error))
        api = transport_load(error);
    *machines =
        api && check_launcher(chosen.count, error) ? machines_open(api, &chosen, error) : NULL;
    return status_of(*machines, error);
}

void infer_machines_close(infer_machines *machines) {
    if (!machines)
        return;
    world_close(machines->world);
    free(machines->next.data);
    free(machines);
}

const infer_machines_info *infer_machines_describe(const infer_machines *machines) {
    return &machines->info;
}

infer_status infer_machines_check(infer_machines *machines, infer_error *error) {
    return status_of(world_check(machines->world, error), error);
}

void infer_machines_abort(infer_machines *machines, const infer_error *why) {
    infer_error copy;
    bool is_failure = why->status > INFER_OK && why->status < INFER_CANCELLED;
    error_set(&copy, is_failure ? why->status : INFER_ERROR_DEVICE, "%.*s",
              (int)sizeof why->message, why->message);
    world_fail(machines->world, &copy);
}

bool infer_machines_first_is_lost(infer_machines *machines) {
    return world_first_is_lost(machines->world);
}

void infer_machines_set_timeout(infer_machines *machines, double seconds) {
    world_set_timeout(machines->world,
                      seconds > LEAST_TIMEOUT_SECONDS ? seconds : LEAST_TIMEOUT_SECONDS);
}

/* ---- For an engine ---- */

const char *machines_choose_kernels(const infer_engine_options *options) {
    return options->cpu_kernels || !options->machines ? options->cpu_kernels
                                                      : options->machines->kernels;
}

bool machines_take(infer_machines *self, bool to_lead, infer_error *error) {
    if (to_lead != (self->info.index == 0))
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "this is machine %d: the first calls infer_engine_open, and the others "
                    "infer_engine_follow",
                    self->info.index);
    return !atomic_exchange(&self->has_engine, true) ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "the machines run one engine at a time; close the other first");
}

void machines_guard(infer_machines *self, const backend *api, device_group *group) {
    world_on_failure(self->world, api->abort, group);
}

/* NCCL may find that a peer has gone before its silence shows, and does not say which. */
bool machines_fail(infer_machines *self, infer_error *error) {
    if (error->status == INFER_ERROR_DEVICE && !world_all_answer(self->world, error))
        return false;
    return world_fail(self->world, error);
}

void machines_give_back(infer_machines *self) {
    world_on_failure(self->world, NULL, NULL);
    atomic_store(&self->has_engine, false);
}
