#include "graph/builder.h"

#include <string.h>

#include "graph/parts.h"

/* Widths are cut in runs that keep every slice aligned for vector loads. */
enum { WIDTH_CUT = 16 };

const char *enter(builder *b, const char *name) {
    const char *outer = b->scope;
    b->scope = builder_name(b, name, ".");
    return outer;
}

value leave(builder *b, const char *outer, value result) {
    b->scope = outer;
    return result;
}

void enter_layer(builder *b, const char *stack, int layer) {
    const char *scope = arena_format(b->memory, b->error, "%s.%d.", stack, layer);
    b->scope = scope ? scope : "";
    b->layer = layer;
}

void leave_layers(builder *b) {
    b->scope = "";
    b->layer = NONE;
}

axis_id width_axis(builder *b, const char *name, axis_kind kind, int channels) {
    return builder_add_axis(b, (axis){name, kind, channels, 1, WIDTH_CUT, 0, NONE});
}

axis_id head_axis(builder *b, const char *name, int heads, int head_size, axis_id leader) {
    if (builder_ok(b) && heads > MAX_CHANNELS / head_size)
        error_set(b->error, INFER_ERROR_UNSUPPORTED,
                  "config.json: %d %s of size %d are past the limit of %d channels", heads, name,
                  head_size, MAX_CHANNELS);
    if (!builder_ok(b))
        return NONE;
    return builder_add_axis(
        b, (axis){name, AXIS_HEADS, heads * head_size, head_size, head_size, 0, leader});
}

weight_id constant(builder *b, const float *values, int count) {
    axis_id rows = builder_whole_axis(b, "constants", count);
    weight fresh = builder_tensor(b, WEIGHT_CONSTANT, "", "", rows, NONE);
    fresh.constant = values;
    return builder_add_weight(b, fresh);
}

/* A constant with the same number in each channel of an axis that is never cut. Layers share it. */
static weight_id uniform_constant(builder *b, axis_id channels, float number) {
    static const char name[] = "uniform";
    for (weight_id id = 0; id < b->program.weight_count; id++) {
        const weight *w = &b->program.weights[id];
        if (w->kind == WEIGHT_CONSTANT && w->published.tensor == name && w->rows == channels &&
            w->constant[0] == number)
            return id;
    }
    int count = builder_channels(b, channels);
    float *values = builder_ok(b) ? ARENA_NEW(b->memory, float, (size_t)count, b->error) : NULL;
    for (int i = 0; values && i < count; i++)
        values[i] = number;
    weight fresh = builder_tensor(b, WEIGHT_CONSTANT, "", "", channels, NONE);
    fresh.published.tensor = name;
    fresh.constant = values;
    return builder_add_weight(b, fresh);
}

static weight_id gain(builder *b, const char *name, axis_id channels) {
    return builder_gain(b, name, ".weight", channels);
}

static weight matrix_tensor(builder *b, const char *name, axis_id rows, axis_id columns) {
    return builder_tensor(b, WEIGHT_MATRIX, name, ".weight", rows, columns);
}

value embed(builder *b, const char *name, axis_id vocabulary, axis_id hidden) {
    op fresh = op_blank(OP_EMBED);
    fresh.axis = hidden;
    fresh.module = builder_add_module(b, MODULE_EMBEDDING, name, vocabulary, hidden);
    fresh.weights[SOLE] = builder_add_weight(b, matrix_tensor(b, name, vocabulary, hidden));
    return builder_emit(b, fresh);
}

static value norm_with(builder *b, const char *name, const char *suffix, value x, float epsilon) {
    op fresh = builder_op(b, OP_NORM, x);
    fresh.weights[SOLE] = builder_gain(b, name, suffix, fresh.axis);
    if (builder_ok(b)) {
        const axis *channels = &b->program.axes[fresh.axis];
        fresh.norm.group = channels->group ? channels->group : channels->channels;
    }
    fresh.norm.epsilon = epsilon;
    return builder_emit(b, fresh);
}

value norm(builder *b, const char *name, value x, float epsilon) {
    return norm_with(b, name, ".weight", x, epsilon);
}

value norm_by_tensor(builder *b, const char *name, value x, float epsilon) {
    return norm_with(b, name, "", x, epsilon);
}

value norm_again(builder *b, value earlier, value x) {
    if (!builder_ok(b))
        return NONE;
    op fresh = b->program.ops[earlier];
    fresh.inputs[SOLE] = x;
    return builder_emit(b, fresh);
}

value channels_of(builder *b, value x, int first, axis_id channels) {
    op fresh = builder_op(b, OP_SLICE, x);
    fresh.axis = channels;
    fresh.first_channel = first;
    return builder_emit(b, fresh);
}

/* The part starts at row `first` of each of the tensor's groups. */
static weight_id add_grouped_part(builder *b, weight part, int first, int tensor_rows, int groups) {
    if (groups > 1) {
        part.published.run_rows = builder_channels(b, part.rows) / groups;
        part.published.run_step = tensor_rows / groups;
    }
    return builder_add_part(b, part, first, tensor_rows);
}

