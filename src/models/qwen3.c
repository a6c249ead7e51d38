/* Qwen3: Llama, with an RMS norm on each query and key head. Qwen3-VL's text model is the same,
 * with no windows. */
#include "models/stack.h"

static void read_stack(layer_stack *s, builder *b, const config *c) {
    stack_read(s, b, c, (rope_quirks){0});
    attention_read_bias(&s->attention, c);
    attention_norm_heads(&s->attention, s->ends.epsilon);
}

static int build(builder *b, const config *c) {
    layer_stack s;
    read_stack(&s, b, c);
    stack_read_layer_windows(&s, c);
    return stack_build_llama(b, &s);
}

static int build_vl(builder *b, const config *c) {
    layer_stack s;
    read_stack(&s, b, c);
    return stack_build_llama(b, &s);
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
