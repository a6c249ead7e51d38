/* The calls that one kernel does together. The runtime marks those that may be, as cuda_fuses tells
 * it to; how far a kernel then goes depends on the step's rows. Each function looks at the calls
 * from `next` to `end`, and uses only the fast paths that are `on`. */
#pragma once

#include "backend/backend.h"
#include "cuda/oneshot.h"

bool cuda_fuses(const device_group *group, op_kind first, op_kind second);

/* Whether the call after `next` is of this kind, and may be fused with it. */
bool fuses_with(fast_paths on, const call *next, const call *end, op_kind kind);

/* Whether `linear` is a matmul on tensor cores, and has some input to round. */
bool rounds_input(const linear_args *linear);

/* Whether the output of `next` is only the input of such a matmul, which follows. */
bool feeds_matmul(fast_paths on, const call *next, const call *end);

/* What a matmul's kernel can do to its result. */
typedef struct {
    matmul_epilogue epilogue;
    pointwise_fn fn;
    activation residual;
    const norm_args *norm; /* of the add's sum, which feeds a matmul; or NULL */
    activation out;        /* of the epilogue, or else of the matmul */
    bool feeds_matmul;
    int calls; /* the matmul included */
} matmul_chain;

matmul_chain find_matmul_chain(fast_paths on, const call *next, const call *end);

/* Fuses the add and the norm from `next` on into a one-shot all-reduce, as far as it can. Returns
 * how many calls it fused. A norm that feeds a matmul may go to `rounded`. */
int fuse_into_all_reduce(fast_paths on, oneshot_sum *sum, const call *next, const call *end,
                         int rows, void *rounded);

/* These fill in a chain, and return how many calls it has. */

/* From a linear op at `next`, or `with_norm` also from a norm or the add before it. It returns 0
 * unless that leads to a router. */
int find_router_chain(fast_paths on, const call *next, const call *end, bool with_norm,
                      router_chain *chain);
int find_combine_chain(fast_paths on, const call *next, const call *end, combine_chain *chain);
/* What can follow the experts call at `next` in the kernel for a few rows, which may be nothing. It
 * has a norm only if a small matmul will finish that. */
int fuse_into_experts(fast_paths on, const call *next, const call *end, combine_chain *chain);

/* Whether the call `after` a router's chain is experts that can take its input as BF16. */
bool feeds_experts(fast_paths on, const linear_args *router, const call *after, const call *end);
