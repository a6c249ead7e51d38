/* Several machines (docs/machines.md). */
#pragma once

#ifndef INFER_H
#error "include <infer.h>, which includes this"
#endif

/* The processes that mpirun or srun started together, one for each machine. All open the same
 * model and plan. The first then uses an engine as usual, and the others call infer_engine_follow.
 *
 * A failure on any of them is final for all, and each of their calls then gives it. MPI is beyond
 * this library's promises: it has global state, starts once in a process, may print and install
 * handlers for faults, and ends the process if it cannot start. */
typedef struct infer_machines infer_machines;

typedef struct {
    size_t size;
    int count;              /* 2 to INFER_MAX_RANKS; the launcher must have started as many */
    double timeout_seconds; /* a machine that is silent for so long has failed; default 10 */
    infer_callbacks callbacks;
} infer_machines_options;

typedef struct {
    int count, index;         /* the first has index 0 */
    const char *const *hosts; /* [count] */
} infer_machines_info;

void infer_machines_options_init(infer_machines_options *options, size_t size);

/* Loads Open MPI and meets the others, which must run the same build. It starts MPI, unless the
 * program has done so with MPI_THREAD_MULTIPLE. */
infer_status infer_machines_open(const infer_machines_options *options, infer_machines **machines,
                                 infer_error *error);
/* Waits for the others to close, and finalizes MPI if it was started here. After a failure it does
 * neither, and the process should exit with a status other than 0. */
void infer_machines_close(infer_machines *machines);
const infer_machines_info *infer_machines_describe(const infer_machines *machines);

/* INFER_OK until some machine fails or falls silent. The error then names its host. */
infer_status infer_machines_check(infer_machines *machines, infer_error *error);
/* Fails them all, for a reason of the program's own. An engine reports its failures itself. */
void infer_machines_abort(infer_machines *machines, const infer_error *why);
/* Whether the failure is that this machine cannot reach the first, which then cannot report it. */
bool infer_machines_first_is_lost(infer_machines *machines);
/* For this machine, from now on. It is at least half a second. */
void infer_machines_set_timeout(infer_machines *machines, double seconds);

/* For a follower of several engines in turn, or of a plan that the first chooses. It sleeps until
 * the first opens an engine, and gives its plan's sizes, shares and text, which last until
 * infer_engine_follow returns. It gives NULL once the first has closed its machines. */
infer_status infer_machines_wait(infer_machines *machines, const infer_plan_options **plan,
                                 infer_error *error);
