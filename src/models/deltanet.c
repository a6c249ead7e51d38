#include "models/deltanet.h"

#include "base/block_limits.h"

delta_shape deltanet_read(builder *b, const config *c, const model_ends *ends) {
    delta_sizes sizes = {.key_heads = config_size(c, "linear_num_key_heads")};
    sizes.value_heads = config_size(c, "linear_num_value_heads");
    sizes.key_size = config_integer(c, "linear_key_head_dim", 1, MAX_STATE_SIZE);
    sizes.value_size = config_integer(c, "linear_value_head_dim", 1, MAX_STATE_SIZE);
    if (sizes.value_heads % sizes.key_heads != 0)
        config_refuse(c, INFER_ERROR_FILE, "linear_num_key_heads",
                      "linear_num_value_heads (%d) is not a multiple of linear_num_key_heads (%d)",
                      sizes.value_heads, sizes.key_heads);
    delta_shape d = delta_axes(b, sizes);
    d.taps = config_integer(c, "linear_conv_kernel_dim", 2, MAX_TAPS);
    d.epsilon = ends->epsilon;
    if (!json_text_is(config_node(c, "output_gate_type"), "swish"))
        config_require_text(c, "output_gate_type", "silu");
    return d;
}

static bool is_recurrent(const config *c, const json *type) {
    if (json_text_is(type, "linear_attention") || json_text_is(type, "mamba") ||
        json_text_is(type, "conv"))
        return true;
    if (!json_text_is(type, "full_attention") && !json_text_is(type, "attention"))
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "layer_types",
                      "layer_types has \"%s\", which is not supported",
                      json_text(type) ? type->text : "");
    return false;
}

void deltanet_read_layers(bool *recurrent, int layers, const config *c) {
    const json *types = config_node(c, "layer_types");
    if (types && (!json_is(types, JSON_ARRAY) || types->count != (uint32_t)layers)) {
        config_refuse(c, INFER_ERROR_FILE, "layer_types", "layer_types must list all %d layers",
                      layers);
        return;
    }
    int interval = types ? 1 : config_size(c, "full_attention_interval");
    for (int layer = 0; layer < layers; layer++)
        recurrent[layer] =
            types ? is_recurrent(c, &types->items[layer]) : (layer + 1) % interval != 0;
}

value deltanet(builder *b, const char *name, const delta_shape *d, const model_ends *ends,
               value x) {
    const char *outer = enter(b, name);
    return leave(b, outer, linear(b, "out_proj", project_and_delta(b, d, x), ends->hidden, false));
}
