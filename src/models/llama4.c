/* Llama 4: layers that attend within chunks, with RoPE, between global ones that have none. Experts
 * weight their input, and have a shared one beside them. */
#include "models/layers.h"
#include "models/stack.h"

typedef struct {
    bool rotates[MAX_LAYERS], chunked[MAX_LAYERS], sparse[MAX_LAYERS];
} layer_kinds;

/* In spite of its name, the list has a 1 for each layer that has RoPE. */
static void read_rope_layers(bool *rotates, int layers, const config *c) {
    static const char key[] = "no_rope_layers";
    const json *list = config_node(c, key);
    bool listed = list && !(json_is(list, JSON_ARRAY) && list->count == 0);
    bool valid = !listed || (json_is(list, JSON_ARRAY) && list->count >= (uint32_t)layers);
    for (int layer = 0; valid && layer < layers; layer++) {
        int64_t flag = (layer + 1) % config_size(c, "no_rope_layer_interval") != 0;
        valid = !listed || json_integer(&list->items[layer], 0, 1, &flag);
        rotates[layer] = flag;
    }
    if (!valid)
        config_refuse(c, INFER_ERROR_FILE, key, "%s must have a 0 or a 1 for all %d layers", key,
                      layers);
}

static void read_layer_kinds(layer_kinds *kinds, int layers, const config *c) {
    read_rope_layers(kinds->rotates, layers, c);
    for (int layer = 0; layer < layers; layer++) {
        kinds->chunked[layer] = kinds->rotates[layer];
        kinds->sparse[layer] = (layer + 1) % config_size(c, "interleave_moe_layer_step") == 0;
    }
    layers_read_types(kinds->chunked, layers, c, "layer_types", "chunked_attention",
                      "full_attention");
    layers_read_numbers(kinds->sparse, layers, c, "moe_layers");
}

/* Early releases wrote a number for this flag. */
static bool tunes_temperature(const config *c) {
    static const char key[] = "attn_temperature_tuning";
    return json_is(config_node(c, key), JSON_NUMBER) ? config_number(c, key) != 0
                                                     : config_flag(c, key);
}

static attention_options layer_attention(const layer_stack *s, const config *c, bool rotates,
                                         bool chunked) {
    attention_options options = {NO_ROPE, .epsilon = s->ends.epsilon};
    if (rotates) {
        options.rope = s->attention.rope;
        options.rope.interleaved = true;
        options.norm_after_rope = config_flag(c, "use_qk_norm");
    } else if (tunes_temperature(c)) {
        options.scores = (score_scaling){.growth = (float)config_number(c, "attn_scale"),
                                         .period = config_size(c, "floor_scale"),
                                         .offset = 1};
    }
    options.window = chunked ? config_size_or(c, "attention_chunk_size", 0) : 0;
    options.chunked = options.window > 0;
    return options;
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
    mlp_shape dense = s.mlp;
    dense.inner =
        width_axis(b, "dense MLP channels", AXIS_INNER, config_size(c, "intermediate_size_mlp"));
    layer_kinds kinds = {0};
    read_layer_kinds(&kinds, s.layers, c);

    value x = ends_embed(b, "model.embed_tokens", &s.ends);
    for (int layer = 0; layer < s.layers; layer++) {
        enter_layer(b, "model.layers", layer);
        attention_options options =
            layer_attention(&s, c, kinds.rotates[layer], kinds.chunked[layer]);
        value normed = norm(b, "input_layernorm", x, s.ends.epsilon);
        x = residual(b, "self_attn", x,
                     attention_with(b, "self_attn", &s.attention, options, normed));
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
