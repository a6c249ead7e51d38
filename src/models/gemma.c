#include "models/gemma.h"

#include <limits.h>
#include <math.h>

#include "models/layers.h"

static void read_layer_types(gemma_stack *g, const config *c, int pattern) {
    bool sliding[MAX_LAYERS];
    for (int layer = 0; layer < g->layers; layer++)
        sliding[layer] = (layer + 1) % pattern != 0;
    layers_read_types(sliding, g->layers, c, "layer_types", "sliding_attention", "full_attention");
    for (int layer = 0; layer < g->layers; layer++)
        g->types[layer] = sliding[layer] ? GEMMA_SLIDING : GEMMA_FULL;
}

void gemma_read(gemma_stack *g, builder *b, const config *c, int pattern) {
    static const char cap_key[] = "final_logit_softcapping";
    *g = (gemma_stack){.layers = config_integer(c, "num_hidden_layers", 1, MAX_LAYERS)};
    g->hidden_size = config_size(c, "hidden_size");
    g->ends = ends_read(b, c, "rms_norm_eps");
    config_require_text(c, "hidden_activation", "gelu_pytorch_tanh");
    g->mlp = (mlp_shape){.fn = FN_GEGLU, .hidden = g->ends.hidden};
    g->mlp.inner = width_axis(b, "MLP channels", AXIS_INNER, config_size(c, "intermediate_size"));
    g->soft_cap = config_node(c, cap_key) ? (float)config_positive(c, cap_key) : 0;
    read_layer_types(g, c, pattern);
}

attention_options gemma_read_attention(const gemma_stack *g, const config *c,
                                       gemma_layer_type type) {
    int window = type == GEMMA_SLIDING ? config_integer(c, "sliding_window", 1, INT_MAX) : 0;
    return (attention_options){NO_ROPE, window < CONFIG_MAX_SIZE ? window : 0, "q_norm", "k_norm",
                               .epsilon = g->ends.epsilon};
}

value gemma_embed(builder *b, const gemma_stack *g) {
    return scale(b, ends_embed(b, "model.embed_tokens", &g->ends), sqrtf((float)g->hidden_size));
}

int gemma_predict(builder *b, const gemma_stack *g, value x) {
    int max_context = ends_predict(b, "model.norm", &g->ends, x);
    value logits = b->program.op_count - 1;
    if (g->soft_cap > 0)
        soft_cap(b, logits, g->soft_cap);
    return max_context;
}
