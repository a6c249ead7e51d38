/* DeepSeek-V3, R1 and Kimi-K2: MLA, and after a few dense layers, routed and shared experts.
 * GLM-4.7-Flash differs only in how it names its dense layers. */
#include "models/deepseek.h"

static int build(builder *b, const config *c) {
    deepseek d;
    deepseek_read(&d, b, c, deepseek_dense_layers(c), config_flag(c, "rope_interleave"));
    return deepseek_build(b, &d);
}

static int build_glm(builder *b, const config *c) {
    deepseek d;
    deepseek_read(&d, b, c, 1, config_flag(c, "rope_interleave"));
    layers_read_words(d.mlps.sparse, d.layers, c, "mlp_layer_types", "sparse", "dense");
    return deepseek_build(b, &d);
}

static const char DEFAULTS[] =
    "{\"vocab_size\": 129280, \"hidden_size\": 7168, \"intermediate_size\": 18432, "
    "\"num_hidden_layers\": 61, \"num_attention_heads\": 128, \"q_lora_rank\": 1536, "
    "\"qk_nope_head_dim\": 128, \"v_head_dim\": 128, \"max_position_embeddings\": 4096, "
    "\"rms_norm_eps\": 1e-06, \"first_k_dense_replace\": 3, \"moe_intermediate_size\": 2048, "
    "\"n_routed_experts\": 256, \"num_experts_per_tok\": 8, \"n_group\": 8, \"topk_group\": 4, "
    "\"routed_scaling_factor\": 2.5, " MLA_DEFAULTS "}";

const family DEEPSEEK_V3 = {
    .model_type = "deepseek_v3",
    .defaults = DEFAULTS,
    .plan = DEEPSEEK_PLAN,
    .build = build,
};

const family KIMI_K2 = {
    .model_type = "kimi_k2",
    .defaults = DEFAULTS,
    .plan = DEEPSEEK_PLAN,
    .build = build,
};

const family GLM4_MOE_LITE = {
    .model_type = "glm4_moe_lite",
    .defaults = "{\"vocab_size\": 154880, \"hidden_size\": 2048, \"intermediate_size\": 10240, "
                "\"num_hidden_layers\": 47, \"num_attention_heads\": 20, \"q_lora_rank\": 768, "
                "\"qk_nope_head_dim\": 192, \"v_head_dim\": 256, "
                "\"max_position_embeddings\": 202752, \"rms_norm_eps\": 1e-05, "
                "\"moe_intermediate_size\": 1536, \"n_routed_experts\": 64, "
                "\"num_experts_per_tok\": 4, \"n_group\": 1, \"topk_group\": 1, "
                "\"routed_scaling_factor\": 1.8, " MLA_DEFAULTS "}",
    .plan = DEEPSEEK_PLAN,
    .build = build_glm,
};
