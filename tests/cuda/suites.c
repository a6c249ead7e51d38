/* Runs one suite on the CUDA back end. It is built twice: for real GPUs and for the simulator.
 * Three names tell tools/gpu-check facts instead: `gpus` lists each usable GPU's free bytes and
 * name, `tiles` gives the last row of the table of tiles, and `peaks SIDE` the GPU's best rates. */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/cuda/rank.h"
#include "base/numbers.h"
#include "comm_suite.h"
#include "cuda/tiles.h"
#include "far_suite.h"
#include "fusion_suite.h"
#include "large_suite.h"
#include "op_suite.h"
#include "peaks.h"
#include "quantized_suite.h"
#include "sampling_suite.h"

enum { USAGE_STATUS = 2, SKIP_STATUS = 77, ROUNDS = 20, MOST_RANKS = 8 };

static const backend *cuda;
static gpu_facts gpus[INFER_MAX_RANKS];
static int gpu_numbers[INFER_MAX_RANKS];
static int gpu_count;
static int argument; /* the number after the name, or 0 */

static bool find_gpus(infer_error *error) {
    gpu_group *group = cuda->open(&(group_options){.ranks = INFER_MAX_RANKS}, error);
    if (!group)
        return false;
    gpu_count = group->gpu_count;
    for (int i = 0; i < gpu_count; i++) {
        gpus[i] = group->gpus[i];
        gpu_numbers[i] = gpus[i].number;
    }
    cuda->close(group);
    return true;
}

static int print_gpus(void) {
    for (int i = 0; i < gpu_count; i++)
        printf("%zu %s (GPU %d, PCI %s)\n", gpus[i].free_bytes, gpus[i].model, gpus[i].number,
               gpus[i].bus);
    return 0;
}

static int print_last_tiles(void) {
    printf("%zu\n", COUNT_OF(TILE_TABLE) - 1);
    return 0;
}

static int run_peaks(void) {
    infer_error error;
    bool measured = print_peaks(cuda, argument ? argument : 64, &error);
    if (!measured)
        fprintf(stderr, "%s\n", error.message);
    return !measured;
}

static int run_ops(void) {
    return op_suite_run(&(op_suite){.name = "ops",
                                    .backend = cuda,
                                    .delta_rounding = 0x1p-8,
                                    .attention_rounding = 0x1p-8,
                                    .experts_rounding = 0x1p-8});
}

static int run_deterministic_ops(int tiles) {
    return op_suite_run(&(op_suite){.name = "deterministic ops",
                                    .backend = cuda,
                                    .options.switches = {.tiles = tiles, .deterministic = true},
                                    .attention_rounding = 0x1p-8,
                                    .experts_rounding = 0x1p-8,
                                    .small = true});
}

static int run_deterministic(void) {
    enum { HEAVY_MATMULS = 2 }; /* a row of the table in which every matmul has the larger blocks */
    return run_deterministic_ops(0) + run_deterministic_ops(HEAVY_MATMULS);
}

static int run_large(void) {
    return large_suite_run(cuda);
}

static int run_far(void) {
    if (gpus[0].free_bytes < FAR_BYTES + FAR_BYTES / 8) {
        fprintf(stderr, "it needs 9 GiB of free GPU memory\n");
        exit(SKIP_STATUS);
    }
    return far_suite_run(cuda);
}

static int run_fusion(void) {
    return fusion_suite_run(cuda);
}

static int run_quantized(void) {
    return quantized_suite_run(cuda);
}

/* `sampling CASES` runs more of them. */
static int run_sampling(void) {
    return sampling_suite_run(cuda, argument ? argument : 32);
}

static int run_comm(const backend *variant, int ranks, int on_gpus) {
    char name[64];
    snprintf(name, sizeof name, "%d ranks on %d GPUs", ranks, on_gpus);
    group_options options = {.ranks = ranks, .gpus = gpu_numbers, .gpu_count = on_gpus};
    return comm_suite_run(&(comm_suite){name, variant, options, ROUNDS});
}

/* With such small buffers, collectives go in many pieces. */
static device *attach_cramped(device_group *group, int rank, const step_limits *limits,
                              infer_error *error) {
    step_limits cramped = *limits;
    cramped.collective_floats = 3000;
    cramped.sum_width = 200;
    return cuda->attach(group, rank, &cramped, error);
}

