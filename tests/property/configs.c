#include "configs.h"

#include <string.h>

/* Roundings average out only over some channels. */
enum { POSITIONS = 256, LONGEST_WINDOW = 36, NARROWEST_ROUNDED = 24 };

typedef struct {
    dice *dice;
    config_needs needs;
    buffer *config;
} writer;

static int set(writer *w, const char *key, int number) {
    buffer_format(w->config, ", \"%s\": %d", key, number);
    return number;
}

static void toss(writer *w, const char *key) {
    buffer_format(w->config, ", \"%s\": %s", key, one_in(w->dice, 2) ? "true" : "false");
}

static void add_attention(writer *w, const char *family) {
    int kv_heads = set(w, "num_key_value_heads", roll(w->dice, 1, 4));
    set(w, "num_attention_heads", kv_heads * roll(w->dice, 1, 4));
    int multiple = strcmp(family, "glm4_moe") == 0 ? 4 : 2; /* it rotates half of a head */
    set(w, "head_dim", multiple * roll(w->dice, 1, 12));
    if (strcmp(family, "minimax_m2") != 0)
        set(w, "sliding_window", roll(w->dice, 1, LONGEST_WINDOW));
    set(w, "max_window_layers", roll(w->dice, 0, 1));
    toss(w, "use_sliding_window");
    toss(w, "attention_bias");
    set(w, "attention_chunk_size", roll(w->dice, 1, LONGEST_WINDOW));
    set(w, "no_rope_layer_interval", roll(w->dice, 1, 3));
}

static void add_experts(writer *w) {
    int groups = set(w, "n_group", roll(w->dice, 1, 3)), group_size = roll(w->dice, 2, 4);
    set(w, "num_local_experts", groups * group_size);
    set(w, "topk_group", roll(w->dice, 1, groups));
    set(w, "num_experts_per_tok", roll(w->dice, 1, group_size));
    set(w, "moe_intermediate_size",
        one_in(w->dice, 8) ? roll(w->dice, 256, 400) : roll(w->dice, 1, 80));
    set(w, "moe_shared_expert_intermediate_size", roll(w->dice, 1, 80));
    set(w, "decoder_sparse_step", roll(w->dice, 1, 2));
    toss(w, "norm_topk_prob");
    set(w, "interleave_moe_layer_step", roll(w->dice, 1, 2));
    set(w, "intermediate_size_mlp", roll(w->dice, 1, 150));
    set(w, "n_shared_experts", roll(w->dice, 0, 2));
    set(w, "first_k_dense_replace", roll(w->dice, 0, 1));
    if (one_in(w->dice, 2))
        set(w, "moe_latent_size", roll(w->dice, 8, 50));
}

static void add_mamba(writer *w) {
    int groups = set(w, "n_groups", roll(w->dice, 1, 4));
    set(w, "mamba_num_heads", groups * roll(w->dice, 1, 4));
    set(w, "mamba_head_dim", roll(w->dice, 4, 20));
    set(w, "ssm_state_size", roll(w->dice, 1, 20));
    set(w, "conv_kernel", roll(w->dice, 2, 5));
    toss(w, "use_bias");
    toss(w, "use_conv_bias");
    buffer_append_text(w->config, ", \"hybrid_override_pattern\": \"");
    for (int layers = roll(w->dice, 1, 4); layers > 0; layers--)
        buffer_format(w->config, "%c", "MMEE*-"[roll(w->dice, 0, 5)]);
    buffer_append_text(w->config, "\"");
}

static void add_deltanet(writer *w) {
    int key_heads = set(w, "linear_num_key_heads", roll(w->dice, 1, 4));
    set(w, "linear_num_value_heads", key_heads * roll(w->dice, 1, 4));
    set(w, "linear_key_head_dim", roll(w->dice, 4, 20));
    set(w, "linear_value_head_dim", roll(w->dice, 4, 40));
    set(w, "linear_conv_kernel_dim", roll(w->dice, 2, 5));
    set(w, "full_attention_interval", roll(w->dice, 1, 3));
    set(w, "partial_rotary_factor", 1);
    set(w, "num_experts", roll(w->dice, 4, 9));
    set(w, "shared_expert_intermediate_size", roll(w->dice, 1, 80));
}

/* With rounding, sparse attention sees all positions: among so few, a near-tie that tips moves most
 * of a row. The fixtures have it choose. */
