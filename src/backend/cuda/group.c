#include "group.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cuda/tiles.h"
#include "oneshot.h"
#include "timeline.h"

enum { OLDEST_MAJOR = 8, GRACE_SECONDS = 10 };
/* On a GPU that is newer than the build, the driver first compiles our kernels. */
enum { START_STRETCH = 10 };

/* What the libraries take for themselves, later: for each rank, and on each GPU for graphs and for
 * NCCL. Its buffers grow with the links' speed and its stacks with the GPU's size, from under
 * 512 MiB on an RTX 3090 to reports of 1.6 GB. */
#define RANK_RESERVE (128 * MEBIBYTE)
#define GRAPH_RESERVE (256 * MEBIBYTE)
#define NCCL_RESERVE(total_bytes) MAX(768 * MEBIBYTE, (total_bytes) / 32)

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

static bool take_usable_gpus(gpu_group *group, const gpu_list *visible,
                             const infer_callbacks *callbacks, infer_error *error) {
    for (int number = 0; number < visible->count && group->gpu_count < group->world; number++) {
        if (is_new_enough(&visible->gpus[number], error))
            group->gpus[group->gpu_count++] = visible->gpus[number];
        else
            log_line(callbacks, INFER_LOG_NOTE, "%s; leaving it out", error->message);
    }
    return group->gpu_count > 0;
}

static bool take_named_gpus(gpu_group *group, const gpu_list *visible, const group_options *options,
                            infer_error *error) {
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
        if (i < group->world && !is_new_enough(&visible->gpus[number], error))
            return false;
        if (i < group->world)
            group->gpus[group->gpu_count++] = visible->gpus[number];
    }
    return true;
}

/* A kernel that waits for its peers would hold up the thread, or the driver, that launches them. */
static bool check_launches(const gpu_group *group, infer_error *error) {
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    bool kernels_wait = group->switches.oneshot || group->nccl.loaded;
    return !(kernels_wait && blocking && strtol(blocking, NULL, 10) != 0) ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "with CUDA_LAUNCH_BLOCKING, NCCL and the one-shot all-reduce would hang; unset it, "
                "or use --gpus %d --allreduce nccl",
                group->gpus[0].number);
}

static bool choose_collectives(gpu_group *group, const infer_callbacks *callbacks,
                               infer_error *error) {
    group->switches.oneshot &= group->world > 1;
    if (group->switches.oneshot && !oneshot_check(group, error))
        return false;
    if (group->gpu_count < group->world)
        log_line(callbacks, INFER_LOG_NOTE,
                 "%d ranks share %d GPU%s: the answer is the same, but --tp %d is faster",
                 group->world, group->gpu_count, group->gpu_count > 1 ? "s" : "", group->gpu_count);
    else if (group->world > 1 && !nccl_load(&group->nccl, callbacks, error))
        return false;
    return check_launches(group, error);
}

static void log_ranks(const gpu_group *group, const infer_callbacks *callbacks) {
    for (int rank = 0; rank < group->world; rank++) {
        device_facts facts;
        cuda_describe(group, rank, &facts);
        log_line(callbacks, INFER_LOG_DETAIL, "rank %d runs on %s", rank, facts.name);
    }
}

static bool check_tiles(int row, infer_error *error) {
    int rows = (int)COUNT_OF(TILE_TABLE);
    return (row >= 0 && row < rows) ||
           FAIL(error, INFER_ERROR_ARGUMENT, "--gpu-tiles is %d, and must be from 0 to %d", row,
                rows - 1);
}

device_group *cuda_open(const group_options *options, infer_error *error) {
    gpu_list visible;
    if (!check_tiles(options->switches.tiles, error) || !list_gpus(&visible, error))
        return NULL;
    gpu_group *group = calloc(1, sizeof *group);
    if (!group) {
        FAIL_MEMORY(error);
        return NULL;
    }
    timeline_start();
    group->alarm_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    group->world = options->ranks;
    group->switches = options->switches;
    group->deadline_seconds = DEADLINE_SECONDS;
    for (int rank = 0; rank < group->world; rank++)
        group->duties[rank].stretch = START_STRETCH;
    bool chosen = options->gpu_count > 0
                      ? take_named_gpus(group, &visible, options, error)
                      : take_usable_gpus(group, &visible, options->callbacks, error);
    if (!chosen || !choose_collectives(group, options->callbacks, error) ||
        !measure_gpus(group->gpus, group->gpu_count, error)) {
        cuda_close(group);
        return NULL;
    }
    log_ranks(group, options->callbacks);
    return group;
}

void cuda_describe(const device_group *handle, int rank, device_facts *facts) {
    const gpu_group *group = handle;
    const gpu_facts *gpu = gpu_of(group, rank);
    uint64_t reserve = RANK_RESERVE * ranks_per_gpu(group) + GRAPH_RESERVE +
                       (group->nccl.loaded ? NCCL_RESERVE(gpu->total_bytes) : 0);
    *facts = (device_facts){.memory_id = gpu->number,
                            .free_bytes = gpu->free_bytes - MIN(gpu->free_bytes, reserve),
                            .threads = 1};
    snprintf(facts->name, sizeof facts->name, "%s (GPU %d, PCI %s)", gpu->model, gpu->number,
             gpu->bus);
}

void share_alarm(gpu_group *group, uint32_t *alarm) {
    pthread_mutex_lock(&group->alarm_lock);
    group->alarm = alarm;
    pthread_mutex_unlock(&group->alarm_lock);
}

void sound_alarm(gpu_group *group) {
    pthread_mutex_lock(&group->alarm_lock);
    if (group->alarm)
        __atomic_store_n(group->alarm, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&group->alarm_lock);
}

void cuda_abort(device_group *handle) {
    gpu_group *group = handle;
    atomic_store(&group->aborted, true);
    sound_alarm(group);
}

double grace_seconds(const gpu_group *group) {
    return MIN(GRACE_SECONDS, group->deadline_seconds);
}

bool cuda_give_up(device_group *handle, int rank, double elapsed, infer_error *error) {
    gpu_group *group = handle;
    rank_duty *duty = &group->duties[rank];
    bool stopping = atomic_load(&group->aborted) || atomic_load(&duty->leaving);
    double patience = stopping ? grace_seconds(group) : deadline_of(group, rank);
    if (!watch_gives_up(&duty->calls, elapsed, patience))
        return false;
    group->has_lost_ranks = true;
    const char *source = duty->calls.source;
    error_set(error, INFER_ERROR_DEVICE, "GPU %d: %.*s did not return in %g s" STUCK_ADVICE "%s",
              gpu_of(group, rank)->number, (int)strcspn(source, "("), source, patience,
              group->nccl.loaded ? NVLS_ADVICE : "");
    return true;
}

/* A lost rank's call may yet end, and its thread then looks at its duty. */
void cuda_close(device_group *handle) {
    gpu_group *group = handle;
    if (!group->has_lost_ranks)
        free(group);
}
