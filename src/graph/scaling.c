#include "graph/scaling.h"

#include "graph/parts.h"

value scale(builder *b, value x, float factor) {
    op fresh = builder_op(b, OP_SCALE, x);
    fresh.scale.factor = factor;
    return builder_emit(b, fresh);
}

value scale_by_tensor(builder *b, const char *name, value x) {
    op fresh = builder_op(b, OP_SCALE, x);
    fresh.scale.factor = 1;
    axis_id one = builder_whole_axis(b, "scalar", 1);
    fresh.weights[SOLE] = builder_add_vector(b, WEIGHT_GAIN, name, one);
    return builder_emit(b, fresh);
}

value soft_cap(builder *b, value x, float cap) {
    op fresh = builder_op(b, OP_SCALE, x);
    fresh.scale.factor = 1;
    fresh.scale.cap = cap;
    return builder_emit(b, fresh);
}

static int count_heads(const builder *b, value x) {
    return builder_ok(b) ? axis_units(&b->program.axes[b->program.ops[x].axis]) : 1;
}

static value norm_by_squares(builder *b, const char *name, value x, value squares, int first_square,
                             float epsilon) {
    op fresh = builder_op(b, OP_SPREAD_NORM, x);
    fresh.inputs[SPREAD_NORM_SQUARES] = squares;
    fresh.weights[SOLE] = builder_gain(b, name, ".weight", fresh.axis);
    fresh.spread_norm.first_square = first_square;
    fresh.spread_norm.epsilon = epsilon;
    return builder_emit(b, fresh);
}

qkv norm_across_heads(builder *b, const char *q_name, const char *k_name, qkv heads,
                      float epsilon) {
    int q_heads = count_heads(b, heads.q);
    op fresh = builder_op(b, OP_SQUARES, heads.q);
    fresh.inputs[SQUARES_K] = heads.k;
    fresh.axis = builder_whole_axis(b, "heads' squares", q_heads + count_heads(b, heads.k));
    value squares = builder_emit(b, fresh);
    heads.q = norm_by_squares(b, q_name, heads.q, squares, 0, epsilon);
    heads.k = norm_by_squares(b, k_name, heads.k, squares, q_heads, epsilon);
    return heads;
}
