/* Ministral 3 and Devstral 2: Mistral, with scores that grow with the position. */
#include "models/stack.h"

static int build(builder *b, const config *c) {
    layer_stack s;
    stack_read(&s, b, c, (rope_quirks){0});
    stack_read_window(&s, c);
    s.attention.options.scores = rope_read_growth(c);
    config_require_null(c, "layer_types");
    return stack_build_llama(b, &s);
}

const family MINISTRAL3 = {
    .model_type = "ministral3",
    .defaults = "{\"vocab_size\": 131072, \"hidden_size\": 4096, \"intermediate_size\": 14336, "
                "\"num_hidden_layers\": 34, \"num_attention_heads\": 32, "
                "\"num_key_value_heads\": 8, \"head_dim\": 128, "
                "\"max_position_embeddings\": 262144, \"rms_norm_eps\": 1e-05, "
                "\"rope_theta\": 10000, \"eos_token_id\": 2, \"rope_parameters\": {"
                "\"rope_type\": \"yarn\", \"rope_theta\": 1000000, \"factor\": 16, "
                "\"original_max_position_embeddings\": 16384, \"mscale\": 1, "
                "\"mscale_all_dim\": 1, \"llama_4_scaling_beta\": 0.1}}",
    .plan = STACK_PLAN,
    .build = build,
};
