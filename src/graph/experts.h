/* The builder's ops for a mixture of experts. */
#pragma once

#include "graph/builder.h"

typedef struct {
    routing routing;
    axis_id logits, experts;
    axis_id width; /* of each expert */
    pointwise_fn fn;
    const char *gate, *up, *down; /* as published; the gate is unused unless `fn` is gated */
    bool score_bias;              /* the router has an e_score_correction_bias */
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
