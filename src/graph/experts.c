#include "graph/experts.h"

#include "graph/parts.h"

experts_shape experts_axes(builder *b, int count, int width) {
    experts_shape e = {0};
    e.logits = width_axis(b, "router logits", AXIS_STREAM, count);
    e.experts = builder_add_axis(b, (axis){"experts", AXIS_EXPERTS, count, 1, 1, 0, NONE});
    e.width = width_axis(b, "expert channels", AXIS_INNER, width);
    return e;
}

/* Gives the last module its name in the other saves, and returns that. */
static const char *rename_module(builder *b, const char *scope, const char *name,
                                 const char *suffix) {
    const char *other = arena_format(b->memory, b->error, "%s%s%s", scope, name, suffix);
    if (builder_ok(b))
        b->program.modules[b->program.module_count - 1].other_name = other;
    return other ? other : "";
}

value route(builder *b, const char *other_scope, const experts_shape *e, value x) {
    op logits = builder_op(b, OP_LINEAR, x);
    logits.module = builder_add_module(b, MODULE_ROUTER, "gate", logits.axis, e->logits);
    weight router =
        builder_tensor(b, WEIGHT_EXACT_MATRIX, "gate", ".weight", e->logits, logits.axis);
    router.other = router.published;
    router.other.tensor =
        arena_format(b->memory, b->error, "%s.weight", rename_module(b, other_scope, "gate", ""));
    logits.weights[LINEAR_MATRIX] = builder_add_weight(b, router);
    logits.axis = e->logits;

    op routes = builder_op(b, OP_ROUTE, builder_emit(b, logits));
    if (e->score_bias)
        routes.weights[SOLE] =
            builder_add_weight(b, builder_tensor(b, WEIGHT_ARRAY, "gate.e_score_correction_bias",
                                                 "", e->logits, NONE));
    routes.axis = builder_whole_axis(b, "routes", 2 * e->routing.top_k);
    routes.route = e->routing;
    return builder_emit(b, routes);
}

typedef struct {
    const char *name, *stacked_name;
    axis_id in, out;
    int part, parts; /* of the stacked tensor's rows */
} projection;

static weight_id add_projection(builder *b, const char *other_scope, const experts_shape *e,
                                projection p) {
    const char *outer = enter(b, "experts.*");
    builder_add_module(b, MODULE_EXPERT, p.name, p.in, p.out);
    weight fresh = builder_tensor(b, WEIGHT_MATRIX, p.name, ".weight", p.out, p.in);
    b->scope = outer;
    int rows = builder_channels(b, p.out);
    fresh.experts = e->experts;
    fresh.other = (tensor_ref){
        .tensor = rename_module(b, other_scope, "experts.", p.stacked_name),
        .shape = {3, {builder_channels(b, e->experts), p.parts * rows, builder_channels(b, p.in)}},
        .first_row = p.part * rows,
    };
    return builder_add_weight(b, fresh);
}

value run_experts(builder *b, const char *other_scope, const experts_shape *e, value x,
                  value routes) {
    op results = builder_op(b, OP_EXPERTS, x);
    axis_id stream = results.axis;
    projection up = {e->up, "up_proj", stream, e->width, 0, 1};
    results.module = b->program.module_count;
    results.fn = e->fn;
    if (pointwise_is_gated(e->fn)) {
        projection gate = {e->gate, "gate_up_proj", stream, e->width, 0, 2};
        results.weights[EXPERTS_GATE] = add_projection(b, other_scope, e, gate);
        up = (projection){e->up, "gate_up_proj", stream, e->width, 1, 2};
    }
    results.weights[EXPERTS_UP] = add_projection(b, other_scope, e, up);
    results.weights[EXPERTS_DOWN] = add_projection(
        b, other_scope, e, (projection){e->down, "down_proj", e->width, stream, 0, 1});
    results.inputs[EXPERTS_ROUTES] = routes;
    results.axis =
        builder_whole_axis(b, "expert results", e->routing.top_k * builder_channels(b, stream));

    op combined = builder_op(b, OP_COMBINE, routes);
    combined.inputs[COMBINE_RESULTS] = builder_emit(b, results);
    combined.axis = stream;
    return builder_emit(b, combined);
}

value route_to_shared_expert(builder *b, const char *name, axis_id logits, value x) {
    op logit = builder_op(b, OP_LINEAR, x);
    axis_id stream = logit.axis;
    logit.axis = logits;
    logit.module = builder_add_module(b, MODULE_ROUTER, name, stream, logit.axis);
    logit.weights[LINEAR_MATRIX] = builder_add_weight(
        b, builder_tensor(b, WEIGHT_EXACT_MATRIX, name, ".weight", logit.axis, stream));

    op routes = builder_op(b, OP_ROUTE, builder_emit(b, logit));
    routes.axis = builder_whole_axis(b, "routes", 2);
    routes.route = (routing){.sigmoid = true, .top_k = 1, .groups = 1, .top_groups = 1, .scale = 1};
    return builder_emit(b, routes);
}

value weigh_shared_expert(builder *b, value routes, value result) {
    op weighted = builder_op(b, OP_COMBINE, result);
    weighted.inputs[COMBINE_ROUTES] = routes;
    weighted.inputs[COMBINE_RESULTS] = result;
    return builder_emit(b, weighted);
}
