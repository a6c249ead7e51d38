/* Finds the GPUs, and chooses those that an engine takes. */
#pragma once

#include "backend/backend.h"

enum { OLDEST_MAJOR = 8 };

typedef struct {
    int number; /* CUDA's */
    int major, minor;
    char model[100], bus[16];
    size_t free_bytes, total_bytes; /* 0 until it is measured */
} gpu_facts;

/* CUDA's versions are 1000 * major + 10 * minor. */
#define VERSION_PARTS(code) (code) / 1000, (code) % 1000 / 10

typedef struct {
    int count;
    gpu_facts gpus[INFER_MAX_RANKS];
} gpu_list;

/* Fails, with the reason, unless the driver works and some GPU is new enough. */
bool any_gpu_is_usable(infer_error *error);

/* Those that the options name, or else the usable ones, with their memory measured. There is at
 * most one for each of this machine's ranks. */
bool choose_gpus(gpu_list *taken, const group_options *options, infer_error *error);
