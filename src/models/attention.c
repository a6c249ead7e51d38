#include "models/attention.h"

#include <limits.h>

attention_shape attention_of_sizes(builder *b, const config *c, axis_id hidden, head_sizes sizes) {
    attention_shape a = {
        .hidden = hidden, .head_size = sizes.head_size, .options = {.rope = NO_ROPE}};
    int heads = config_size(c, "num_attention_heads");
    if (heads % sizes.kv_heads != 0)
        config_refuse(c, INFER_ERROR_FILE, sizes.kv_key,
                      "num_attention_heads (%d) is not a multiple of %s (%d)", heads, sizes.kv_key,
                      sizes.kv_heads);
    if (a.head_size == 0 || a.head_size % 2 != 0 || a.head_size > MAX_HEAD_SIZE)
        config_refuse(c, INFER_ERROR_UNSUPPORTED, sizes.size_key,
                      "a head size (%s, or hidden_size / num_attention_heads) of %d is not "
                      "supported: it must be even, from 2 to %d",
                      sizes.size_key, a.head_size, MAX_HEAD_SIZE);
    a.q_heads = head_axis(b, "query heads", heads, a.head_size, NONE);
    a.kv_heads = head_axis(b, "KV heads", sizes.kv_heads, a.head_size, a.q_heads);
    return a;
}

attention_shape attention_read(builder *b, const config *c, axis_id hidden,
                               const char *head_size_key) {
    int heads = config_size(c, "num_attention_heads");
    head_sizes sizes = {.kv_key = "num_key_value_heads", .size_key = head_size_key};
    sizes.kv_heads = config_size_or(c, sizes.kv_key, heads);
    sizes.head_size = config_size_or(c, head_size_key, config_size(c, "hidden_size") / heads);
    return attention_of_sizes(b, c, hidden, sizes);
}

void attention_read_bias(attention_shape *a, const config *c) {
    a->qkv_bias = a->output_bias = config_flag(c, "attention_bias");
}

void attention_norm_heads(attention_shape *a, float epsilon) {
    a->options.q_norm = "q_norm";
    a->options.k_norm = "k_norm";
    a->options.epsilon = epsilon;
}

int attention_read_window(const config *c) {
    int window = config_integer(c, "sliding_window", 1, INT_MAX);
    return window < CONFIG_MAX_SIZE ? window : 0;
}

value attention(builder *b, const char *name, const attention_shape *a, int window, value x) {
    const char *outer = enter(b, name);
    value q = linear(b, "q_proj", x, a->q_heads, a->qkv_bias);
    value k = linear(b, "k_proj", x, a->kv_heads, a->qkv_bias);
    value v = linear(b, "v_proj", x, a->kv_heads, a->qkv_bias);
    value mixed = attend(b, (qkv){q, k, v}, a->options, window);
    return leave(b, outer, linear(b, "o_proj", mixed, a->hidden, a->output_bias));
}
