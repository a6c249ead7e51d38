/* Collectives in one kernel: each rank writes its message to every rank's inbox, and then waits
 * for the others' to arrive in its own. All ranks make the same calls in the same order. */
#pragma once

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    ONESHOT_MOST_RANKS = 8,
    ONESHOT_MOST_BLOCKS = 32,
    ONESHOT_VECTOR = 4,        /* floats in one load or store */
    ONESHOT_EMPTY_BYTE = 0xFF, /* fills an inbox before its first use */
};

typedef struct {
    int rank, world;
    int capacity; /* floats in the largest message; a multiple of ONESHOT_VECTOR */
    int blocks;   /* the same in every call. They must all fit on the GPU at once */
    float *inbox; /* [2][world][capacity] */
    float *inboxes[ONESHOT_MOST_RANKS]; /* every rank's */
    int *next_half;                     /* [blocks], 0 at first: the half that is next */
    /* A vector of zeros in pinned memory, shared by all ranks. Once its first word is set, by the
     * host or by a kernel that has waited too long, no kernel waits, and results are garbage. */
    uint32_t *abort_flag;
    uint64_t timeout_nanoseconds;
} oneshot_links;

/* Sums `values` over the ranks, in rank order and in place. It can go on to add a residual, and
 * then to norm whole rows; ranks need not agree on that. */
typedef struct {
    float *values;
    int count;
    int width; /* of the rows, a multiple of ONESHOT_VECTOR; 0 if there is nothing more to do */
    activation residual, total; /* total = values + residual, unless they are NULL */
    /* Of the total, or else of the values; none if it has no weight. Its output either is the
     * values or the residual, or overlaps neither. */
    norm_args norm;
} oneshot_sum;

cudaError_t gpu_preload_oneshot(void);
cudaError_t gpu_oneshot_all_reduce(const oneshot_links *links, const oneshot_sum *sum,
                                   cudaStream_t stream);
/* Gives each rank, in whole[world][count], every rank's part[count]. */
cudaError_t gpu_oneshot_all_gather(const oneshot_links *links, const float *part, int count,
                                   float *whole, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
