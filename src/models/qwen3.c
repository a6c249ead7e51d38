/* Qwen3: Llama, with an RMS norm on each query and key head. Qwen3-VL's text model is the same,
 * with no windows. */
#include "models/stack.h"

static int build_stack(builder *b, const config *c, bool has_windows) {
    layer_stack s;
    stack_read(&s, b, c, (rope_quirks){0});
    attention_read_bias(&s.attention, c);
    if (has_windows)
        stack_read_layer_windows(&s, c);

    value x = ends_embed(b, "model.embed_tokens", &s.ends);
    for (int layer = 0; layer < s.layers; layer++) {
        enter_layer(b, "model.layers", layer);
        value normed = norm(b, "input_layernorm", x, s.ends.epsilon);
        x = residual(b, "self_attn", x,
                     qk_norm_attention(b, "self_attn", &s.attention, s.windows[layer],
                                       s.ends.epsilon, normed));
        normed = norm(b, "post_attention_layernorm", x, s.ends.epsilon);
        x = residual(b, "mlp", x, mlp(b, "mlp", &s.mlp, normed));
    }
    return ends_predict(b, "model.norm", &s.ends, x);
}

static int build(builder *b, const config *c) {
    return build_stack(b, c, true);
}

static int build_vl(builder *b, const config *c) {
    return build_stack(b, c, false);
}

const family QWEN3 = {
    .model_type = "qwen3",
    .defaults = "{\"vocab_size\": 151936, \"hidden_size\": 4096, \"intermediate_size\": 22016, "
                "\"num_hidden_layers\": 32, \"num_attention_heads\": 32, "
                "\"max_position_embeddings\": 32768, \"rms_norm_eps\": 1e-06, "
                "\"rope_theta\": 10000, \"num_key_value_heads\": 32, \"sliding_window\": 4096, "
                "\"max_window_layers\": 28, \"head_dim\": 128}",
    .plan = STACK_PLAN,
    .build = build,
};

const family QWEN3_VL = {
    .model_type = "qwen3_vl_text",
    .defaults = "{\"vocab_size\": 151936, \"hidden_size\": 4096, \"intermediate_size\": 22016, "
                "\"num_hidden_layers\": 32, \"num_attention_heads\": 32, "
                "\"max_position_embeddings\": 128000, \"rms_norm_eps\": 1e-06, "
                "\"rope_theta\": 500000, \"num_key_value_heads\": 32, \"head_dim\": 128}",
    .plan = STACK_PLAN,
    .build = build_vl,
};
