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
    require_silu(c, "output_gate_type");
    return d;
}

value deltanet(builder *b, const char *name, const delta_shape *d, const model_ends *ends,
               value x) {
    const char *outer = enter(b, name);
    return leave(b, outer, linear(b, "out_proj", project_and_delta(b, d, x), ends->hidden, false));
}
