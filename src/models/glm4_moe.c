/* GLM-4.5 to 4.7: ordinary attention, with RoPE on a part of each head, and DeepSeek's experts. */
#include "models/deepseek.h"
#include "models/stack.h"

static int build(builder *b, const config *c) {
    layer_stack s;
    stack_read(&s, b, c, (rope_quirks){.partial = true});
    s.attention.qkv_bias = config_flag(c, "attention_bias");
    if (config_flag(c, "use_qk_norm"))
        attention_norm_heads(&s.attention, s.ends.epsilon);
    deepseek_mlps mlps;
    deepseek_read_mlps(&mlps, b, c, s.mlp, deepseek_dense_layers(c));
    deepseek_skip_predictors(b, c, s.layers);

    value x = ends_embed(b, "model.embed_tokens", &s.ends);
    for (int layer = 0; layer < s.layers; layer++) {
        enter_layer(b, "model.layers", layer);
        value normed = norm(b, "input_layernorm", x, s.ends.epsilon);
        x = residual(b, "self_attn", x, attention(b, "self_attn", &s.attention, 0, normed));
        normed = norm(b, "post_attention_layernorm", x, s.ends.epsilon);
        x = residual(b, "mlp", x, deepseek_mlp(b, "mlp", &mlps, layer, normed));
    }
    return ends_predict(b, "model.norm", &s.ends, x);
}

const family GLM4_MOE = {
    .model_type = "glm4_moe",
    .defaults = "{\"vocab_size\": 151552, \"hidden_size\": 4096, \"intermediate_size\": 10944, "
                "\"num_hidden_layers\": 46, \"num_attention_heads\": 96, "
                "\"num_key_value_heads\": 8, \"partial_rotary_factor\": 0.5, "
                "\"max_position_embeddings\": 131072, \"rms_norm_eps\": 1e-05, "
                "\"first_k_dense_replace\": 1, \"moe_intermediate_size\": 1408, "
                "\"n_routed_experts\": 128, \"num_experts_per_tok\": 8, \"n_group\": 1, "
                "\"topk_group\": 1, \"routed_scaling_factor\": 1, " DEEPSEEK_DEFAULTS "}",
    .plan = STACK_PLAN,
    .build = build,
};
