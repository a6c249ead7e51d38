#include "models/blocks.h"

#include <limits.h>

#include "base/numbers.h"

model_ends ends_read(builder *b, const config *c, const char *epsilon_key) {
    model_ends ends = {.epsilon = (float)config_number(c, epsilon_key)};
    ends.hidden = width_axis(b, "hidden channels", AXIS_STREAM, config_size(c, "hidden_size"));
    ends.vocabulary = width_axis(b, "vocabulary", AXIS_VOCABULARY, config_size(c, "vocab_size"));
    config ties = config_with(c, "tie_word_embeddings");
    ends.tied = config_flag(&ties, "tie_word_embeddings");
    int positions = config_integer(c, "max_position_embeddings", 1, INT_MAX);
    ends.max_context = MIN(positions, CONFIG_MAX_SIZE);
    return ends;
}

value ends_embed(builder *b, const char *name, const model_ends *ends) {
    return observe(b, name, embed(b, name, ends->vocabulary, ends->hidden));
}

int ends_predict(builder *b, const char *norm_name, const model_ends *ends, value x) {
    leave_layers(b);
    output_head(b, "lm_head", norm(b, norm_name, select_outputs(b, x), ends->epsilon), ends->tied);
    return ends->max_context;
}

value residual(builder *b, const char *name, value x, value change) {
    return observe(b, name, add(b, x, change));
}

mlp_shape mlp_read(builder *b, const config *c, const model_ends *ends, const char *name,
                   const char *width_key) {
    return (mlp_shape){FN_SWIGLU, ends->hidden,
                       .inner = width_axis(b, name, AXIS_INNER, config_size(c, width_key))};
}

void require_silu(const config *c, const char *key) {
    if (!json_text_is(config_node(c, key), "swish"))
        config_require_text(c, key, "silu");
}

value mlp(builder *b, const char *name, const mlp_shape *m, value x) {
    const char *outer = enter(b, name);
    bool gated = pointwise_is_gated(m->fn);
    value first = linear(b, gated ? "gate_proj" : "up_proj", x, m->inner, m->bias);
    value second = gated ? linear(b, "up_proj", x, m->inner, m->bias) : NONE;
    value inner = pointwise(b, m->fn, first, second);
    return leave(b, outer, linear(b, "down_proj", inner, m->hidden, m->bias));
}
