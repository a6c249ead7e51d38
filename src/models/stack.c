#include "models/stack.h"

#include <limits.h>

#include "base/numbers.h"

const char STACK_PLAN[] = "{q_proj: colwise, k_proj: colwise, v_proj: colwise, o_proj: rowwise,"
                          " gate_proj: colwise, up_proj: colwise, down_proj: rowwise}";

void stack_read(layer_stack *s, builder *b, const config *c, rope_quirks quirks) {
    *s = (layer_stack){.layers = config_integer(c, "num_hidden_layers", 1, MAX_LAYERS)};
    s->ends = ends_read(b, c, "rms_norm_eps");

    s->attention = attention_read(b, c, s->ends.hidden, "head_dim");
    s->attention.rope = rope_read(b, c, s->attention.head_size, quirks, &s->ends.max_context);

    if (!json_text_is(config_node(c, "hidden_act"), "swish"))
        config_require_text(c, "hidden_act", "silu");
    s->mlp.fn = FN_SWIGLU;
    s->mlp.hidden = s->ends.hidden;
    s->mlp.inner = width_axis(b, "MLP channels", AXIS_INNER, config_size(c, "intermediate_size"));
}

void stack_read_window(layer_stack *s, const config *c) {
    static const char key[] = "sliding_window";
    int window = config_node(c, key) ? config_integer(c, key, 1, INT_MAX) : 0;
    for (int layer = 0; layer < s->layers; layer++)
        s->windows[layer] = window < CONFIG_MAX_SIZE ? window : 0;
}

static void apply_layer_types(layer_stack *s, const config *c, const json *types) {
    if (!json_is(types, JSON_ARRAY) || types->count != (uint32_t)s->layers) {
        config_refuse(c, INFER_ERROR_FILE, types->key, "layer_types must list all %d layers",
                      s->layers);
        return;
    }
    bool has_window = config_flag(c, "use_sliding_window") && config_node(c, "sliding_window");
    for (int layer = 0; layer < s->layers; layer++) {
        const json *type = &types->items[layer];
        if (json_text_is(type, "full_attention"))
            s->windows[layer] = 0;
        else if (!json_text_is(type, "sliding_attention"))
            config_refuse(c, INFER_ERROR_UNSUPPORTED, types->key,
                          "layer_types has \"%s\", which is not supported",
                          json_text(type) ? type->text : "");
        else if (!has_window)
            config_refuse(c, INFER_ERROR_FILE, types->key,
                          "layer_types has sliding_attention, which needs use_sliding_window and "
                          "a sliding_window");
    }
}

void stack_read_layer_windows(layer_stack *s, const config *c) {
    bool sliding = config_flag(c, "use_sliding_window");
    if (sliding)
        stack_read_window(s, c);
    const json *types = config_node(c, "layer_types");
    if (types) {
        apply_layer_types(s, c, types);
    } else if (sliding) {
        int full_layers = config_integer(c, "max_window_layers", 0, INT_MAX);
        for (int layer = 0; layer < MIN(full_layers, s->layers); layer++)
            s->windows[layer] = 0;
    }
}

int stack_build_llama(builder *b, const layer_stack *s) {
    value x = ends_embed(b, "model.embed_tokens", &s->ends);
    for (int layer = 0; layer < s->layers; layer++) {
        enter_layer(b, "model.layers", layer);
        value normed = norm(b, "input_layernorm", x, s->ends.epsilon);
        x = residual(b, "self_attn", x,
                     attention(b, "self_attn", &s->attention, s->windows[layer], normed));
        normed = norm(b, "post_attention_layernorm", x, s->ends.epsilon);
        x = residual(b, "mlp", x, mlp(b, "mlp", &s->mlp, normed));
    }
    return ends_predict(b, "model.norm", &s->ends, x);
}
