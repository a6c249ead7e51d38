#include "graph/experts.h"

#include "graph/parts.h"

experts_shape experts_axes(builder *b, int count, int width) {
    experts_shape e = {.router = "gate", .score_bias_name = "gate.e_score_correction_bias"};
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

/* With a number for each expert. */
static weight_id router_array(builder *b, const char *other_scope, const experts_shape *e,
                              weight_kind kind, const char *name) {
    weight fresh = builder_tensor(b, kind, name, "", e->logits, NONE);
    fresh.other = fresh.published;
    fresh.other.tensor = arena_format(b->memory, b->error, "%s%s", other_scope, name);
    return builder_add_weight(b, fresh);
}

value route(builder *b, const char *other_scope, const experts_shape *e, value x) {
    op logits = builder_op(b, OP_LINEAR, x);
    logits.module = builder_add_module(b, MODULE_ROUTER, e->router, logits.axis, e->logits);
    weight router =
        builder_tensor(b, WEIGHT_EXACT_MATRIX, e->router, ".weight", e->logits, logits.axis);
    router.other = router.published;
    router.other.tensor = arena_format(b->memory, b->error, "%s.weight",
                                       rename_module(b, other_scope, e->router, ""));
    logits.weights[LINEAR_MATRIX] = builder_add_weight(b, router);
    if (e->biases)
        logits.weights[LINEAR_BIAS] = builder_add_weight(
            b, builder_tensor(b, WEIGHT_BIAS, e->router, ".bias", e->logits, NONE));
    logits.axis = e->logits;

    op routes = builder_op(b, OP_ROUTE, builder_emit(b, logits));
    if (e->score_bias)
        routes.weights[ROUTE_BIAS] =
            router_array(b, other_scope, e, WEIGHT_ARRAY, e->score_bias_name);
    if (e->scales)
        routes.weights[ROUTE_SCALES] = router_array(b, other_scope, e, WEIGHT_GAIN, e->scales);
    routes.axis = builder_whole_axis(b, "routes", 2 * e->routing.top_k);
    routes.route = e->routing;
    return builder_emit(b, routes);
}

typedef struct {
    const char *name, *stacked_name;
    axis_id in, out;
    int part, parts; /* of the stacked tensor's rows */
} projection;

/* `columns` is 0 for a bias. */
static tensor_ref stacked_part(builder *b, const experts_shape *e, projection p, const char *tensor,
                               int columns) {
    int experts = builder_channels(b, e->experts), rows = builder_channels(b, p.out);
    tensor_ref part = {tensor, {2, {experts, p.parts * rows}}, .first_row = p.part * rows};
    if (columns > 0 && e->stacking == STACKED) {
        part.shape = (shape){3, {experts, p.parts * rows, columns}};
    } else if (columns > 0) {
        part.shape = (shape){3, {experts, columns, p.parts * rows}};
        part.transposed = true;
        part.either_way = e->stacking == STACKED_EITHER_WAY;
    }
    if (e->stacking == STACKED_INTERLEAVED && p.parts > 1) {
        part.first_row = p.part;
        part.run_rows = 1;
        part.run_step = p.parts;
    }
    return part;
}

/* `which` is EXPERTS_GATE, EXPERTS_UP or EXPERTS_DOWN. */
static void add_projection(builder *b, const char *other_scope, const experts_shape *e,
                           projection p, op *to, int which) {
    const char *outer = enter(b, "experts.*");
    builder_add_module(b, MODULE_EXPERT, p.name, p.in, p.out);
    weight fresh = builder_tensor(b, WEIGHT_MATRIX, p.name, ".weight", p.out, p.in);
    weight bias = builder_tensor(b, WEIGHT_BIAS, p.name, ".bias", p.out, NONE);
    b->scope = outer;
    const char *stacked = rename_module(b, other_scope, "experts.", p.stacked_name);
    fresh.experts = bias.experts = e->experts;
    fresh.other = stacked_part(b, e, p, stacked, builder_channels(b, p.in));
    to->weights[which] = builder_add_weight(b, fresh);
    if (!e->biases)
        return;
    bias.other = stacked_part(b, e, p, arena_format(b->memory, b->error, "%s_bias", stacked), 0);
    to->weights[EXPERTS_BIASES + which] = builder_add_weight(b, bias);
}

value run_experts(builder *b, const char *other_scope, const experts_shape *e, value x,
                  value routes) {
    op results = builder_op(b, OP_EXPERTS, x);
    axis_id stream = results.axis;
    projection up = {e->up, "up_proj", stream, e->width, 0, 1};
    projection down = {e->down, "down_proj", e->width, stream, 0, 1};
    results.module = b->program.module_count;
    results.fn = e->fn;
    if (pointwise_is_gated(e->fn)) {
        projection gate = {e->gate, "gate_up_proj", stream, e->width, 0, 2};
        add_projection(b, other_scope, e, gate, &results, EXPERTS_GATE);
        up = (projection){e->up, "gate_up_proj", stream, e->width, 1, 2};
    }
    add_projection(b, other_scope, e, up, &results, EXPERTS_UP);
    add_projection(b, other_scope, e, down, &results, EXPERTS_DOWN);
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
