/* What the ranks of each stage share. backend.h has the contracts of the cuda_* functions in this
 * folder. */
#pragma once

#include <pthread.h>

#include "backend/gpu_layout/layout.h"
#include "base/handoff.h"
#include "base/numbers.h"
#include "cuda/fast_paths.h"
#include "gpus.h"
#include "libraries.h"

#define ONESHOT_REMEDY "; use --allreduce nccl"
#define FALLBACK_NOTE "all collectives go through NCCL: "

/* What the self-check found on one GPU. */
typedef struct {
    unsigned cases; /* a bit for each of CHECK_CASES that ran */
    fast_paths tried, differing;
    int driver; /* its CUDA version */
    double seconds;
} gpu_check;

typedef struct gpu_rank gpu_rank;

/* What the watchdog knows of a rank's thread. It outlasts the rank. */
typedef struct {
    call_watch calls;
    _Atomic double deadline_scale; /* multiplies the group's deadline, for the current work */
    atomic_bool detaching;
} rank_watch;

/* One stage. The stages are an array, which is the device_group. */
typedef struct {
    int stage, stages;
    int world; /* its ranks, which are numbered from 0 here */
    /* Those on this machine, which may be none. The arrays have entries only for them. */
    infer_range own;
    peers *peers;
    int ranks_per_gpu; /* the most, of all stages */
    int gpu_count;     /* in use */
    int first_used;    /* how many of those no earlier stage has */
    gpu_facts gpus[INFER_MAX_RANKS];
    gpu_switches switches;
    fast_paths fast; /* as chosen; launch code tests each rank's copy, in its gpu_queue */
    _Atomic fast_paths differing; /* on any GPU so far; the copies lose them as ranks connect */
    const backend *reference;
    gpu_check checks[INFER_MAX_RANKS]; /* as `gpus` */
    _Atomic double deadline_seconds;   /* for one wait or call, in a step of the usual size */
    nccl_library nccl;                 /* loaded only if the collectives go through it */

    gpu_rank *ranks[INFER_MAX_RANKS];
    rank_watch watches[INFER_MAX_RANKS];
    bool has_lost_ranks;
    atomic_int attached;           /* the first stage counts those of all */
    handoff sent[INFER_MAX_RANKS]; /* by each rank, to the next stage */
    atomic_bool aborted;
    atomic_uint failed_captures;    /* by any rank, so far */
    atomic_ullong barrier_arrivals; /* at every host_barrier so far */

    atomic_bool oneshot_failed;  /* to start, on some rank */
    infer_error oneshot_problem; /* the first */
    pthread_mutex_t abort_flag_lock;
    uint32_t *abort_flag; /* oneshot_links.abort_flag, for as long as rank 0 has one */
} gpu_group;

static inline const gpu_facts *gpu_of(const gpu_group *group, int rank) {
    return &group->gpus[rank % group->gpu_count];
}

static inline gpu_group *first_stage(gpu_group *group) {
    return group - group->stage;
}

/* Of a rank of all stages. With no peers, it is 0. */
static inline int machine_with(const gpu_group *group, int rank) {
    int machines = group->peers ? group->peers->machines : 1;
    return machine_of_rank(group->stages * group->world, machines, rank);
}

static inline bool is_elsewhere(const gpu_group *group, int rank) {
    return group->peers && machine_with(group, rank) != group->peers->machine;
}

/* Whether no earlier stage has a rank on this machine. */
static inline bool is_first_here(const gpu_group *group) {
    return group->stage == 0 || group[-1].own.first == group[-1].own.end;
}

static inline gpu_setup setup_of(const gpu_group *group) {
    return (gpu_setup){.world = group->world,
                       .stages = group->stages,
                       .ranks_per_gpu = group->ranks_per_gpu,
                       .nccl = group->nccl.loaded,
                       .oneshot = group->switches.oneshot,
                       .deterministic = group->switches.deterministic,
                       .self_check = group->reference};
}

static inline double deadline_of(const gpu_group *group, int rank) {
    return group->deadline_seconds * group->watches[rank].deadline_scale;
}

/* How long a call may take once the ranks are stopping. */
double grace_seconds(const gpu_group *group);

void set_abort_flag(gpu_group *group, uint32_t *abort_flag);
/* Ends the waits of one-shot kernels, for good. */
void abort_oneshot(gpu_group *group);

device_group *cuda_open(const group_options *options, infer_error *error);
void cuda_describe(const device_group *handle, int rank, device_facts *facts);
uint64_t cuda_reserve_bytes(const device_group *handle, uint64_t total_bytes);
bool cuda_shrink_workspace(device_group *handle, const infer_callbacks *callbacks);
void cuda_abort(device_group *handle);
bool cuda_give_up(device_group *handle, int rank, double elapsed, infer_error *error);
void cuda_close(device_group *handle);
