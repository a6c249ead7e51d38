#include "models/mamba.h"

#include <math.h>

#include "base/block_limits.h"

/* Far above any real model, and low enough that an int counts a head's state. */
enum { MAX_MAMBA_HEAD_SIZE = 1 << 16 };

/* NaN if it is no number. transformers 5 writes infinity as {"__float__": "Infinity"}. */
static float read_bound(const json *node) {
    if (json_text_is(json_get(node, "__float__"), "Infinity"))
        return INFINITY;
    return json_is(node, JSON_NUMBER) ? (float)node->number : NAN;
}

static void read_step_limits(scan_shape *s, const config *c) {
    const char *key = config_either(c, "time_step_limit", "mamba_dt_limit");
    const json *limits = config_node(c, key);
    bool is_pair = json_is(limits, JSON_ARRAY) && limits->count == 2;
    s->least_step = is_pair ? read_bound(&limits->items[0]) : 0;
    s->most_step = is_pair ? read_bound(&limits->items[1]) : INFINITY;
    if ((limits && !is_pair) || !(s->least_step <= s->most_step))
        config_refuse(c, INFER_ERROR_FILE, key, "%s must be two numbers, the lower first", key);
}

scan_shape mamba_read(builder *b, const config *c) {
    const char *groups_key = config_either(c, "n_groups", "mamba_n_groups");
    int heads = config_size(c, "mamba_num_heads"), groups = config_size(c, groups_key);
    if (heads % groups != 0)
        config_refuse(c, INFER_ERROR_FILE, groups_key,
                      "mamba_num_heads (%d) is not a multiple of %s (%d)", heads, groups_key,
                      groups);
    int head_size = config_integer(c, "mamba_head_dim", 1, MAX_MAMBA_HEAD_SIZE);
    scan_shape s = scan_axes(b, heads, head_size, groups,
                             config_integer(c, "ssm_state_size", 1, MAX_STATE_SIZE));
    s.taps = config_integer(c, config_either(c, "conv_kernel", "mamba_d_conv"), 2, MAX_TAPS);
    s.conv_bias = config_flag(c, config_either(c, "use_conv_bias", "mamba_conv_bias"));
    s.projection_bias = config_flag(c, "use_bias");
    read_step_limits(&s, c);
    config_require_text(c, "mamba_hidden_act", "silu");
    return s;
}

value mamba(builder *b, const char *name, const scan_shape *s, const model_ends *ends, value x) {
    const char *outer = enter(b, name);
    value mixed = norm(b, "norm", project_and_scan(b, s, x), ends->epsilon);
    return leave(b, outer, linear(b, "out_proj", mixed, ends->hidden, s->projection_bias));
}
