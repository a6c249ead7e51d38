/* Qwen3-MoE: Qwen3's attention, with a mixture of experts in place of most MLPs. The text model
 * of Qwen3-VL-MoE has no window, always normalizes, and may transpose its experts. */
#include "models/stack.h"

static int build_stack(builder *b, const config *c, bool is_vl) {
    layer_stack s;
    stack_read(&s, b, c, (rope_quirks){0});
    attention_read_bias(&s.attention, c);
    attention_norm_heads(&s.attention, s.ends.epsilon);
    if (!is_vl && config_flag(c, "use_sliding_window"))
        stack_read_window(&s, c);
    experts_shape experts = experts_read(b, c, config_either(c, "num_experts", "num_local_experts"),
                                         "moe_intermediate_size");
    experts.routing.normalize = is_vl || config_flag(c, "norm_topk_prob");
    experts.stacking = is_vl ? STACKED_EITHER_WAY : STACKED;
    bool sparse[MAX_LAYERS] = {0};
    experts_read_layers(sparse, s.layers, c);
    return stack_build_sparse(b, &s, "mlp", &experts, sparse);
}

static int build(builder *b, const config *c) {
    return build_stack(b, c, false);
}

static int build_vl(builder *b, const config *c) {
    return build_stack(b, c, true);
}

const family QWEN3_MOE = {
    .model_type = "qwen3_moe",
    .defaults = "{\"vocab_size\": 151936, \"hidden_size\": 2048, \"intermediate_size\": 6144, "
                "\"num_hidden_layers\": 24, \"num_attention_heads\": 32, "
                "\"num_key_value_heads\": 4, \"max_position_embeddings\": 32768, "
                "\"rms_norm_eps\": 1e-06, \"rope_theta\": 10000, \"sliding_window\": 4096, "
                "\"decoder_sparse_step\": 1, \"moe_intermediate_size\": 768, "
                "\"num_experts\": 128, \"num_experts_per_tok\": 8}",
    .plan = STACK_PLAN,
    .build = build,
};

const family QWEN3_VL_MOE = {
    .model_type = "qwen3_vl_moe_text",
    .defaults = "{\"vocab_size\": 151936, \"hidden_size\": 2048, \"intermediate_size\": 5632, "
                "\"num_hidden_layers\": 24, \"num_attention_heads\": 16, "
                "\"num_key_value_heads\": 16, \"max_position_embeddings\": 128000, "
                "\"rms_norm_eps\": 1e-06, \"rope_theta\": 500000, "
                "\"decoder_sparse_step\": 1, \"moe_intermediate_size\": 1408, "
                "\"num_experts\": 60, \"num_experts_per_tok\": 4}",
    .plan = STACK_PLAN,
    .build = build_vl,
};
