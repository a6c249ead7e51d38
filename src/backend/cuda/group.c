#include "group.h"

#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/thread.h"
#include "cuda/oneshot.h"

/* For one wait or one call into the driver, unless its work is unusually large. */
enum { DEADLINE_SECONDS = 120 };

#define STUCK_ADVICE "; the GPU or its driver is stuck: see nvidia-smi and dmesg"

enum { GRACE_SECONDS = 10 };
/* On a GPU that is newer than the build, the driver first compiles our kernels. */
enum { START_DEADLINE_SCALE = 10 };

/* ---- Queries with a deadline ----
 *
 * A stuck driver blocks a query for good, so each runs on a thread of its own, which is left behind
 * at the deadline. That also keeps the caller's current device as it is. */

/* The thread works on its own copy of the subject, as it may outlive the caller. */
typedef struct {
    pthread_t thread;
    query *ask;
    bool succeeded;
    infer_error error;
    max_align_t subject[];
} query_thread;

static void *run_query(void *argument) {
    query_thread *self = argument;
    self->succeeded = self->ask(self->subject, &self->error);
    return NULL;
}

static query_thread *start_query(query *ask, const void *subject, size_t bytes,
                                 infer_error *error) {
    query_thread *self = malloc(sizeof *self + bytes);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    self->ask = ask;
    memcpy(self->subject, subject, bytes);
    if (thread_start(&self->thread, LARGE_STACK, run_query, self, error))
        return self;
    free(self);
    return NULL;
}

/* Counts polls and not time, so that a process that was suspended does not time out. */
static bool ends_in_time(const query_thread *self, int *seconds_left) {
    for (;; --*seconds_left) {
        struct timespec next_poll;
        timespec_get(&next_poll, TIME_UTC);
        next_poll.tv_sec += *seconds_left > 0;
        if (pthread_timedjoin_np(self->thread, NULL, &next_poll) == 0)
            return true;
        if (*seconds_left == 0)
            return false;
    }
}

bool query_driver(const char *task, query *ask, void *subjects, size_t bytes, int count,
                  infer_error *error) {
    query_thread *threads[INFER_MAX_RANKS];
    int started = 0;
    while (started < count &&
           (threads[started] = start_query(ask, (char *)subjects + started * bytes, bytes, error)))
        started++;
    bool succeeded = started == count;
    int seconds_left = DEADLINE_SECONDS;
    for (int i = 0; i < started; i++) {
        query_thread *sent = threads[i];
        if (!ends_in_time(sent, &seconds_left)) {
            pthread_detach(sent->thread);
            succeeded =
                succeeded && FAIL(error, INFER_ERROR_DEVICE,
                                  "%s did not return in %d s" STUCK_ADVICE, task, DEADLINE_SECONDS);
            continue;
        }
        if (succeeded && !sent->succeeded)
            *error = sent->error;
        succeeded &= sent->succeeded;
        memcpy((char *)subjects + i * bytes, sent->subject, bytes);
        free(sent);
    }
    return succeeded;
}

/* ---- Finding the GPUs ---- */

typedef struct {
    int count;
    gpu_facts gpus[INFER_MAX_RANKS];
} gpu_list;

static bool refuse_driver(infer_error *error) {
    int version = 0;
    cudaDriverGetVersion(&version);
    if (version == 0)
        return FAIL(error, INFER_ERROR_DEVICE, "the NVIDIA driver is missing or older than CUDA %d",
                    CUDART_VERSION / 1000);
    return FAIL(error, INFER_ERROR_DEVICE,
                "the NVIDIA driver is for CUDA %d.%d, and infer was built with CUDA %d.%d; update "
                "the driver, or build with an older toolkit",
                VERSION_PARTS(version), VERSION_PARTS(CUDART_VERSION));
}

static bool count_gpus(int *count, infer_error *error) {
    cudaError_t status = cudaGetDeviceCount(count);
    if (status == cudaErrorInsufficientDriver)
        return refuse_driver(error);
    if (status == cudaErrorNoDevice || (status == cudaSuccess && *count == 0))
        return FAIL(error, INFER_ERROR_DEVICE, "no NVIDIA GPU is visible");
    if (status != cudaSuccess)
        return FAIL(error, INFER_ERROR_DEVICE, "CUDA did not start: %s",
                    cudaGetErrorString(status));
    *count = MIN(*count, INFER_MAX_RANKS);
    return true;
}

static bool identify(int number, gpu_facts *gpu, infer_error *error) {
    struct cudaDeviceProp about;
    if (!CUDA_OK(number, cudaGetDeviceProperties(&about, number), error))
        return false;
    *gpu = (gpu_facts){.number = number, .major = about.major, .minor = about.minor};
    snprintf(gpu->model, sizeof gpu->model, "%.*s", (int)sizeof gpu->model - 1, about.name);
    snprintf(gpu->bus, sizeof gpu->bus, "%04x:%02x:%02x.0", about.pciDomainID, about.pciBusID,
             about.pciDeviceID);
    return true;
}

static bool identify_all(void *subject, infer_error *error) {
    gpu_list *visible = subject;
    bool succeeded = count_gpus(&visible->count, error);
    for (int number = 0; succeeded && number < visible->count; number++)
        succeeded = identify(number, &visible->gpus[number], error);
    return succeeded;
}

static bool measure(void *subject, infer_error *error) {
    gpu_facts *gpu = subject;
    return CUDA_OK(gpu->number, cudaSetDevice(gpu->number), error) &&
           CUDA_OK(gpu->number, cudaMemGetInfo(&gpu->free_bytes, &gpu->total_bytes), error);
}

