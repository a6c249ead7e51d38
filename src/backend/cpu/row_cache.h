/* The caches of MLA and its indexer, and the scores of their keys.
 *
 * All heads read the same keys, so a block of them is widened once, into the layout of a matmul's
 * input. The queries are that matmul's weights. The same floats are also the panels of the block's
 * transpose, which is the weight of the matmul that adds up values. */
#pragma once

#include "backend/cpu/device.h"

/* Keys in a block: whole tiles of a matmul, whose chunks do not lie a power of two apart. */
enum { BLOCK_KEYS = 21 * MATMUL_ROW_UNIT };

/* Some of one sequence's keys, in order. */
typedef struct {
    const row_cache *cache;
    const int32_t *pages;
    const float *chosen; /* their positions; NULL for all */
} key_list;

/* In a thread's scratch memory. */
typedef struct {
    float *matmul; /* for a matmul */
    matrix queries;
    matrix values;     /* the block, transposed */
    activation scores; /* a row for each of the block's keys */
} key_scorer;

key_list cpu_keys_of_row(const cpu_device *self, const row_cache *cache, int row);
void cpu_cache_row(const cpu_device *self, const row_cache *cache, int row, const float *key);

key_scorer cpu_place_scorer(workspace *from, int queries, int width);
/* `queries` has a row for each. */
void cpu_set_queries(const key_scorer *self, activation queries);
/* Fills `values` and `scores`, for at most BLOCK_KEYS of the list. */
void cpu_score_keys(key_scorer *self, const kernel_set *kernels, const key_list *keys,
                    infer_range block);

/* All the parts of a matmul of a plain matrix, on the calling thread. */
void cpu_multiply_alone(const kernel_set *kernels, const matmul *work, float *scratch);
