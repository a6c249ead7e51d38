/* The builder's ops for a mixture of experts. */
#pragma once

#include "graph/builder.h"

/* How one tensor holds a projection of all the experts. */
typedef enum {
    STACKED,             /* [experts][outputs][inputs], with the gate's outputs before up's */
    STACKED_TRANSPOSED,  /* [experts][inputs][outputs] */
    STACKED_EITHER_WAY,  /* its shape tells which of those two; a square one is the first */
    STACKED_INTERLEAVED, /* transposed too, and the gate's and up's outputs alternate */
} stacking;

typedef struct {
    routing routing;
    axis_id logits, experts;
    axis_id width; /* of each expert */
    pointwise_fn fn;
    const char *gate, *up, *down; /* as published; the gate is unused unless `fn` is gated */
    bool score_bias;              /* the router has an e_score_correction_bias */
    stacking stacking;
    bool biases; /* on the router and on every projection */
    /* Tensors' names in the block's scope. experts_axes sets the first two to the usual ones. */
    const char *router, *score_bias_name;
    const char *scales; /* a factor for each expert's weight; or NULL */
} experts_shape;

/* Makes the axes. The caller sets the rest. */
experts_shape experts_axes(builder *b, int count, int width);

/* These name their tensors in the block's scope. `other_scope` is the block's name in saves that
 * stack the experts into one tensor. */
value route(builder *b, const char *other_scope, const experts_shape *e, value x);
value run_experts(builder *b, const char *other_scope, const experts_shape *e, value x,
                  value routes);

/* A shared expert's gate is a router with one expert and a sigmoid score. So its result, like the
 * routed experts', stays a partial sum once it is weighted. `logits` has one channel. */
value route_to_shared_expert(builder *b, const char *name, axis_id logits, value x);
value weigh_shared_expert(builder *b, value routes, value result);
