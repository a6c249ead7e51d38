/* Finds the neighbouring calls that one kernel can do together. Each function looks at the calls
 * from `next` to `end`, which have `rows` rows. */
#pragma once

#include "backend/backend.h"
#include "cuda/oneshot.h"

bool same_place(activation a, activation b);

bool may_overlap(activation a, activation b, int rows);

/* Whether there is a call after `next`, of this kind and with as many rows. */
bool followed_by(const call *next, const call *end, op_kind kind);

/* Whether `linear` is a product whose input may be rounded to BF16. */
bool rounds_input(const linear_args *linear);

/* Whether `result`, the output of `next`, is only the input of such a product, which follows. */
bool feeds_product(const call *next, const call *end, activation result);

/* Whether the add at `next` is followed by a norm of its sum, and they can share a kernel. */
bool feeds_norm(const call *next, const call *end, int rows);

/* What a product's kernel can do to its result. The pointers may be NULL. */
typedef struct {
    const call *ending;    /* a SwiGLU, a squared ReLU or an add */
    activation residual;   /* the add's other input */
    const norm_args *norm; /* of the add's sum; it feeds a product */
    activation out;        /* of `ending`, or else of the product */
    bool feeds_product;
    int calls; /* the product included */
} product_chain;

product_chain find_product_chain(const call *next, const call *end, int rows);

/* Makes a one-shot sum take over the add and the norm from `next` on, as far as it can. Returns how
 * many calls it took. */
int extend_sum(oneshot_sum *sum, const call *next, const call *end, int rows);
