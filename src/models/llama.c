/* Llama: the plain decoder, with optional biases. */
#include "models/stack.h"

static int build(builder *b, const config *c) {
    layer_stack s;
    stack_read(&s, b, c, (rope_quirks){0});
    attention_read_bias(&s.attention, c);
    s.mlp.bias = config_flag(c, "mlp_bias");
    return stack_build_llama(b, &s);
}

const family LLAMA = {
    .model_type = "llama",
    .defaults = "{\"vocab_size\": 32000, \"hidden_size\": 4096, \"intermediate_size\": 11008, "
                "\"num_hidden_layers\": 32, \"num_attention_heads\": 32, "
                "\"max_position_embeddings\": 2048, \"rms_norm_eps\": 1e-06, "
                "\"rope_theta\": 10000, \"eos_token_id\": 2}",
    .plan = STACK_PLAN,
    .build = build,
};
