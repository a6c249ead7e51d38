/* gpt-oss: attention with sinks and a window on every other layer, and experts with biases. */
#include "models/stack.h"

static void read_windows(layer_stack *s, const config *c) {
    bool sliding[MAX_LAYERS];
    layers_mark_all_but_each(sliding, s->layers, 2);
    layers_read_types(sliding, s->layers, c, "sliding_attention");
    for (int layer = 0; layer < s->layers; layer++)
        s->windows[layer] = sliding[layer] ? attention_read_window(c) : 0;
}

static experts_shape read_experts(builder *b, const config *c) {
    static const char limit[] = "swiglu_limit";
    if (config_number_or(c, limit, SWIGLU_LIMIT) != SWIGLU_LIMIT)
        config_refuse(c, INFER_ERROR_UNSUPPORTED, limit, "a %s other than %g is not supported",
                      limit, SWIGLU_LIMIT);
    experts_shape e = experts_read(b, c, config_either(c, "num_local_experts", "num_experts"),
                                   "intermediate_size");
    e.routing.normalize = true; /* which gives the softmax of the best logits alone */
    e.router = "router";
    e.fn = FN_CLAMPED_SWIGLU;
    e.stacking = STACKED_INTERLEAVED;
    e.biases = true;
    return e;
}

static int build(builder *b, const config *c) {
    layer_stack s;
    stack_read_attention(&s, b, c, (rope_quirks){0});
    attention_read_bias(&s.attention, c);
    s.attention.options.sinks = "sinks";
    read_windows(&s, c);
    experts_shape experts = read_experts(b, c);
    return stack_build_sparse(b, &s, "mlp", &experts, NULL);
}

const family GPT_OSS = {
    .model_type = "gpt_oss",
    .defaults = "{\"vocab_size\": 201088, \"hidden_size\": 2880, \"intermediate_size\": 2880, "
                "\"num_hidden_layers\": 36, \"num_attention_heads\": 64, \"head_dim\": 64, "
                "\"num_key_value_heads\": 8, \"max_position_embeddings\": 131072, "
                "\"rms_norm_eps\": 1e-05, \"sliding_window\": 128, \"attention_bias\": true, "
                "\"num_local_experts\": 128, \"num_experts_per_tok\": 4, \"rope_theta\": 150000, "
                "\"rope_parameters\": {\"rope_type\": \"yarn\", \"factor\": 32, "
                "\"truncate\": false, \"original_max_position_embeddings\": 4096}}",
    .plan = STACK_PLAN,
    .build = build,
};
