/* Nemotron-H and Nemotron 3: each layer is one mixer, which a letter names. */
#include <string.h>

#include "base/numbers.h"
#include "models/attention.h"
#include "models/layers.h"
#include "models/mamba.h"
#include "models/moe.h"

enum { MAMBA = 'M', ATTENTION = '*', MLP = '-', MOE = 'E' };

typedef struct {
    char pattern[MAX_LAYERS + 1];
    model_ends ends;
    scan_shape mamba;
    attention_shape attention;
    mlp_shape mlp, shared_expert;
    experts_shape experts;
    axis_id latent; /* or NONE */
} nemotron;

static char letter_of(const config *c, const char *key, const json *type) {
    static const char *const words[] = {"linear_attention", "full_attention", "mlp", "moe"};
    static const char letters[] = {MAMBA, ATTENTION, MLP, MOE};
    return letters[layers_find_word(c, key, type, words, COUNT_OF(words))];
}

static void read_pattern(char *pattern, const config *c) {
    const char *key = config_either(c, "layers_block_type", "layer_types");
    bool listed = config_node(c, key);
    key = listed ? key : "hybrid_override_pattern";
    const json *node = config_node(c, key);
    if (!json_is(node, listed ? JSON_ARRAY : JSON_STRING) || !node->count ||
        node->count > MAX_LAYERS) {
        config_refuse(c, INFER_ERROR_FILE, key, "%s must give from 1 to %d layers", key,
                      MAX_LAYERS);
        return;
    }
    for (uint32_t i = 0; i < node->count; i++)
        pattern[i] = (char)(listed ? letter_of(c, key, &node->items[i]) : node->text[i]);
    size_t known = strspn(pattern, "M*-E");
    if (known < node->count)
        config_refuse(c, INFER_ERROR_UNSUPPORTED, key,
                      "%s has the layer letter \"%c\"; only M, *, - and E are supported", key,
                      pattern[known]);
}

static void read_moe(nemotron *n, builder *b, const config *c) {
    const char *count_key = config_either(c, "n_routed_experts", "num_local_experts");
    n->experts = experts_read_grouped(b, c, count_key, "moe_intermediate_size");
    n->experts.fn = FN_RELU2;

    n->shared_expert = n->mlp;
    n->shared_expert.inner = width_axis(b, "shared expert channels", AXIS_INNER,
                                        config_size(c, "moe_shared_expert_intermediate_size"));
    int latent = config_size_or(c, "moe_latent_size", 0);
    n->latent = latent ? width_axis(b, "latent channels", AXIS_STREAM, latent) : NONE;
}

static void read_config(nemotron *n, builder *b, const config *c) {
    read_pattern(n->pattern, c);
    n->ends = ends_read(b, c, "layer_norm_epsilon");
    n->mlp = (mlp_shape){FN_RELU2, n->ends.hidden, NONE, config_flag(c, "mlp_bias")};
    config_require_text(c, "mlp_hidden_act", "relu2");
    if (strchr(n->pattern, ATTENTION))
        n->attention = attention_read(b, c, n->ends.hidden,
                                      config_either(c, "head_dim", "attention_head_dim"));
    if (strchr(n->pattern, MAMBA))
        n->mamba = mamba_read(b, c);
    if (strchr(n->pattern, MLP))
        n->mlp.inner =
            width_axis(b, "MLP channels", AXIS_INNER, config_size(c, "intermediate_size"));
    if (strchr(n->pattern, MOE))
        read_moe(n, b, c);
}

/* The router and the shared expert read all of x; the routed experts may read a narrower copy. */
static value moe(builder *b, const nemotron *n, value x) {
    const char *outer = enter(b, "mixer");
    bool latent = n->latent != NONE;
    value routes = route(b, b->scope, &n->experts, x);
    value routed = latent ? linear(b, "fc1_latent_proj", x, n->latent, n->mlp.bias) : x;
    routed = run_experts(b, b->scope, &n->experts, routed, routes);
    if (latent)
        routed = linear(b, "fc2_latent_proj", routed, n->ends.hidden, n->mlp.bias);
    return leave(b, outer, add(b, routed, mlp(b, "shared_experts", &n->shared_expert, x)));
}

static value mixer(builder *b, const nemotron *n, char letter, value x) {
    switch (letter) {
    case MAMBA:
        return mamba(b, "mixer", &n->mamba, &n->ends, x);
    case ATTENTION:
        return attention(b, "mixer", &n->attention, 0, x);
    case MOE:
        return moe(b, n, x);
    default:
        return mlp(b, "mixer", &n->mlp, x);
    }
}

static int build(builder *b, const config *c) {
    nemotron n = {0};
    read_config(&n, b, c);
    value x = ends_embed(b, "backbone.embeddings", &n.ends);
    for (int layer = 0; n.pattern[layer]; layer++) {
        enter_layer(b, "backbone.layers", layer);
        value normed = norm(b, "norm", x, n.ends.epsilon);
        x = residual(b, "mixer", x, mixer(b, &n, n.pattern[layer], normed));
    }
    return ends_predict(b, "backbone.norm_f", &n.ends, x);
}

const family NEMOTRON_H = {
    .model_type = "nemotron_h",
    .defaults = "{\"vocab_size\": 131072, \"hidden_size\": 4096, \"intermediate_size\": 21504, "
                "\"hybrid_override_pattern\": \"ME*-\", \"num_attention_heads\": 32, "
                "\"num_key_value_heads\": 8, \"head_dim\": 128, "
                "\"max_position_embeddings\": 4096, \"layer_norm_epsilon\": 1e-05, "
                "\"mamba_num_heads\": 128, \"mamba_head_dim\": 64, \"n_groups\": 8, "
                "\"ssm_state_size\": 128, \"conv_kernel\": 4, \"use_conv_bias\": true, "
                "\"n_routed_experts\": 8, \"num_experts_per_tok\": 2, "
                "\"moe_intermediate_size\": 7688, "
                "\"moe_shared_expert_intermediate_size\": 7688, \"routed_scaling_factor\": 1, "
                "\"n_group\": 1, \"topk_group\": 1, \"norm_topk_prob\": true, "
                "\"eos_token_id\": 2}",
    .plan = "{in_proj: mamba, out_proj: rowwise, q_proj: colwise, k_proj: colwise, v_proj: colwise,"
            " o_proj: rowwise, up_proj: colwise, down_proj: rowwise}",
    .build = build,
};
