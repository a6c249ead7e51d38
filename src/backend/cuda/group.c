#include "group.h"

#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cuda/oneshot.h"
#include "query.h"

enum { GRACE_SECONDS = 10 };
/* On a GPU that is newer than the build, the driver first compiles our kernels. */
enum { START_DEADLINE_SCALE = 10 };

/* ---- Opening the group ---- */

/* Streams that share a hardware queue take turns, and a waiting kernel would then block
 * the one that it waits for. CUDA's libraries have streams too, so ranks get half of the queues. */
enum { DEFAULT_QUEUES = 8, QUEUES_PER_RANK = 2 };

static bool check_queues(const gpu_group *group, infer_error *error) {
    const char *setting = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    long queues = setting ? strtol(setting, NULL, 10) : DEFAULT_QUEUES;
    int needed = group->ranks_per_gpu * QUEUES_PER_RANK;
    return group->ranks_per_gpu == 1 || queues >= needed ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "the one-shot all-reduce with %d ranks on a GPU needs "
                "CUDA_DEVICE_MAX_CONNECTIONS=%d or more",
                group->ranks_per_gpu, needed);
}

static bool check_peer(int gpu, int peer, infer_error *error) {
    int reaches = 0;
    return CUDA_OK(gpu, cudaDeviceCanAccessPeer(&reaches, gpu, peer), error) &&
           (reaches ||
            FAIL(error, INFER_ERROR_UNSUPPORTED,
                 "the one-shot all-reduce needs peer access, and GPU %d has none to GPU %d", gpu,
                 peer));
}

static bool check_peers(void *subject, infer_error *error) {
    const gpu_list *used = subject;
    for (int i = 0; i < used->count; i++)
        for (int j = 0; j < used->count; j++)
            if (i != j && !check_peer(used->gpus[i].number, used->gpus[j].number, error))
                return false;
    return true;
}

/* Users turn off NCCL's peer access where it is broken, and even a test may then crash a GPU. */
static bool peer_access_is_allowed(infer_error *error) {
    const char *disable = getenv("NCCL_P2P_DISABLE");
    const char *level = getenv("NCCL_P2P_LEVEL");
    if (disable && strtol(disable, NULL, 0) != 0)
        return FAIL(error, INFER_ERROR_UNSUPPORTED, "NCCL_P2P_DISABLE is set");
    return !level || strcasecmp(level, "SYS") == 0 ||
           FAIL(error, INFER_ERROR_UNSUPPORTED, "NCCL_P2P_LEVEL limits peer access");
}

static bool oneshot_is_possible(const gpu_group *group, infer_error *error) {
    int first = group->stage * group->world;
    if (machine_with(group, first) != machine_with(group, first + group->world - 1))
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "the one-shot all-reduce cannot span machines, as a stage does");
    if (is_elsewhere(group, first))
        return true;
    if (group->world > ONESHOT_MOST_RANKS)
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "the one-shot all-reduce takes at most %d ranks, not %d", ONESHOT_MOST_RANKS,
                    group->world);
    /* One stage's capture would wait for a kernel that another has only half launched. */
    if (group->stages > 1 && group->ranks_per_gpu > 1)
        return FAIL(
            error, INFER_ERROR_UNSUPPORTED,
            "the one-shot all-reduce needs a GPU for each rank if there are several stages");
    gpu_list used = {.count = group->gpu_count};
    memcpy(used.gpus, group->gpus, sizeof used.gpus);
    return check_queues(group, error) &&
           (!group->switches.oneshot_may_fall_back || peer_access_is_allowed(error)) &&
           query_driver("CUDA's query of peer access", check_peers, &used, sizeof used, 1, error);
}

/* All stages have one size of workspace, so they choose alike. */
static void set_oneshot(gpu_group *stages, bool on) {
    for (gpu_group *group = stages; group < stages + stages->stages; group++)
        group->switches.oneshot = on;
}

