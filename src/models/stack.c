#include "models/stack.h"

#include <limits.h>

const char STACK_PLAN[] = "{q_proj: colwise, k_proj: colwise, v_proj: colwise, o_proj: rowwise,"
                          " gate_proj: colwise, up_proj: colwise, down_proj: rowwise}";

void stack_read_attention(layer_stack *s, builder *b, const config *c, rope_quirks quirks) {
    *s = (layer_stack){.layers = layers_count(c)};
    s->ends = ends_read(b, c, "rms_norm_eps");
    s->attention = attention_read(b, c, s->ends.hidden, "head_dim");
    s->attention.options.rope =
        rope_read(b, c, s->attention.head_size, quirks, &s->ends.max_context);
}

void stack_read(layer_stack *s, builder *b, const config *c, rope_quirks quirks) {
    stack_read_attention(s, b, c, quirks);
    require_silu(c, "hidden_act");
    s->mlp = mlp_read(b, c, &s->ends, "MLP channels", "intermediate_size");
}

void stack_read_window(layer_stack *s, const config *c) {
    int window = config_node(c, "sliding_window") ? attention_read_window(c) : 0;
    for (int layer = 0; layer < s->layers; layer++)
        s->windows[layer] = window;
}

void stack_read_layer_windows(layer_stack *s, const config *c) {
    bool sliding[MAX_LAYERS] = {0};
    bool listed = layers_read_types(sliding, s->layers, c, "sliding_attention");
    bool has_window = config_flag(c, "use_sliding_window") && config_node(c, "sliding_window");
    if (has_window && !listed)
        for (int layer = config_integer(c, "max_window_layers", 0, INT_MAX); layer < s->layers;
             layer++)
            sliding[layer] = true;
    int window = has_window ? attention_read_window(c) : 0;
    for (int layer = 0; layer < s->layers; layer++) {
        if (sliding[layer] && !has_window)
            config_refuse(c, INFER_ERROR_FILE, "layer_types",
                          "layer_types has sliding_attention, which needs use_sliding_window and "
                          "a sliding_window");
        s->windows[layer] = sliding[layer] ? window : 0;
    }
}

int stack_build_sparse(builder *b, const layer_stack *s, const char *name, const experts_shape *e,
                       const bool *sparse) {
    value x = ends_embed(b, "model.embed_tokens", &s->ends);
    for (int layer = 0; layer < s->layers; layer++) {
        enter_layer(b, "model.layers", layer);
        value normed = norm(b, "input_layernorm", x, s->ends.epsilon);
        x = residual(b, "self_attn", x,
                     attention(b, "self_attn", &s->attention, s->windows[layer], normed));
        normed = norm(b, "post_attention_layernorm", x, s->ends.epsilon);
        if (!sparse || sparse[layer])
            x = residual(b, name, x, sparse_moe(b, name, e, normed));
        else
            x = residual(b, "mlp", x, mlp(b, "mlp", &s->mlp, normed));
    }
    return ends_predict(b, "model.norm", &s->ends, x);
}

int stack_build_llama(builder *b, const layer_stack *s) {
    static const bool none[MAX_LAYERS];
    return stack_build_sparse(b, s, NULL, NULL, none);
}
