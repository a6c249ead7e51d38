/* What the self-check runs. A new op or format gets a case, and a new fast path gets a name and a
 * place in the `paths` of a case that reaches it. */
#pragma once

#include "check_program.h"
#include "cuda/fast_paths.h"
#include "cuda/tiles.h"

/* These change only how kernels are launched, and so no bit of a result. */
#define SAME_BITS_PATHS (PATH_BIT(FAST_PDL) | PATH_BIT(FAST_GRAPHS))

extern const char *const FAST_PATH_NAMES[FAST_PATH_COUNT];

typedef struct {
    const char *name;
    bool (*applies)(const step_limits *model);
    void (*build)(check_program *program);
    fast_paths paths; /* none for a case that only proves plain kernels, and so runs once */
} check_case;

/* A case comes after those that prove the kernels it builds on, so that their faults are blamed on
 * the right path. One with FAST_QUANTIZED runs for each of the model's formats, and its `applies`
 * sees only that one. The last row has no name. */
extern const check_case CHECK_CASES[];

/* With lower thresholds, so that tiny shapes reach the kernels that real ones do. */
tile_sizes check_tile_sizes(tile_sizes sizes);
