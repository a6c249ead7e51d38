/* Finds the neighbouring calls that one kernel can do together. Each function looks at the calls
 * from `next` to `end`, which have `rows` rows. */
#pragma once

#include "backend/backend.h"
#include "cuda/oneshot.h"

bool same_place(activation a, activation b);

bool may_overlap(activation a, activation b, int rows);

/* Whether there is a call after `next`, of this kind and with as many rows. */
bool followed_by(const call *next, const call *end, op_kind kind);

/* Whether `linear` is a matmul whose input may be rounded to BF16. */
bool rounds_input(const linear_args *linear);

/* Whether `result`, the output of `next`, is only the input of such a matmul, which follows. */
bool feeds_matmul(const call *next, const call *end, activation result);

/* Whether the add at `next` is followed by a norm of its sum, and they can share a kernel. */
bool feeds_norm(const call *next, const call *end, int rows);

/* What a matmul's kernel can do to its result. The pointers may be NULL. */
typedef struct {
    const call *epilogue;  /* a SwiGLU, a squared ReLU or an add */
    activation residual;   /* the add's other input */
    const norm_args *norm; /* of the add's sum; it feeds a matmul */
    activation out;        /* of `epilogue`, or else of the matmul */
    bool feeds_matmul;
    int calls; /* the matmul included */
} matmul_chain;

matmul_chain find_matmul_chain(const call *next, const call *end, int rows);

/* Fuses the add and the norm from `next` on into a one-shot all-reduce, as far as it can. Returns
 * how many calls it fused. */
int fuse_into_all_reduce(oneshot_sum *sum, const call *next, const call *end, int rows);

/* Adds to the experts call at calls[0] the weighted sum and the add that follow it, as far as it
 * can. Returns how many calls the chain then has. */
int fuse_into_experts(const call *calls, const call *end, int rows, experts_chain *chain);
