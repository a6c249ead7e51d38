/* MiniMax-M2: Mixtral, with a sigmoid router, and norms over all of q's and all of k's heads. */
#include "graph/scaling.h"
#include "models/stack.h"

/* The authors' own code reads these keys. transformers has only the published values. */
static void refuse_unsupported(const config *c) {
    static const char shared[] = "shared_intermediate_size", types[] = "attn_type_list";
    config_require_text(c, "qk_norm_type", "per_layer");
    config_require_text(c, "scoring_func", "sigmoid");
    config_require_flag(c, "use_qk_norm", true);
    config_require_flag(c, "use_routing_bias", true);
    config_require_null(c, "sliding_window");
    if (config_number_or(c, shared, 0) != 0)
        config_refuse(c, INFER_ERROR_UNSUPPORTED, shared, "a %s above 0 is not supported", shared);
    JSON_EACH (type, config_node(c, types))
        if (!json_is(type, JSON_NUMBER) || type->number != 1)
            config_refuse(c, INFER_ERROR_UNSUPPORTED, types, "only 1 is supported in %s", types);
}

static value self_attention(builder *b, const attention_shape *a, float epsilon, value x) {
    const char *outer = enter(b, "self_attn");
    value q = linear(b, "q_proj", x, a->q_heads, false);
    value k = linear(b, "k_proj", x, a->kv_heads, false);
    value v = linear(b, "v_proj", x, a->kv_heads, false);
    qkv normed = norm_across_heads(b, "q_norm", "k_norm", (qkv){q, k, v}, epsilon);
    value mixed = attend(b, normed, a->options, 0);
    return leave(b, outer, linear(b, "o_proj", mixed, a->hidden, false));
}

static int build(builder *b, const config *c) {
    layer_stack s;
    refuse_unsupported(c);
    stack_read(&s, b, c, (rope_quirks){.partial = true, .rotary_dim = true});
    experts_shape experts = experts_read_mixtral(b, c);
    experts.routing.sigmoid = experts.score_bias = true;
    experts.score_bias_name = "e_score_correction_bias";
    if (config_node(c, "num_mtp_modules"))
        layers_leave_unused(b, s.layers, config_integer(c, "num_mtp_modules", 0, MAX_LAYERS));

    value x = ends_embed(b, "model.embed_tokens", &s.ends);
    for (int layer = 0; layer < s.layers; layer++) {
        enter_layer(b, "model.layers", layer);
        value normed = norm(b, "input_layernorm", x, s.ends.epsilon);
        x = residual(b, "self_attn", x, self_attention(b, &s.attention, s.ends.epsilon, normed));
        normed = norm(b, "post_attention_layernorm", x, s.ends.epsilon);
        x = residual(b, "block_sparse_moe", x, sparse_moe(b, "block_sparse_moe", &experts, normed));
    }
    return ends_predict(b, "model.norm", &s.ends, x);
}

const family MINIMAX_M2 = {
    .model_type = "minimax_m2",
    .defaults = "{\"vocab_size\": 200064, \"hidden_size\": 3072, \"intermediate_size\": 1536, "
                "\"num_hidden_layers\": 62, \"num_attention_heads\": 48, "
                "\"num_key_value_heads\": 8, \"head_dim\": 128, "
                "\"max_position_embeddings\": 196608, \"rms_norm_eps\": 1e-06, "
                "\"rope_theta\": 5000000, \"num_local_experts\": 256, "
                "\"num_experts_per_tok\": 8, \"eos_token_id\": 200020}",
    .plan = STACK_PLAN,
    .build = build,
};
