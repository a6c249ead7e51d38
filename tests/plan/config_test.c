/* A damaged config.json of any family gives a plan or one clear line, and nothing worse. */
#include "planning.h"

static const char *const FAMILIES[] = {"deepseek_v3",
                                       "deepseek_v32",
                                       "glm4_moe",
                                       "glm4_moe_lite",
                                       "glm_moe_dsa",
                                       "kimi_k2",
                                       "llama",
                                       "mistral",
                                       "mixtral",
                                       "nemotron_h",
                                       "phi3",
                                       "qwen2",
                                       "qwen3",
                                       "qwen3_moe",
                                       "qwen3_next",
                                       "qwen3_5_text",
                                       "qwen3_5_moe_text",
                                       "gpt_oss",
                                       "llama4_text",
                                       "gemma3_text",
                                       "gemma4_text",
                                       "minimax_m2",
                                       "ministral3"};

static const char KEYS[] =
    "first_k_dense_replace index_head_dim index_n_heads index_skip_topk_offset index_topk "
    "index_topk_freq index_topk_pattern indexer_types kv_lora_rank mlp_layer_types "
    "n_shared_experts num_nextn_predict_layers q_lora_rank qk_nope_head_dim qk_rope_head_dim "
    "v_head_dim "
    "architectures attention_bias attention_head_dim base_model_tp_plan conv_kernel "
    "decoder_sparse_step dtype head_dim hidden_act hidden_size hybrid_override_pattern "
    "intermediate_size layer_norm_epsilon layer_types layers_block_type mamba_head_dim "
    "mamba_num_heads max_position_embeddings max_window_layers mlp_only_layers "
    "moe_intermediate_size moe_latent_size moe_shared_expert_intermediate_size n_group n_groups "
    "n_routed_experts norm_topk_prob num_attention_heads num_experts num_experts_per_tok "
    "num_hidden_layers num_key_value_heads num_local_experts partial_rotary_factor "
    "quantization_config rms_norm_eps rope_parameters rope_scaling rope_theta "
    "routed_scaling_factor sliding_window ssm_state_size time_step_limit topk_group "
    "full_attention_interval linear_conv_kernel_dim linear_key_head_dim linear_num_key_heads "
    "linear_num_value_heads linear_value_head_dim shared_expert_intermediate_size "
    "attention_chunk_size floor_scale interleave_moe_layer_step moe_layers no_rope_layers "
    "no_rope_layer_interval swiglu_limit "
    "final_logit_softcapping global_head_dim hidden_size_per_layer_input num_kv_shared_layers "
    "per_layer_config query_pre_attn_scalar rotary_dim sliding_window_pattern "
    "use_sliding_window vocab_size ";

static void try_value(const char *family, const char *key, const char *value) {
    char config[BUFSIZ];
    snprintf(config, sizeof config, "{\"model_type\": \"%s\", \"%s\": %s%s}", family, key, value,
             strcmp(key, "num_hidden_layers") != 0 ? ", \"num_hidden_layers\": 1" : "");
    if (!try_plan(config, OPTIONS(.tp = 3))) {
        assert_contains(last.error.message, "config.json");
        assert_in_range(last.error.status, INFER_ERROR_FILE, INFER_ERROR_UNSUPPORTED);
    }
}

TEST(any_value_of_any_key_is_planned_or_refused) {
    static const char *const values[] = {"0",     "-1",   "1",       "0.5",          "16777216",
                                         "1e300", "NaN",  "null",    "true",         "\"text\"",
                                         "[]",    "[-1]", "[[], 7]", "{\"type\": 7}"};
    for (const char *at = KEYS; *at; at = strchr(at, ' ') + 1) {
        char key[sizeof KEYS];
        snprintf(key, sizeof key, "%.*s", (int)strcspn(at, " "), at);
        for (size_t f = 0; f < COUNT_OF(FAMILIES); f++)
            for (size_t v = 0; v < COUNT_OF(values); v++)
                try_value(FAMILIES[f], key, values[v]);
    }
}

