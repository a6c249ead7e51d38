/* Gemma 3: a norm on each side of every block, and a RoPE for each type of layer. */
#include <math.h>

#include "models/gemma.h"

static const rope_layer_type ROPES[GEMMA_LAYER_TYPES] = {
    [GEMMA_FULL] = {"full_attention", "rope_theta", true},
    [GEMMA_SLIDING] = {"sliding_attention", "rope_local_base_freq", false},
};

/* transformers ignores these two caps, and other engines apply them. No published model has one. */
static void refuse_unsupported(const config *c) {
    static const char logits[] = "final_logit_softcapping";
    config_require_flag(c, "use_bidirectional_attention", false);
    config_require_null(c, "attn_logit_softcapping");
    if (c->outer && config_node(c, logits))
        config_refuse(c, INFER_ERROR_UNSUPPORTED, logits,
                      "%s is not supported inside a vision model", logits);
}

static int build(builder *b, const config *c) {
    gemma_stack g;
    refuse_unsupported(c);
    gemma_read(&g, b, c, config_size_or(c, "sliding_window_pattern", GEMMA_PATTERN));
    attention_shape a = attention_read(b, c, g.ends.hidden, "head_dim");
    attention_read_bias(&a, c);
    float epsilon = g.ends.epsilon;
    attention_norm_heads(&a, epsilon);
    a.options.scores.scale = (float)(1 / sqrt(config_positive(c, "query_pre_attn_scalar")));
    rope ropes[GEMMA_LAYER_TYPES];
    for (int type = 0; type < GEMMA_LAYER_TYPES; type++)
        ropes[type] = rope_read_layer_type(b, c, a.head_size, ROPES[type]);
    b->gains_less_1 = true;

    value x = gemma_embed(b, &g);
    for (int layer = 0; layer < g.layers; layer++) {
        enter_layer(b, "model.layers", layer);
        gemma_layer_type type = g.types[layer];
        a.options.rope = ropes[type];
        value y = norm(b, "input_layernorm", x, epsilon);
        y = attention(b, "self_attn", &a, g.windows[type], y);
        x = residual(b, "self_attn", x, norm(b, "post_attention_layernorm", y, epsilon));
        y = mlp(b, "mlp", &g.mlp, norm(b, "pre_feedforward_layernorm", x, epsilon));
        x = residual(b, "mlp", x, norm(b, "post_feedforward_layernorm", y, epsilon));
    }
    return gemma_predict(b, &g, x);
}

const family GEMMA3 = {
    .model_type = "gemma3_text",
    .defaults = "{\"vocab_size\": 262208, \"hidden_size\": 2304, \"intermediate_size\": 9216, "
                "\"num_hidden_layers\": 26, \"num_attention_heads\": 8, "
                "\"num_key_value_heads\": 4, \"head_dim\": 256, "
                "\"max_position_embeddings\": 131072, \"rms_norm_eps\": 1e-06, "
                "\"tie_word_embeddings\": true, \"query_pre_attn_scalar\": 256, "
                "\"sliding_window\": 4096, \"rope_theta\": 1000000, "
                "\"rope_local_base_freq\": 10000, \"eos_token_id\": 1}",
    .plan = STACK_PLAN,
    .build = build,
};
