/* Qwen2: Llama, with a bias on q, k and v. */
#include "models/stack.h"

static int build(builder *b, const config *c) {
    layer_stack s;
    stack_read(&s, b, c, (rope_quirks){0});
    s.attention.qkv_bias = true;
    stack_read_layer_windows(&s, c);
    return stack_build_llama(b, &s);
}

const family QWEN2 = {
    .model_type = "qwen2",
    .defaults = "{\"vocab_size\": 151936, \"hidden_size\": 4096, \"intermediate_size\": 22016, "
                "\"num_hidden_layers\": 32, \"num_attention_heads\": 32, "
                "\"max_position_embeddings\": 32768, \"rms_norm_eps\": 1e-06, "
                "\"rope_theta\": 10000, \"num_key_value_heads\": 32, \"sliding_window\": 4096, "
                "\"max_window_layers\": 28}",
    .plan = STACK_PLAN,
    .build = build,
};