static bool choose_oneshot(gpu_group *stages, const infer_callbacks *callbacks,
                           infer_error *error) {
    const gpu_switches *switches = &stages->switches;
    set_oneshot(stages, gpu_wants_oneshot(switches, stages->world, stages->ranks_per_gpu));
    bool possible = true;
    for (int stage = 0; switches->oneshot && possible && stage < stages->stages; stage++)
        possible = oneshot_is_possible(&stages[stage], error);
    if (possible)
        return true;
    if (!switches->oneshot_may_fall_back)
        return FAIL(error, error->status, "%s" ONESHOT_REMEDY, error->message);
    set_oneshot(stages, false);
    log_line(callbacks, INFER_LOG_NOTE, FALLBACK_NOTE "%s", error->message);
    return true;
}

/* With blocking launches, a kernel that waits for its peers would keep theirs from being
 * launched. */
static bool check_launches(const gpu_group *group, infer_error *error) {
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    bool kernels_wait = group->switches.oneshot || group->nccl.loaded;
    return !(kernels_wait && blocking && strtol(blocking, NULL, 10) != 0) ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "with CUDA_LAUNCH_BLOCKING, NCCL and the one-shot all-reduce would hang; unset it, "
                "or use --gpus %d --allreduce nccl",
                group->gpus[0].number);
}

static bool choose_collectives(gpu_group *stages, int gpus, const infer_callbacks *callbacks,
                               infer_error *error) {
    if (!choose_oneshot(stages, callbacks, error))
        return false;
    int ranks = stages->world * stages->stages;
    if (stages->ranks_per_gpu > 1)
        log_line(callbacks, INFER_LOG_NOTE,
                 "%d ranks share %d GPU%s: the answer is the same, but --tp %d%s is faster", ranks,
                 gpus, gpus > 1 ? "s" : "", gpus, stages->stages > 1 ? " --pp 1" : "");
    else if (ranks > 1 && !nccl_load(&stages->nccl, callbacks, error))
        return false;
    for (int stage = 1; stage < stages->stages; stage++)
        stages[stage].nccl = stages->nccl;
    return check_launches(stages, error);
}

static void log_ranks(const gpu_group *group, const infer_callbacks *callbacks) {
    infer_range own = peers_own_ranks(group->peers, group->world * group->stages);
    for (int rank = own.first; rank < own.end; rank++) {
        device_facts facts;
        cuda_describe(group, rank, &facts);
        log_line(callbacks, INFER_LOG_DETAIL, "rank %d runs on %s", rank, facts.name);
    }
}

/* The ranks take the GPUs in turn. */
static void set_up_stage(gpu_group *group, int stage, const group_options *options,
                         const gpu_list *taken) {
    int world = ranks_of_stage(options), first = stage * world;
    infer_range own = peers_own_ranks(options->peers, options->ranks);
    int gpus = options->peers ? options->ranks : taken->count; /* on all machines */
    *group = (gpu_group){
        .stage = stage,
        .stages = options->ranks / world,
        .world = world,
        .own = {MIN(MAX(own.first - first, 0), world), MIN(MAX(own.end - first, 0), world)},
        .peers = options->peers,
        .ranks_per_gpu = DIVIDE_UP(options->ranks, gpus),
        .gpu_count = MIN(gpus, world),
        .first_used = MIN(MAX(gpus - first, 0), world),
        .switches = options->switches,
        .fast = gpu_fast_paths(&options->switches),
        .reference = options->reference,
        .deadline_seconds = DEADLINE_SECONDS,
        .abort_flag_lock = PTHREAD_MUTEX_INITIALIZER};
    for (int i = group->own.first; i < MIN(group->own.end, group->gpu_count); i++)
        group->gpus[i] = taken->gpus[(first + i - own.first) % taken->count];
    for (int rank = 0; rank < world; rank++)
        group->watches[rank].deadline_scale = START_DEADLINE_SCALE;
}

