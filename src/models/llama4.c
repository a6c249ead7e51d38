/* Llama 4: layers that attend within chunks, with RoPE, between global ones that have none. Experts
 * weight their input, and have a shared one beside them. */
#include "models/stack.h"

typedef struct {
    bool rotates[MAX_LAYERS], sparse[MAX_LAYERS];
} layer_kinds;

/* Also makes the chunks the stack's windows. */
static void read_layer_kinds(layer_kinds *kinds, layer_stack *s, const config *c) {
    /* In spite of its name, the list has a 1 for each layer that has RoPE. */
    if (!layers_read_flags(kinds->rotates, s->layers, c, "no_rope_layers"))
        layers_mark_all_but_each(kinds->rotates, s->layers,
                                 config_size(c, "no_rope_layer_interval"));
    if (!layers_read_numbers(kinds->sparse, s->layers, c, "moe_layers"))
        layers_mark_each(kinds->sparse, s->layers, config_size(c, "interleave_moe_layer_step"));
    bool chunked[MAX_LAYERS];
    bool listed = layers_read_types(chunked, s->layers, c, "chunked_attention");
    for (int layer = 0; layer < s->layers; layer++)
        if (listed ? chunked[layer] : kinds->rotates[layer])
            s->windows[layer] = config_size_or(c, "attention_chunk_size", 0);
}

/* Early releases wrote a number for this flag. */
static bool tunes_temperature(const config *c) {
    static const char key[] = "attn_temperature_tuning";
    return json_is(config_node(c, key), JSON_NUMBER) ? config_number(c, key) != 0
                                                     : config_flag(c, key);
}

static attention_shape layer_attention(const layer_stack *s, const config *c, bool rotates) {
    attention_shape a = s->attention;
    a.options.chunked = true;
    if (rotates) {
        a.options.rope.interleaved = true;
        a.options.norm_after_rope = config_flag(c, "use_qk_norm");
        a.options.epsilon = s->ends.epsilon;
        return a;
    }
    a.options.rope = NO_ROPE;
    if (tunes_temperature(c))
        a.options.scores = (score_scaling){.growth = (float)config_number(c, "attn_scale"),
                                           .period = config_size(c, "floor_scale"),
                                           .offset = 1};
    return a;
}

static experts_shape read_experts(builder *b, const config *c) {
    experts_shape e = experts_read(b, c, "num_local_experts", "intermediate_size");
    e.routing.sigmoid = true;
    e.router = "router";
    e.stacking = STACKED_TRANSPOSED;
    e.routing.weights_input = true;
    return e;
}

static value moe(builder *b, const experts_shape *e, const mlp_shape *shared, value x) {
    const char *outer = enter(b, "feed_forward");
    value routed = run_experts(b, b->scope, e, x, route(b, b->scope, e, x));
    return leave(b, outer, add(b, routed, mlp(b, "shared_expert", shared, x)));
}

static int build(builder *b, const config *c) {
    layer_stack s;
    stack_read(&s, b, c, (rope_quirks){0});
    attention_read_bias(&s.attention, c);
    experts_shape experts = read_experts(b, c);
    mlp_shape dense = mlp_read(b, c, &s.ends, "dense MLP channels", "intermediate_size_mlp");
    layer_kinds kinds = {0};
    read_layer_kinds(&kinds, &s, c);

    value x = ends_embed(b, "model.embed_tokens", &s.ends);
    for (int layer = 0; layer < s.layers; layer++) {
        enter_layer(b, "model.layers", layer);
        attention_shape a = layer_attention(&s, c, kinds.rotates[layer]);
        value normed = norm(b, "input_layernorm", x, s.ends.epsilon);
        x = residual(b, "self_attn", x, attention(b, "self_attn", &a, s.windows[layer], normed));
        normed = norm(b, "post_attention_layernorm", x, s.ends.epsilon);
        x = residual(b, "feed_forward", x,
                     kinds.sparse[layer] ? moe(b, &experts, &s.mlp, normed)
                                         : mlp(b, "feed_forward", &dense, normed));
    }
    return ends_predict(b, "model.norm", &s.ends, x);
}

const family LLAMA4 = {
    .model_type = "llama4_text",
    .defaults = "{\"vocab_size\": 202048, \"hidden_size\": 5120, \"intermediate_size\": 8192, "
                "\"intermediate_size_mlp\": 16384, \"num_hidden_layers\": 48, "
                "\"num_attention_heads\": 40, \"num_key_value_heads\": 8, \"head_dim\": 128, "
                "\"max_position_embeddings\": 131072, \"rms_norm_eps\": 1e-05, "
                "\"rope_theta\": 500000, \"num_local_experts\": 16, \"num_experts_per_tok\": 1, "
                "\"interleave_moe_layer_step\": 1, \"use_qk_norm\": true, "
                "\"no_rope_layer_interval\": 4, \"attention_chunk_size\": 8192, "
                "\"attn_temperature_tuning\": true, \"floor_scale\": 8192, \"attn_scale\": 0.1, "
                "\"eos_token_id\": 2}",
    .plan = STACK_PLAN,
    .build = build,
};