void grouped_linear(builder *b, const char *name, value x, int groups, int parts,
                    const axis_id *outs, bool bias, value *results) {
    op fresh = builder_op(b, OP_LINEAR, x);
    axis_id in = fresh.axis;
    fresh.module = builder_add_module(b, MODULE_PROJECTION, name, in, outs[0]);
    int rows = 0;
    for (int i = 0; i < parts; i++)
        rows += builder_channels(b, outs[i]);
    for (int i = 0, first = 0; i < parts; first += builder_channels(b, outs[i++]) / groups) {
        fresh.axis = outs[i];
        fresh.weights[LINEAR_MATRIX] =
            add_grouped_part(b, matrix_tensor(b, name, outs[i], in), first, rows, groups);
        if (bias)
            fresh.weights[LINEAR_BIAS] =
                add_grouped_part(b, builder_tensor(b, WEIGHT_BIAS, name, ".bias", outs[i], NONE),
                                 first, rows, groups);
        results[i] = builder_emit(b, fresh);
    }
}

void fused_linear(builder *b, const char *name, value x, int parts, const axis_id *outs, bool bias,
                  value *results) {
    grouped_linear(b, name, x, 1, parts, outs, bias, results);
}

value linear(builder *b, const char *name, value x, axis_id out, bool bias) {
    value result;
    fused_linear(b, name, x, 1, &out, bias, &result);
    return result;
}

value pointwise(builder *b, pointwise_fn fn, value x, value y) {
    op fresh = builder_op(b, OP_POINTWISE, x);
    fresh.inputs[POINTWISE_Y] = y;
    fresh.fn = fn;
    return builder_emit(b, fresh);
}

value add(builder *b, value x, value change) {
    op fresh = builder_op(b, OP_ADD, x);
    fresh.inputs[ADD_CHANGE] = change;
    return builder_emit(b, fresh);
}

/* One channel for each head of `heads`, split as they are. Layers share it. */
static axis_id sink_axis(builder *b, axis_id heads) {
    static const char name[] = "sinks";
    for (axis_id id = 0; id < b->program.axis_count; id++)
        if (b->program.axes[id].leader == heads && strcmp(b->program.axes[id].name, name) == 0)
            return id;
    return head_axis(b, name, axis_units(&b->program.axes[heads]), 1, heads);
}

static void add_head_norms(builder *b, op *to, const attention_options *options) {
    axis_id head = builder_whole_axis(b, "head channels", b->program.axes[to->axis].unit);
    if (options->q_norm) {
        to->weights[ATTENTION_Q_NORM] = gain(b, options->q_norm, head);
        to->weights[ATTENTION_K_NORM] = gain(b, options->k_norm, head);
        return;
    }
    /* A rotation keeps a head's length, so the norm may come first. It cancels RoPE's scale. */
    to->weights[ATTENTION_Q_NORM] = to->weights[ATTENTION_K_NORM] = uniform_constant(b, head, 1);
    to->attention.epsilon /= options->rope.scale * options->rope.scale;
    to->attention.rope_scale = 1;
}

value attend(builder *b, qkv heads, attention_options options, int window) {
    op fresh = builder_op(b, OP_ATTENTION, heads.q);
    fresh.inputs[ATTENTION_K] = heads.k;
    fresh.inputs[ATTENTION_V] = heads.v;
    fresh.weights[ATTENTION_FREQUENCIES] = options.rope.frequencies;
    fresh.attention.window = window;
    fresh.attention.epsilon = options.epsilon;
    fresh.attention.rope_scale = options.rope.scale;
    fresh.attention.scores = options.scores;
    fresh.attention.chunked = options.chunked && window > 0;
    fresh.attention.interleaved = options.rope.interleaved;
    fresh.attention.v_norm = options.v_norm;
    if ((options.q_norm || options.norm_after_rope) && builder_ok(b))
        add_head_norms(b, &fresh, &options);
    if (options.sinks && builder_ok(b))
        fresh.weights[ATTENTION_SINKS] =
            builder_add_vector(b, WEIGHT_ARRAY, options.sinks, sink_axis(b, fresh.axis));
    return builder_emit(b, fresh);
}

value attend_again(builder *b, value earlier, value q, const char *q_norm) {
    if (!builder_ok(b))
        return NONE;
    op fresh = b->program.ops[earlier];
    axis_id head = b->program.weights[fresh.weights[ATTENTION_Q_NORM]].rows;
    fresh.inputs[ATTENTION_Q] = q;
    fresh.weights[ATTENTION_Q_NORM] = gain(b, q_norm, head);
    return builder_emit(b, fresh);
}

value select_outputs(builder *b, value x) {
    op fresh = builder_op(b, OP_SELECT, x);
    fresh.rows = ROWS_OUTPUTS;
    return builder_emit(b, fresh);
}

value output_head(builder *b, const char *name, value x, bool tied) {
    if (!builder_ok(b))
        return NONE;
    weight_id table = b->program.ops[0].weights[SOLE];
    op fresh = builder_op(b, OP_LINEAR, x);
    axis_id hidden = fresh.axis;
    fresh.axis = b->program.weights[table].rows;
    fresh.module = builder_add_module(b, MODULE_HEAD, name, hidden, fresh.axis);
    weight head = matrix_tensor(b, name, fresh.axis, hidden);
    head.tied_to = tied ? table : NONE;
    fresh.weights[LINEAR_MATRIX] = builder_add_weight(b, head);
    return builder_emit(b, fresh);
}

value observe(builder *b, const char *name, value x) {
    op fresh = builder_op(b, OP_OBSERVE, x);
    fresh.name = builder_name(b, name, "");
    builder_emit(b, fresh);
    return x;
}
