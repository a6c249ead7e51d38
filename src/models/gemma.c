#include "models/gemma.h"

#include <math.h>

static void read_layer_types(gemma_stack *g, const config *c, int pattern) {
    bool sliding[MAX_LAYERS];
    layers_mark_all_but_each(sliding, g->layers, pattern);
    layers_read_types(sliding, g->layers, c, "sliding_attention");
    for (int layer = 0; layer < g->layers; layer++) {
        g->types[layer] = sliding[layer] ? GEMMA_SLIDING : GEMMA_FULL;
        if (sliding[layer])
            g->windows[GEMMA_SLIDING] = attention_read_window(c);
    }
}

void gemma_read(gemma_stack *g, builder *b, const config *c, int pattern) {
    static const char cap_key[] = "final_logit_softcapping";
    *g = (gemma_stack){.layers = layers_count(c)};
    g->hidden_size = config_size(c, "hidden_size");
    g->ends = ends_read(b, c, "rms_norm_eps");
    config_require_text(c, "hidden_activation", "gelu_pytorch_tanh");
    g->mlp = mlp_read(b, c, &g->ends, "MLP channels", "intermediate_size");
    g->mlp.fn = FN_GEGLU;
    g->soft_cap = config_node(c, cap_key) ? (float)config_positive(c, cap_key) : 0;
    read_layer_types(g, c, pattern);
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
