/* Qwen3-Next, Qwen3.5 and Qwen3.6: Gated DeltaNet in most layers, and gated attention in the
 * others. The feed-forward block is an MLP, or routed experts beside a gated shared one. */
#include "models/deltanet.h"
#include "models/stack.h"
#include "models/wrapper.h"

typedef struct {
    layer_stack stack;
    bool recurrent[MAX_LAYERS], sparse[MAX_LAYERS];
    delta_shape delta;
    int query_heads;
    mlp_shape mlp, shared_expert;
    experts_shape experts;
    axis_id shared_logit;
} hybrid;

static void read_mixers(hybrid *h, builder *b, const config *c) {
    layer_stack *s = &h->stack;
    b->gains_less_1 = true;
    stack_read_attention(s, b, c, (rope_quirks){.partial = true});
    attention_read_bias(&s->attention, c);
    attention_norm_heads(&s->attention, s->ends.epsilon);
    h->query_heads = config_size(c, "num_attention_heads");
    h->delta = deltanet_read(b, c, &s->ends);
    if (!layers_read_types(h->recurrent, s->layers, c, "linear_attention"))
        layers_mark_all_but_each(h->recurrent, s->layers,
                                 config_size(c, "full_attention_interval"));
    config_require_flag(c, "attn_output_gate", true);
    require_silu(c, "hidden_act");
}

static void read_experts(hybrid *h, builder *b, const config *c) {
    h->experts = experts_read(b, c, "num_experts", "moe_intermediate_size");
    h->shared_expert =
        mlp_read(b, c, &h->stack.ends, "shared expert channels", "shared_expert_intermediate_size");
    h->shared_logit = width_axis(b, "gate logits", AXIS_STREAM, 1);
}

/* Each head's rows of q_proj are its query, and then the gate of its result. */
static value gated_attention(builder *b, const hybrid *h, value x) {
    enum { QUERY, GATE, PARTS };
    const attention_shape *a = &h->stack.attention;
    const char *outer = enter(b, "self_attn");
    value q[PARTS];
    grouped_linear(b, "q_proj", x, h->query_heads, PARTS, (axis_id[]){a->q_heads, a->q_heads},
                   a->qkv_bias, q);
    value k = linear(b, "k_proj", x, a->kv_heads, a->qkv_bias);
    value v = linear(b, "v_proj", x, a->kv_heads, a->qkv_bias);
    value mixed = attend(b, (qkv){q[QUERY], k, v}, a->options, 0);
    value gated = pointwise(b, FN_SIGMOID_GATE, q[GATE], mixed);
    return leave(b, outer, linear(b, "o_proj", gated, a->hidden, a->output_bias));
}

static value moe(builder *b, const hybrid *h, value x) {
    value routed = sparse_moe(b, "mlp", &h->experts, x);
    const char *outer = enter(b, "mlp");
    value gate = route_to_shared_expert(b, "shared_expert_gate", h->shared_logit, x);
    value shared = weigh_shared_expert(b, gate, mlp(b, "shared_expert", &h->shared_expert, x));
    return leave(b, outer, add(b, routed, shared));
}

static int build_layers(builder *b, const hybrid *h) {
    const model_ends *ends = &h->stack.ends;
    value x = ends_embed(b, "model.embed_tokens", ends);
    for (int layer = 0; layer < h->stack.layers; layer++) {
        enter_layer(b, "model.layers", layer);
        value normed = norm(b, "input_layernorm", x, ends->epsilon);
        if (h->recurrent[layer])
            x = residual(b, "linear_attn", x, deltanet(b, "linear_attn", &h->delta, ends, normed));
        else
            x = residual(b, "self_attn", x, gated_attention(b, h, normed));
        normed = norm(b, "post_attention_layernorm", x, ends->epsilon);
        x = residual(b, "mlp", x,
                     h->sparse[layer] ? moe(b, h, normed) : mlp(b, "mlp", &h->mlp, normed));
    }
    return ends_predict(b, "model.norm", ends, x);
}

static int build_dense(builder *b, const config *c) {
    hybrid h = {0};
    read_mixers(&h, b, c);
    h.mlp = mlp_read(b, c, &h.stack.ends, "MLP channels", "intermediate_size");
    allow_wrapped_names(b, c);
    return build_layers(b, &h);
}

static int build_moe(builder *b, const config *c) {
    hybrid h = {0};
    read_mixers(&h, b, c);
    read_experts(&h, b, c);
    h.experts.routing.normalize = true;
    layers_mark_each(h.sparse, h.stack.layers, 1);
    allow_wrapped_names(b, c);
    return build_layers(b, &h);
}

static int build_next(builder *b, const config *c) {
    hybrid h = {0};
    read_mixers(&h, b, c);
    h.delta.grouped = true;
    h.mlp = mlp_read(b, c, &h.stack.ends, "MLP channels", "intermediate_size");
    if (config_integer(c, "num_experts", 0, MAX_EXPERTS) > 0) {
        read_experts(&h, b, c);
        h.experts.routing.normalize = config_flag(c, "norm_topk_prob");
        experts_read_layers(h.sparse, h.stack.layers, c);
    }
    return build_layers(b, &h);
}

#define SHARED_DEFAULTS                                                                            \
    "{\"num_attention_heads\": 16, \"head_dim\": 256, \"max_position_embeddings\": 32768, "        \
    "\"rms_norm_eps\": 1e-06, \"rope_theta\": 10000, \"partial_rotary_factor\": 0.25, "            \
    "\"full_attention_interval\": 4, \"linear_conv_kernel_dim\": 4, "                              \
    "\"linear_key_head_dim\": 128, \"linear_value_head_dim\": 128, "                               \
    "\"linear_num_key_heads\": 16, \"linear_num_value_heads\": 32, "
#define EXPERT_DEFAULTS                                                                            \
    "\"hidden_size\": 2048, \"num_key_value_heads\": 2, \"moe_intermediate_size\": 512, "          \
    "\"shared_expert_intermediate_size\": 512, "

static const char PLAN[] = "{in_proj: delta, out_proj: rowwise, q_proj: colwise, k_proj: colwise,"
                           " v_proj: colwise, o_proj: rowwise, gate_proj: colwise,"
                           " up_proj: colwise, down_proj: rowwise}";

const family QWEN3_5 = {
    .model_type = "qwen3_5_text",
    .defaults = SHARED_DEFAULTS "\"vocab_size\": 248320, \"hidden_size\": 4096, "
                                "\"intermediate_size\": 12288, \"num_hidden_layers\": 32, "
                                "\"num_key_value_heads\": 4}",
    .plan = PLAN,
    .build = build_dense,
};

const family QWEN3_5_MOE = {
    .model_type = "qwen3_5_moe_text",
    .defaults =
        SHARED_DEFAULTS EXPERT_DEFAULTS "\"vocab_size\": 248320, \"num_hidden_layers\": 40, "
                                        "\"num_experts\": 256, \"num_experts_per_tok\": 8}",
    .plan = PLAN,
    .build = build_moe,
};

const family QWEN3_NEXT = {
    .model_type = "qwen3_next",
    .defaults =
        SHARED_DEFAULTS EXPERT_DEFAULTS "\"vocab_size\": 151936, \"num_hidden_layers\": 48, "
                                        "\"intermediate_size\": 5632, \"decoder_sparse_step\": 1, "
                                        "\"num_experts\": 512, \"num_experts_per_tok\": 10, "
                                        "\"norm_topk_prob\": true}",
    .plan = PLAN,
    .build = build_next,
};
