#include "models/deepseek.h"

#include <limits.h>

#include "base/numbers.h"

const char DEEPSEEK_PLAN[] = "{q_proj: colwise, q_b_proj: colwise, kv_b_proj: colwise,"
                             " o_proj: rowwise, gate_proj: colwise, up_proj: colwise,"
                             " down_proj: rowwise}";

/* transformers ignores these keys, and the models' own code does not. */
static void refuse_other_experts(const config *c) {
    config_require_text(c, "scoring_func", "sigmoid");
    config_require_text(c, "topk_method", "noaux_tc");
    if (config_size_or(c, "moe_layer_freq", 1) != 1)
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "moe_layer_freq",
                      "a moe_layer_freq other than 1 is not supported");
    config_require_flag(c, "mlp_bias", false);
}

void deepseek_read_mlps(deepseek_mlps *m, builder *b, const config *c, mlp_shape dense,
                        int dense_layers) {
    static const char width_key[] = "moe_intermediate_size", shared_key[] = "n_shared_experts";
    refuse_other_experts(c);
    for (int layer = 0; layer < MAX_LAYERS; layer++)
        m->sparse[layer] = layer >= dense_layers;
    const char *count_key =
        config_either(c, config_either(c, "n_routed_experts", "num_local_experts"), "num_experts");
    m->experts = experts_read_grouped(b, c, count_key, width_key);
    int width = config_size(c, width_key);
    int shared =
        config_node(c, shared_key) ? config_integer(c, shared_key, 0, MAX_CHANNELS / width) : 0;
    m->dense = m->shared = dense;
    m->shared.inner =
        shared ? width_axis(b, "shared expert channels", AXIS_INNER, shared * width) : NONE;
}

int deepseek_dense_layers(const config *c) {
    return config_integer(c, "first_k_dense_replace", 0, INT_MAX);
}

value deepseek_mlp(builder *b, const char *name, const deepseek_mlps *m, int layer, value x) {
    if (!m->sparse[layer])
        return mlp(b, name, &m->dense, x);
    value routed = sparse_moe(b, name, &m->experts, x);
    const char *outer = enter(b, name);
    if (m->shared.inner != NONE)
        return leave(b, outer, add(b, routed, mlp(b, "shared_experts", &m->shared, x)));
    leave_module_unused(b, "shared_experts"); /* transformers saves its empty tensors */
    return leave(b, outer, routed);
}

void deepseek_skip_predictors(builder *b, const config *c, int layers) {
    const char *key = config_either(c, "num_nextn_predict_layers", "num_mtp_layers");
    int count = config_node(c, key) ? config_integer(c, key, 0, MAX_LAYERS) : 1;
    layers_leave_unused(b, layers, MAX(count, 1));
}

void deepseek_read(deepseek *d, builder *b, const config *c, int dense_layers, bool interleaved) {
    *d = (deepseek){.layers = layers_count(c)};
    d->ends = ends_read(b, c, "rms_norm_eps");
    d->attention = mla_read(b, c, &d->ends, interleaved);
    require_silu(c, "hidden_act");
    mlp_shape dense = mlp_read(b, c, &d->ends, "MLP channels", "intermediate_size");
    deepseek_read_mlps(&d->mlps, b, c, dense, dense_layers);
    deepseek_skip_predictors(b, c, d->layers);
}

int deepseek_build(builder *b, const deepseek *d) {
    value x = ends_embed(b, "model.embed_tokens", &d->ends), choices = NONE;
    for (int layer = 0; layer < d->layers; layer++) {
        enter_layer(b, "model.layers", layer);
        value normed = norm(b, "input_layernorm", x, d->ends.epsilon);
        x = residual(b, "self_attn", x,
                     mla(b, "self_attn", &d->attention, d->indexed[layer], &choices, normed));
        normed = norm(b, "post_attention_layernorm", x, d->ends.epsilon);
        x = residual(b, "mlp", x, deepseek_mlp(b, "mlp", &d->mlps, layer, normed));
    }
    return ends_predict(b, "model.norm", &d->ends, x);
}
