/* Mistral: Llama, with a sliding window on every layer. */
#include "models/stack.h"

static int build(builder *b, const config *c) {
    layer_stack s;
    stack_read(&s, b, c, (rope_quirks){0});
    stack_read_window(&s, c);
    if (config_node(c, "layer_types"))
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "layer_types",
                      "layer_types makes this a Ministral model, which is not supported");
    return stack_build_llama(b, &s);
}

const family MISTRAL = {
    .model_type = "mistral",
    .defaults = "{\"vocab_size\": 32000, \"hidden_size\": 4096, \"intermediate_size\": 14336, "
                "\"num_hidden_layers\": 32, \"num_attention_heads\": 32, "
                "\"max_position_embeddings\": 131072, \"rms_norm_eps\": 1e-06, "
                "\"rope_theta\": 10000, \"num_key_value_heads\": 8, \"sliding_window\": 4096, "
                "\"eos_token_id\": 2}",
    .plan = STACK_PLAN,
    .build = build,
};