device_group *cuda_open(const group_options *options, infer_error *error) {
    gpu_list taken;
    if (!gpu_check_tiles(options->switches.tiles, error) || !choose_gpus(&taken, options, error))
        return NULL;
    int count = options->ranks / ranks_of_stage(options);
    gpu_group *stages = aligned_alloc(CACHE_LINE, (size_t)count * sizeof *stages);
    if (!stages) {
        FAIL_MEMORY(error);
        return NULL;
    }
    nvtxInitialize(0); /* before any rank's thread opens a range */
    for (int stage = 0; stage < count; stage++)
        set_up_stage(&stages[stage], stage, options, &taken);
    if (!choose_collectives(stages, taken.count, options->callbacks, error)) {
        cuda_close(stages);
        return NULL;
    }
    log_ranks(stages, options->callbacks);
    return stages;
}

uint64_t cuda_reserve_bytes(const device_group *handle, uint64_t total_bytes) {
    return gpu_reserve_bytes(setup_of(handle), total_bytes);
}

void cuda_describe(const device_group *handle, int rank, device_facts *facts) {
    const gpu_group *stages = handle;
    const gpu_facts *gpu = gpu_of(&stages[rank / stages->world], rank % stages->world);
    uint64_t reserve = MIN(cuda_reserve_bytes(handle, gpu->total_bytes), gpu->free_bytes);
    *facts = (device_facts){.memory_id = gpu->number,
                            .free_bytes = gpu->free_bytes - reserve,
                            .reserved_bytes = reserve,
                            .total_bytes = gpu->total_bytes,
                            .threads = 1};
    snprintf(facts->name, sizeof facts->name, "%s (GPU %d, PCI %s)", gpu->model, gpu->number,
             gpu->bus);
}

bool cuda_shrink_workspace(device_group *handle, const infer_callbacks *callbacks) {
    gpu_switches *switches = &((gpu_group *)handle)->switches;
    if (!switches->oneshot || !switches->oneshot_may_fall_back)
        return false;
    set_oneshot(handle, false);
    log_line(callbacks, INFER_LOG_NOTE, FALLBACK_NOTE "no memory is left for one-shot");
    return true;
}

/* ---- Stopping ---- */

void set_abort_flag(gpu_group *group, uint32_t *abort_flag) {
    pthread_mutex_lock(&group->abort_flag_lock);
    group->abort_flag = abort_flag;
    pthread_mutex_unlock(&group->abort_flag_lock);
}

void abort_oneshot(gpu_group *group) {
    pthread_mutex_lock(&group->abort_flag_lock);
    if (group->abort_flag)
        __atomic_store_n(group->abort_flag, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&group->abort_flag_lock);
}

void cuda_abort(device_group *handle) {
    gpu_group *stages = handle, *end = stages + stages->stages;
    for (gpu_group *group = stages; group < end; group++)
        atomic_store(&group->aborted, true);
    if (stages->peers)
        stages->peers->cancel(stages->peers);
    for (gpu_group *group = stages; group < end; group++) {
        abort_oneshot(group);
        for (int rank = 0; rank < group->world; rank++)
            handoff_abort(&group->sent[rank]);
    }
}

double grace_seconds(const gpu_group *group) {
    return MIN(GRACE_SECONDS, group->deadline_seconds);
}

bool cuda_give_up(device_group *handle, int rank, double elapsed, infer_error *error) {
    gpu_group *stages = handle, *group = &stages[rank / stages->world];
    rank %= stages->world;
    rank_watch *watch = &group->watches[rank];
    bool stopping = atomic_load(&group->aborted) || atomic_load(&watch->detaching);
    double timeout = stopping ? grace_seconds(group) : deadline_of(group, rank);
    if (!watch_gives_up(&watch->calls, elapsed, timeout))
        return false;
    stages->has_lost_ranks = true;
    const char *source = watch->calls.source;
    error_set(error, INFER_ERROR_DEVICE, "GPU %d: %.*s did not return in %g s" STUCK_ADVICE "%s",
              gpu_of(group, rank)->number, (int)strcspn(source, "("), source, timeout,
              group->nccl.loaded ? NVLS_ADVICE : "");
    return true;
}

/* A call that was given up may still return, and its thread then reads the group: so that is
 * leaked. */
void cuda_close(device_group *handle) {
    gpu_group *group = handle;
    if (!group->has_lost_ranks)
        free(group);
}