static bool list_gpus(gpu_list *visible, infer_error *error) {
    *visible = (gpu_list){0};
    return query_driver("CUDA's search for GPUs", identify_all, visible, sizeof *visible, 1, error);
}

static bool measure_gpus(gpu_facts *gpus, int count, infer_error *error) {
    return query_driver("CUDA's set-up of the GPUs", measure, gpus, sizeof *gpus, count, error);
}

/* ---- Choosing among them ---- */

static bool is_new_enough(const gpu_facts *gpu, infer_error *error) {
    return gpu->major >= OLDEST_MAJOR ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "GPU %d (%s) is sm_%d%d, and infer needs sm_%d0 (Ampere) or later", gpu->number,
                gpu->model, gpu->major, gpu->minor, OLDEST_MAJOR);
}

bool any_gpu_is_usable(infer_error *error) {
    gpu_list visible;
    if (!list_gpus(&visible, error))
        return false;
    for (int number = 0; number < visible.count; number++)
        if (is_new_enough(&visible.gpus[number], error))
            return true;
    return false;
}

static bool take_usable_gpus(gpu_list *taken, int ranks, const gpu_list *visible,
                             const infer_callbacks *callbacks, infer_error *error) {
    for (int number = 0; number < visible->count && taken->count < ranks; number++) {
        if (is_new_enough(&visible->gpus[number], error))
            taken->gpus[taken->count++] = visible->gpus[number];
        else
            log_line(callbacks, INFER_LOG_NOTE, "%s; leaving it out", error->message);
    }
    return taken->count > 0;
}

static bool take_named_gpus(gpu_list *taken, int ranks, const gpu_list *visible,
                            const group_options *options, infer_error *error) {
    for (int i = 0; i < options->gpu_count; i++) {
        int number = options->gpus[i];
        if (number < 0 || number >= visible->count)
            return FAIL(error, INFER_ERROR_ARGUMENT,
                        "there is no GPU %d: CUDA sees %d, numbered from 0", number,
                        visible->count);
        for (int earlier = 0; earlier < i; earlier++)
            if (options->gpus[earlier] == number)
                return FAIL(error, INFER_ERROR_ARGUMENT,
                            "GPU %d is named twice; name it once, and ranks will share it", number);
        if (i < ranks && !is_new_enough(&visible->gpus[number], error))
            return false;
        if (i < ranks)
            taken->gpus[taken->count++] = visible->gpus[number];
    }
    return true;
}

/* Processes on one host take its GPUs in turn, if they see enough. Otherwise the launcher has
 * presumably given each its own, and NCCL refuses any that two have. */
static bool take_own_share(gpu_list *taken, const group_options *options, infer_error *error) {
    const peers *others = options->peers;
    int own = peers_count_ranks(others, options->ranks, (uint64_t)1 << others->machine);
    int before = peers_count_ranks(others, options->ranks, peers_before(others, others->same_host));
    if (taken->count < own)
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "across machines each rank needs a GPU of its own, and this one has %d for its "
                    "%d ranks",
                    taken->count, own);
    if (taken->count == peers_count_ranks(others, options->ranks, others->same_host))
        memmove(taken->gpus, taken->gpus + before, (size_t)own * sizeof *taken->gpus);
    taken->count = own;
    return true;
}

static bool take_gpus(gpu_list *taken, const gpu_list *visible, const group_options *options,
                      infer_error *error) {
    const peers *others = options->peers;
    int ranks =
        others ? peers_count_ranks(others, options->ranks, others->same_host) : options->ranks;
    bool chosen = options->gpu_count > 0
                      ? take_named_gpus(taken, ranks, visible, options, error)
                      : take_usable_gpus(taken, ranks, visible, options->callbacks, error);
    return chosen && (!others || take_own_share(taken, options, error));
}

/* ---- Opening the group ---- */

/* Streams that share a hardware queue take turns, and a waiting kernel would then block
 * the one that it waits for. CUDA's libraries have streams too, so ranks get half of the queues. */
enum { DEFAULT_QUEUES = 8, QUEUES_PER_RANK = 2 };

static bool check_queues(const gpu_group *group, infer_error *error) {
    const char *setting = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    long queues = setting ? strtol(setting, NULL, 10) : DEFAULT_QUEUES;
    int needed = ranks_per_gpu(group) * QUEUES_PER_RANK;
    return ranks_per_gpu(group) == 1 || queues >= needed ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "the one-shot all-reduce with %d ranks on a GPU needs "
                "CUDA_DEVICE_MAX_CONNECTIONS=%d or more",
                ranks_per_gpu(group), needed);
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
    if (group->stages > 1 && ranks_per_gpu(group) > 1)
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
    set_oneshot(stages, gpu_wants_oneshot(switches, stages->world, ranks_per_gpu(stages)));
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
    if (ranks_per_gpu(stages) > 1)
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
        .sharers = DIVIDE_UP(options->ranks, gpus),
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
    gpu_list visible, taken = {0};
    if (!gpu_check_tiles(options->switches.tiles, error) || !list_gpus(&visible, error))
        return NULL;
    if (!take_gpus(&taken, &visible, options, error) ||
        !measure_gpus(taken.gpus, taken.count, error))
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

int find_all_gpus(const int *numbers, int count, gpu_facts *gpus, infer_error *error) {
    gpu_list visible, taken = {0};
    group_options all = {.ranks = INFER_MAX_RANKS, .gpus = numbers, .gpu_count = count};
    if (!list_gpus(&visible, error) || !take_gpus(&taken, &visible, &all, error) ||
        !measure_gpus(taken.gpus, taken.count, error))
        return 0;
    memcpy(gpus, taken.gpus, sizeof taken.gpus);
    return taken.count;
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