static int run_cramped(backend variant, int ranks, int on_gpus) {
    variant.attach = attach_cramped;
    return run_comm(&variant, ranks, on_gpus);
}

static int run_shared(void) {
    return run_comm(cuda, 1, 1) + run_comm(cuda, 2, 1) + run_cramped(*cuda, 3, 1) +
           run_comm(cuda, MOST_RANKS, 1);
}

static int run_spread(void) {
    return run_cramped(*cuda, 3, 2) + run_comm(cuda, MOST_RANKS, MIN(gpu_count, 3));
}

static device_group *open_with_nccl(const group_options *options, infer_error *error) {
    gpu_group *group = cuda->open(options, error);
    if (!group || nccl_load(&group->nccl, NULL, error))
        return group;
    cuda->close(group);
    return NULL;
}

static int run_nccl_alone(void) {
    backend variant = *cuda;
    variant.open = open_with_nccl;
    return run_cramped(variant, 1, 1);
}

static int run_nccl(void) {
    int all = MIN(gpu_count, MOST_RANKS);
    return run_cramped(*cuda, 2, 2) + run_comm(cuda, all, all);
}

static device_group *open_with_oneshot(const group_options *options, infer_error *error) {
    group_options changed = *options;
    changed.switches.oneshot = true;
    return cuda->open(&changed, error);
}

static comm *connect_in_two_shots(device *handle, infer_error *error) {
    comm *connected = cuda->connect(handle, error);
    ((gpu_rank *)handle)->oneshot_most.one_shot = ONESHOT_VECTOR;
    return connected;
}

/* When cramped, the larger messages go the other way. */
static int run_oneshot_on(int ranks, int on_gpus) {
    backend variant = *cuda;
    variant.open = open_with_oneshot;
    int failures = run_comm(&variant, 2, MIN(on_gpus, 2));
    variant.connect = connect_in_two_shots;
    return failures + run_cramped(variant, ranks, on_gpus);
}

static int run_oneshot_shared(void) {
    return run_oneshot_on(3, 1);
}

static int run_oneshot(void) {
    int all = MIN(gpu_count, MOST_RANKS);
    for (int i = 0; i < all * all; i++) {
        int reaches = i / all == i % all;
        if (!reaches)
            cudaDeviceCanAccessPeer(&reaches, gpu_numbers[i / all], gpu_numbers[i % all]);
        if (!reaches) {
            fprintf(stderr, "it needs peer access\n");
            exit(SKIP_STATUS);
        }
    }
    return run_oneshot_on(all, all);
}

static const struct {
    const char *name;
    int gpus;
    int (*run)(void); /* returns the number of failures */
} suites[] = {
    {"gpus", 1, print_gpus},       {"tiles", 1, print_last_tiles},
    {"peaks", 1, run_peaks},       {"ops", 1, run_ops},
    {"large", 1, run_large},       {"far", 1, run_far},
    {"fusion", 1, run_fusion},     {"shared", 1, run_shared},
    {"spread", 2, run_spread},     {"nccl_alone", 1, run_nccl_alone},
    {"nccl", 2, run_nccl},         {"oneshot_shared", 1, run_oneshot_shared},
    {"oneshot", 2, run_oneshot},   {"deterministic_ops", 1, run_deterministic},
    {"sampling", 1, run_sampling}, {"quantized", 1, run_quantized},
};

static int run_suite(size_t index) {
    infer_error error;
    cuda = cuda_backend(&error);
    if (!cuda || !find_gpus(&error)) {
        fprintf(stderr, "%s\n", error.message);
        return cuda ? 1 : SKIP_STATUS;
    }
    if (gpu_count < suites[index].gpus) {
        fprintf(stderr, "it needs %d GPUs\n", suites[index].gpus);
        return SKIP_STATUS;
    }
    return suites[index].run() > 0;
}

int main(int argc, char **argv) {
    if (argc == 3)
        argument = (int)strtol(argv[2], NULL, 10);
    for (size_t i = 0; i < COUNT_OF(suites); i++)
        if (argc >= 2 && strcmp(argv[1], suites[i].name) == 0)
            return run_suite(i);
    fprintf(stderr, "name one of:");
    for (size_t i = 0; i < COUNT_OF(suites); i++)
        fprintf(stderr, " %s", suites[i].name);
    fprintf(stderr, "\n");
    return USAGE_STATUS;
}
