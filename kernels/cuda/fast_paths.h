/* The faster ways to do what a plain way also does. Any of them may be off, whatever the others
 * are, and even after the runtime has marked calls as fused. --gpu-plain turns them all off.
 * Each comes after those that it builds on, and has a case in src/backend/cuda/check_cases.c. */
#pragma once

#include <stdbool.h>

typedef enum {
    FAST_SMALL_MATMUL,     /* our kernel for a few rows; else cuBLAS */
    FAST_EPILOGUES,        /* it also does the pointwise op or the add that follows */
    FAST_BF16_HANDOVER,    /* a value that only a matmul reads is written straight as BF16 */
    FAST_BF16_PROMPTS,     /* a prompt's matmuls write BF16, and its all-reduces carry it */
    FAST_FUSED_NORMS,      /* a norm is done by the kernel of the add before it */
    FAST_FUSED_ROUTER,     /* a router's matmul also does the norm before it, and the top-k */
    FAST_FUSED_COMBINE,    /* the experts' weighted sum also does the add that follows */
    FAST_UNSORTED_EXPERTS, /* a grouped matmul's blocks find their own rows; else a sort does */
    FAST_FEW_EXPERTS,      /* each of a few rows reads its own experts; else the grouped matmul */
    FAST_SPLIT_DECODE,     /* decode attention splits a sequence's pages between blocks */
    FAST_WIDE_ATTENTION,   /* a warp takes 32 of a prompt's queries; else 16 */
    FAST_CHUNKED_SCAN,     /* a prompt's scan or DeltaNet runs in chunks; else row by row */
    FAST_QUANTIZED,        /* scales apply to sums, in batches too; else each weight is rounded */
    FAST_PDL,              /* programmatic dependent launch; only if gpu_supports_pdl */
    FAST_GRAPHS,
    FAST_PATH_COUNT
} fast_path;

/* A set of them, with a bit for each. */
typedef unsigned fast_paths;

#define PATH_BIT(path) (1U << (path))
#define ALL_FAST_PATHS (PATH_BIT(FAST_PATH_COUNT) - 1)

/* All that --deterministic allows: those that change no bit of any result. */
#define DETERMINISTIC_PATHS                                                                        \
    (PATH_BIT(FAST_BF16_HANDOVER) | PATH_BIT(FAST_WIDE_ATTENTION) | PATH_BIT(FAST_PDL) |           \
     PATH_BIT(FAST_GRAPHS))

static inline bool is_on(fast_paths set, fast_path path) {
    return (set & PATH_BIT(path)) != 0;
}
