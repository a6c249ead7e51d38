/* Mixtral: Mistral, with a mixture of experts in place of every MLP. */
#include "models/stack.h"

static int build(builder *b, const config *c) {
    layer_stack s;
    stack_read(&s, b, c, (rope_quirks){0});
    stack_read_window(&s, c);
    experts_shape experts = experts_read_mixtral(b, c);
    return stack_build_sparse(b, &s, "block_sparse_moe", &experts, NULL);
}

const family MIXTRAL = {
    .model_type = "mixtral",
    .defaults = "{\"vocab_size\": 32000, \"hidden_size\": 4096, \"intermediate_size\": 14336, "
                "\"num_hidden_layers\": 32, \"num_attention_heads\": 32, "
                "\"num_key_value_heads\": 8, \"max_position_embeddings\": 131072, "
                "\"rms_norm_eps\": 1e-05, \"rope_theta\": 1000000, \"num_local_experts\": 8, "
                "\"num_experts_per_tok\": 2, \"eos_token_id\": 2}",
    .plan = STACK_PLAN,
    .build = build,
};
