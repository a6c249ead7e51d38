/* Gemma 4: Gemma 3's layer, with wider heads where attention is full, and experts beside the MLP.
 * The small models give each layer an input of its own, and their last layers make no keys. */
#include <math.h>

#include "models/gemma4_config.h"

/* `attended` has, for each type of layer, the last attention that made its own keys and values. */
static value self_attention(builder *b, const gemma4_config *g, int layer, value *attended,
                            value x) {
    gemma_layer_type type = g->stack.types[layer];
    const attention_shape *a = &g->attention[type];
    const char *outer = enter(b, "self_attn");
    value q = linear(b, "q_proj", x, a->q_heads, a->qkv_bias), mixed;
    if (layer >= g->first_shared) {
        mixed = attend_again(b, attended[type], q, a->options.q_norm);
        leave_module_unused(b, "k_proj"); /* published files still have these */
        leave_module_unused(b, "k_norm");
        leave_module_unused(b, "v_proj");
    } else {
        bool v_is_k = type == GEMMA_FULL && g->full_v_is_k;
        value k = linear(b, "k_proj", x, a->kv_heads, a->qkv_bias);
        value v = v_is_k ? k : linear(b, "v_proj", x, a->kv_heads, a->qkv_bias);
        mixed = attended[type] = attend(b, (qkv){q, k, v}, a->options, g->stack.windows[type]);
    }
    return leave(b, outer, linear(b, "o_proj", mixed, a->hidden, a->output_bias));
}

static value routed_experts(builder *b, const gemma4_config *g, value x) {
    float epsilon = g->stack.ends.epsilon;
    value normed = norm_by_tensor(b, "router.scale", x, epsilon);
    value routes =
        route(b, b->scope, &g->experts, scale(b, normed, 1 / sqrtf((float)g->stack.hidden_size)));
    normed = norm(b, "pre_feedforward_layernorm_2", x, epsilon);
    return run_experts(b, b->scope, &g->experts, normed, routes);
}

static value feed_forward(builder *b, const gemma4_config *g, const mlp_shape *m, value x) {
    float epsilon = g->stack.ends.epsilon;
    value dense = mlp(b, "mlp", m, norm(b, "pre_feedforward_layernorm", x, epsilon));
    if (!g->has_experts)
        return dense;
    dense = norm(b, "post_feedforward_layernorm_1", dense, epsilon);
    return add(b, dense, norm(b, "post_feedforward_layernorm_2", routed_experts(b, g, x), epsilon));
}

/* A layer's input mixes its part of a second embedding, and of a projection of the first, `x`.
 * Returns the inputs' axis. */
static axis_id make_layer_inputs(builder *b, const gemma4_config *g, const config *c, value x,
                                 value *inputs) {
    const gemma_stack *s = &g->stack;
    axis_id own = width_axis(b, "layer input channels", AXIS_STREAM, g->input_size);
    axis_id all = width_axis(b, "all layers' inputs", AXIS_STREAM, s->layers * g->input_size);
    axis_id tokens = width_axis(b, "layer input vocabulary", AXIS_VOCABULARY,
                                config_integer(c, "vocab_size_per_layer_input",
                                               config_size(c, "vocab_size"), CONFIG_MAX_SIZE));
    value embedded = embed(b, "model.embed_tokens_per_layer", tokens, all);
    embedded = scale(b, embedded, sqrtf((float)g->input_size));
    value projected = linear(b, "model.per_layer_model_projection", x, all, false);
    projected = scale(b, projected, 1 / sqrtf((float)s->hidden_size));
    value normed = NONE;
    for (int layer = 0; layer < s->layers; layer++) {
        value part = channels_of(b, projected, layer * g->input_size, own);
        normed = layer == 0 ? norm(b, "model.per_layer_projection_norm", part, s->ends.epsilon)
                            : norm_again(b, normed, part);
        part = channels_of(b, embedded, layer * g->input_size, own);
        inputs[layer] = scale(b, add(b, part, normed), (float)M_SQRT1_2);
    }
    return own;
}

static value read_layer_input(builder *b, const model_ends *ends, axis_id channels, value input,
                              value x) {
    value gate = linear(b, "per_layer_input_gate", x, channels, false);
    value y =
        linear(b, "per_layer_projection", pointwise(b, FN_GEGLU, gate, input), ends->hidden, false);
    return norm(b, "post_per_layer_input_norm", y, ends->epsilon);
}

static int build(builder *b, const config *c) {
    gemma4_config g;
    gemma4_read(&g, b, c);
    float epsilon = g.stack.ends.epsilon;

    value x = gemma_embed(b, &g.stack), inputs[MAX_LAYERS];
    axis_id input_axis = g.input_size ? make_layer_inputs(b, &g, c, x, inputs) : NONE;
    value attended[GEMMA_LAYER_TYPES] = {NONE, NONE};
    for (int layer = 0; layer < g.stack.layers; layer++) {
        enter_layer(b, "model.layers", layer);
        value y = norm(b, "input_layernorm", x, epsilon);
        y = self_attention(b, &g, layer, attended, y);
        x = residual(b, "self_attn", x, norm(b, "post_attention_layernorm", y, epsilon));
        y = feed_forward(b, &g, layer >= g.first_shared ? &g.shared_mlp : &g.stack.mlp, x);
        x = residual(b, "mlp", x, norm(b, "post_feedforward_layernorm", y, epsilon));
        if (g.input_size)
            x = residual(b, "per_layer_projection", x,
                         read_layer_input(b, &g.stack.ends, input_axis, inputs[layer], x));
        x = scale_by_tensor(b, "layer_scalar", x);
    }
    return gemma_predict(b, &g.stack, x);
}

const family GEMMA4 = {
    .model_type = "gemma4_text",
    .defaults = "{\"vocab_size\": 262144, \"hidden_size\": 2304, \"intermediate_size\": 9216, "
                "\"num_hidden_layers\": 30, \"num_attention_heads\": 8, "
                "\"num_key_value_heads\": 4, \"head_dim\": 256, \"global_head_dim\": 512, "
                "\"max_position_embeddings\": 131072, \"rms_norm_eps\": 1e-06, "
                "\"tie_word_embeddings\": true, \"sliding_window\": 512, "
                "\"vocab_size_per_layer_input\": 262144, \"hidden_size_per_layer_input\": 256, "
                "\"num_kv_shared_layers\": 0, \"eos_token_id\": 1, \"rope_parameters\": {"
                "\"sliding_attention\": {\"rope_theta\": 10000}, "
                "\"full_attention\": {\"rope_type\": \"proportional\", "
                "\"partial_rotary_factor\": 0.25, \"rope_theta\": 1000000}}}",
    .plan = STACK_PLAN,
    .build = build,
    .reads_per_layer_config = true,
};