static void add_mla(writer *w, bool indexed) {
    if (indexed || one_in(w->dice, 2))
        set(w, "q_lora_rank", roll(w->dice, 4, 40));
    else
        buffer_append_text(w->config, ", \"q_lora_rank\": null");
    set(w, "kv_lora_rank", roll(w->dice, 4, 50));
    set(w, "qk_nope_head_dim", roll(w->dice, 1, 20));
    set(w, "v_head_dim", roll(w->dice, 1, 20));
    set(w, "index_head_dim",
        set(w, "qk_rope_head_dim", 2 * roll(w->dice, 1, 6)) + roll(w->dice, 0, 9));
    set(w, "index_n_heads", roll(w->dice, 1, 20));
    set(w, "index_topk", w->needs.rounded ? POSITIONS : roll(w->dice, 1, LONGEST_WINDOW));
    set(w, "index_topk_freq", roll(w->dice, 1, 2));
    set(w, "index_skip_topk_offset", 1);
}

static void add_gemma(writer *w) {
    set(w, "num_hidden_layers", 4);
    buffer_append_text(w->config, ", \"layer_types\": [\"sliding_attention\", \"full_attention\", "
                                  "\"sliding_attention\", \"full_attention\"]");
    set(w, "global_head_dim", 2 * roll(w->dice, 1, 12));
    set(w, "num_global_key_value_heads", 1);
    set(w, "num_kv_shared_layers", roll(w->dice, 0, 2));
    set(w, "hidden_size_per_layer_input", one_in(w->dice, 2) ? roll(w->dice, 4, 40) : 0);
    set(w, "vocab_size_per_layer_input", w->needs.vocabulary);
    toss(w, "attention_k_eq_v");
    toss(w, "use_double_wide_mlp");
    toss(w, "enable_moe_block");
    set(w, "top_k_experts", roll(w->dice, 1, set(w, "num_experts", roll(w->dice, 1, 6))));
    if (one_in(w->dice, 2))
        set(w, "final_logit_softcapping", roll(w->dice, 1, 30));
}

static void add_scheme(writer *w) {
    static const char *const schemes[] = {
        "\"quant_method\": \"fp8\", \"weight_block_size\": [16, 32]",
        "\"quant_method\": \"awq\", \"group_size\": 32",
        "\"quant_method\": \"gptq\", \"bits\": 8, \"group_size\": -1",
        "\"quant_method\": \"gptq\", \"bits\": 4, \"group_size\": 16, \"desc_act\": true",
        "\"quant_algo\": \"NVFP4\""};
    buffer_format(w->config, ", \"quantization_config\": {%s}", PICK(w->dice, schemes));
}

/* Each family reads the keys that it knows. */
void draw_config(dice *d, config_needs needs, buffer *config) {
    static const char *const families[] = {"deepseek_v3",  "deepseek_v32",
                                           "glm4_moe",     "glm4_moe_lite",
                                           "glm_moe_dsa",  "kimi_k2",
                                           "llama",        "gpt_oss",
                                           "gpt_oss",      "llama4_text",
                                           "mistral",      "qwen2",
                                           "qwen3",        "phi3",
                                           "qwen3_moe",    "qwen3_moe",
                                           "mixtral",      "mixtral",
                                           "nemotron_h",   "qwen3_next",
                                           "qwen3_5_text", "qwen3_5_moe_text",
                                           "nemotron_h",   "nemotron_h",
                                           "gemma3_text",  "gemma4_text",
                                           "gemma4_text",  "minimax_m2",
                                           "minimax_m2",   "ministral3"};
    static const char *const types[] = {"bfloat16", "float16", "float32"};
    writer *w = &(writer){d, needs, config};
    const char *family = PICK(w->dice, families);
    buffer_format(w->config, "{\"model_type\": \"%s\", \"dtype\": \"%s\"", family,
                  PICK(w->dice, types));
    set(w, "vocab_size", needs.vocabulary);
    set(w, "hidden_size", roll(w->dice, needs.rounded ? NARROWEST_ROUNDED : 8, 100));
    set(w, "intermediate_size", roll(w->dice, 1, 150));
    set(w, "max_position_embeddings", POSITIONS);
    set(w, "eos_token_id", 2);
    toss(w, "tie_word_embeddings");
    if (strcmp(family, "llama") == 0 || strcmp(family, "nemotron_h") == 0)
        toss(w, "mlp_bias");
    add_attention(w, family);
    add_experts(w);
    if (strstr(family, "qwen3_5") || strcmp(family, "qwen3_next") == 0)
        add_deltanet(w);
    add_mla(w, strstr(family, "v32") || strstr(family, "dsa"));
    if (strcmp(family, "nemotron_h") == 0)
        add_mamba(w);
    else if (strncmp(family, "gemma", strlen("gemma")) == 0)
        add_gemma(w);
    else
        set(w, "num_hidden_layers", roll(w->dice, 1, 3));
    if (needs.quantized)
        add_scheme(w);
    buffer_append_text(w->config, "}");
}
