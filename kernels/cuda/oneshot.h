/* Collectives in one kernel, over peer memory: each rank writes to the others' inboxes, and then
 * waits for their messages in its own. All ranks make the same calls in the same order. */
#pragma once

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    ONESHOT_MOST_RANKS = 8,
    ONESHOT_MOST_BLOCKS = 64,
    ONESHOT_VECTOR = 4,        /* floats in one load or store */
    ONESHOT_EMPTY_BYTE = 0xFF, /* fills an inbox before its first use */
};

typedef struct {
    int rank, world;
    int half_floats; /* a multiple of ONESHOT_VECTOR */
    int blocks;      /* the same in every call. They must all fit on the GPU at once */
    float *inbox;    /* [2][half_floats] */
    float *inboxes[ONESHOT_MOST_RANKS]; /* every rank's */
    int *next_half;                     /* [blocks], 0 at first: the half that is next */
    /* A vector of zeros in pinned memory, shared by all ranks. Once its first word is set, by the
     * host or by a kernel that has waited too long, no kernel waits, and results are garbage. */
    uint32_t *abort_flag;
    uint64_t timeout_nanoseconds;
} oneshot_links;

/* Sums `values` over the ranks, in rank order and in place. It can go on to add a residual, and
 * then to norm whole rows. */
typedef struct {
    float *values;
    int count;
    /* In one shot, every rank gets all the parts, and sums them. In two, each gets and sums its
     * share, and sends the sums on: one more hop, and fewer bytes. Both give the same bits. */
    bool two_shot;
    int width; /* of the rows, a multiple of ONESHOT_VECTOR; 0 if there is nothing more to do */
    activation residual, total; /* total = values + residual, unless they are NULL */
    /* Of the total, or else of the values; none if it has no weight. Its output overlaps no other
     * operand. */
    norm_args norm;
    void *rounded; /* as in kernels.h, for the norm's output, whose rows must need no padding */
} oneshot_sum;

/* Gives every rank all the channels of `out`. */
typedef struct {
    activation block; /* the channels that this rank supplies */
    activation out;
    infer_range supplied[ONESHOT_MOST_RANKS];
    /* Each rank's rows are padded to `row_vectors`. One call moves the vectors [first, first +
     * count) of each, counting along the rows, and needs room for twice those of all ranks in a
     * half. */
    int row_vectors, first, count;
} oneshot_gather;

/* The room that a sum of `count` floats needs in a half of an inbox. */
int gpu_oneshot_sum_floats(int world, int count, bool two_shot);

cudaError_t gpu_preload_oneshot(void);
cudaError_t gpu_oneshot_all_reduce(const oneshot_links *links, const oneshot_sum *sum,
                                   const gpu_queue *queue);
cudaError_t gpu_oneshot_all_gather(const oneshot_links *links, const oneshot_gather *gather,
                                   const gpu_queue *queue);

#ifdef __cplusplus
}
#endif
