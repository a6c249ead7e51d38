#include "models/moe.h"

#include "base/block_limits.h"
#include "base/numbers.h"
#include "models/layers.h"

experts_shape experts_read(builder *b, const config *c, const char *count_key,
                           const char *width_key) {
    return experts_read_with(b, c, count_key, width_key, "num_experts_per_tok");
}

experts_shape experts_read_with(builder *b, const config *c, const char *count_key,
                                const char *width_key, const char *top_k_key) {
    int count = config_integer(c, count_key, 1, MAX_EXPERTS);
    experts_shape e = experts_axes(b, count, config_size(c, width_key));
    e.routing = (routing){
        .top_k = config_integer(c, top_k_key, 1, MIN(count, MAX_ROUTER_TOP_K)),
        .groups = 1,
        .top_groups = 1,
        .scale = 1,
    };
    e.fn = FN_SWIGLU;
    e.gate = "gate_proj";
    e.up = "up_proj";
    e.down = "down_proj";
    return e;
}

experts_shape experts_read_mixtral(builder *b, const config *c) {
    experts_shape e = experts_read(b, c, config_either(c, "num_local_experts", "num_experts"),
                                   "intermediate_size");
    e.routing.normalize = true;
    e.gate = "w1";
    e.up = "w3";
    e.down = "w2";
    return e;
}

void experts_read_layers(bool *sparse, int layers, const config *c) {
    bool dense[MAX_LAYERS] = {0};
    layers_read_numbers(dense, layers, c, "mlp_only_layers");
    layers_mark_each(sparse, layers, config_size(c, "decoder_sparse_step"));
    for (int layer = 0; layer < layers; layer++)
        sparse[layer] &= !dense[layer];
}

experts_shape experts_read_grouped(builder *b, const config *c, const char *count_key,
                                   const char *width_key) {
    experts_shape e = experts_read(b, c, count_key, width_key);
    e.score_bias = true;
    routing *r = &e.routing;
    r->sigmoid = true;
    r->normalize = config_flag(c, "norm_topk_prob");
    r->scale = (float)config_number(c, "routed_scaling_factor");
    r->groups = config_size(c, "n_group");
    r->top_groups = config_integer(c, "topk_group", 1, r->groups);
    int count = config_size(c, count_key), group = count / r->groups;
    if (r->groups > 1 && (count % r->groups || group < 2 || group * r->top_groups < r->top_k))
        config_refuse(c, INFER_ERROR_FILE, "n_group",
                      "n_group must make equal groups of two or more experts, and topk_group of "
                      "them must hold num_experts_per_tok");
    return e;
}

value sparse_moe(builder *b, const char *name, const experts_shape *e, value x) {
    const char *outer = enter(b, "mlp"), *stacked_scope = b->scope;
    b->scope = outer;
    enter(b, name);
    value routes = route(b, stacked_scope, e, x);
    return leave(b, outer, run_experts(b, stacked_scope, e, x, routes));
}
