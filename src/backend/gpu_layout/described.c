/* GPUs that are only described: each rank has its own, and they have peer access. */
#include <stdlib.h>

#include "cuda/oneshot.h"
#include "layout.h"

typedef struct {
    gpu_setup setup;
    fast_paths fast;
    bool needs_oneshot;
} described_group;

static device_group *open_group(const group_options *options, infer_error *error) {
    const gpu_switches *switches = &options->switches;
    if (!gpu_check_tiles(switches->tiles, error))
        return NULL;
    described_group *group = malloc(sizeof *group);
    if (!group) {
        FAIL_MEMORY(error);
        return NULL;
    }
    int world = ranks_of_stage(options);
    gpu_setup setup = {
        .world = world,
        .stages = options->ranks / world,
        .ranks_per_gpu = 1,
        .nccl = options->ranks > 1,
        .oneshot = world <= ONESHOT_MOST_RANKS && gpu_wants_oneshot(switches, world, 1),
        .deterministic = switches->deterministic,
        .self_check = options->reference,
    };
    *group = (described_group){setup, gpu_fast_paths(switches), !switches->oneshot_may_fall_back};
    return group;
}

static void describe(const device_group *group, int rank, device_facts *facts) {
    (void)group;
    *facts = (device_facts){.memory_id = rank, .threads = 1};
}

static uint64_t reserve_bytes(const device_group *handle, uint64_t total_bytes) {
    return gpu_reserve_bytes(((const described_group *)handle)->setup, total_bytes);
}

static size_t workspace_bytes(const device_group *handle, const step_limits *limits) {
    return gpu_workspace_bytes(((const described_group *)handle)->setup, limits);
}

static bool shrink_workspace(device_group *handle, const infer_callbacks *callbacks) {
    (void)callbacks;
    described_group *group = handle;
    if (!group->setup.oneshot || group->needs_oneshot)
        return false;
    group->setup.oneshot = false;
    return true;
}

static bool fuses(const device_group *handle, op_kind first, op_kind second) {
    return gpu_pair_fuses(((const described_group *)handle)->fast, first, second);
}

const backend *described_gpu_backend(void) {
    static const backend table = {
        .name = "cuda",
        .default_step_tokens = GPU_STEP_TOKENS,
        .mixed_step_tokens = GPU_MIXED_STEP_TOKENS,
        .queues_work = true,
        .open = open_group,
        .describe = describe,
        .close = free,
        .reserve_bytes = reserve_bytes,
        .workspace_bytes = workspace_bytes,
        .shrink_workspace = shrink_workspace,
        .choose_format = gpu_choose_format,
        .matrix_bytes = gpu_matrix_bytes,
        .fuses = fuses,
    };
    return &table;
}