TEST(experts_and_mixers_that_cannot_be_are_named) {
    static const char *const cases[][2] = {
        {TWO_LAYERS("mixtral", ", \"num_local_experts\": 0"), "num_local_experts must be"},
        {TWO_LAYERS("mixtral", ", \"num_experts_per_tok\": 9"), "from 1 to 8"},
        {TWO_LAYERS("qwen3_moe", ", \"num_experts\": 8, \"num_local_experts\": 9"), "conflict"},
        {TWO_LAYERS("qwen3_moe", ", \"decoder_sparse_step\": 0"), "decoder_sparse_step must be"},
        {TWO_LAYERS("qwen3_moe", ", \"mlp_only_layers\": \"0\""), "a list of layer numbers"},
        {TWO_LAYERS("qwen3_moe", ", \"num_experts\": \"8\""), "without quotes"},
        {TWO_LAYERS("qwen3_next", ", \"linear_num_key_heads\": 5"),
         "not a multiple of linear_num_key_heads"},
        {TWO_LAYERS("qwen3_next", ", \"linear_key_head_dim\": 257"), "linear_key_head_dim must be"},
        {TWO_LAYERS("qwen3_next", ", \"layer_types\": [\"mamba\"]"), "must list all 2 layers"},
        {TWO_LAYERS("qwen3_next", ", \"layer_types\": [\"mamba\", \"mla\"]"), "has \"mla\""},
        {TWO_LAYERS("qwen3_5_text", ", \"attn_output_gate\": false"), "attn_output_gate is false"},
        {TWO_LAYERS("qwen3_5_text", ", \"output_gate_type\": \"sigmoid\""),
         "\"sigmoid\" is not supported"},
        {TWO_LAYERS("deepseek_v3", ", \"scoring_func\": \"softmax\""), "scoring_func \"softmax\""},
        {TWO_LAYERS("deepseek_v3", ", \"moe_layer_freq\": 2"), "moe_layer_freq other than 1"},
        {TWO_LAYERS("deepseek_v3", ", \"kv_lora_rank\": 1100"), "from 1 to 1088"},
        {TWO_LAYERS("deepseek_v32", ", \"q_lora_rank\": null"), "q_lora_rank must be"},
        {TWO_LAYERS("deepseek_v32", ", \"rope_interleave\": false"), "rope_interleave is false"},
        {TWO_LAYERS("glm_moe_dsa", ", \"index_topk_pattern\": \"SF\""), "first layer with no"},
        {TWO_LAYERS("glm_moe_dsa", ", \"indexer_types\": [\"full\"]"), "must list all 2 layers"},
        {HYBRID("MX", ""), "the layer letter \"X\""},
        {HYBRID("", ""), "from 1 to 1024 layers"},
        {HYBRID("M", ", \"layers_block_type\": [\"mla\"]"), "\"mla\", which is not supported"},
        {HYBRID("M", ", \"n_groups\": 3"), "not a multiple of n_groups"},
        {HYBRID("M", ", \"time_step_limit\": [1, 0]"), "the lower first"},
        {HYBRID("M", ", \"conv_kernel\": 9"), "conv_kernel must be"},
        {HYBRID("M", ", \"mamba_head_dim\": 65537"), "mamba_head_dim must be"},
        {HYBRID("E", ", \"n_group\": 3"), "equal groups"},
        {HYBRID("E", ", \"topk_group\": 2"), "topk_group must be"},
        {HYBRID("-", ", \"mlp_hidden_act\": \"gelu\""), "\"gelu\" is not supported"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], OPTIONS(.tp = 2), cases[i][1]);
}

TEST(sizes_whose_product_would_overflow_are_refused) {
    static const char config[] =
        "{\"model_type\": \"mixtral\", \"num_hidden_layers\": 64, \"num_local_experts\": 1024, "
        "\"hidden_size\": 16777216, \"intermediate_size\": 16777216, \"head_dim\": 2}";
    assert_refused(config, OPTIONS(.tp = 2), "limit of 10^15 parameters");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_value_of_any_key_is_planned_or_refused),
        cmocka_unit_test(experts_and_mixers_that_cannot_be_are_named),
        cmocka_unit_test(sizes_whose_product_would_overflow_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
