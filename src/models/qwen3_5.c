/* Qwen3-Next, Qwen3.5 and Qwen3.6: Gated DeltaNet in most layers, and gated attention in the
 * others. The feed-forward block is an MLP, or routed experts beside a gated shared one. */
#include "models/attention.h"
#include "models/deltanet.h"
#include "models/rope.h"
#include "models/wrapper.h"

typedef struct {
    int layers;
    bool recurrent[MAX_LAYERS], sparse[MAX_LAYERS];
    model_ends ends;
    delta_shape delta;
    attention_shape attention;
    int query_heads;
    mlp_shape mlp, shared_expert;
    experts_shape experts;
    axis_id shared_logit;
} hybrid;

static void read_mixers(hybrid *h, builder *b, const config *c) {
    b->gains_less_1 = true;
    h->layers = config_integer(c, "num_hidden_layers", 1, MAX_LAYERS);
    h->ends = ends_read(b, c, "rms_norm_eps");
    deltanet_read_layers(h->recurrent, h->layers, c);
    h->delta = deltanet_read(b, c, &h->ends);

    h->attention = attention_read(b, c, h->ends.hidden, "head_dim");
    h->query_heads = config_size(c, "num_attention_heads");
    attention_read_bias(&h->attention, c);
    h->attention.rope = rope_read(b, c, h->attention.head_size, (rope_quirks){.partial = true},
                                  &h->ends.max_context);
    if (config_node(c, "attn_output_gate") && !config_flag(c, "attn_output_gate"))
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "attn_output_gate",
                      "attn_output_gate is false, and this family's attention needs its gate");
    if (!json_text_is(config_node(c, "hidden_act"), "swish"))
        config_require_text(c, "hidden_act", "silu");
}

static mlp_shape read_mlp(const hybrid *h, builder *b, const config *c, const char *name,
                          const char *key) {
    return (mlp_shape){FN_SWIGLU, h->ends.hidden,
                       .inner = width_axis(b, name, AXIS_INNER, config_size(c, key))};
}

static void read_experts(hybrid *h, builder *b, const config *c) {
    h->experts = experts_read(b, c, "num_experts", "moe_intermediate_size");
    h->shared_expert =
        read_mlp(h, b, c, "shared expert channels", "shared_expert_intermediate_size");
    h->shared_logit = width_axis(b, "gate logits", AXIS_STREAM, 1);
}

/* Each head's rows of q_proj are its query, and then the gate of its result. */
static value gated_attention(builder *b, const hybrid *h, value x) {
    enum { QUERY, GATE, PARTS };
    const attention_shape *a = &h->attention;
    const char *outer = enter(b, "self_attn");
    value q[PARTS];
    grouped_linear(b, "q_proj", x, h->query_heads, PARTS, (axis_id[]){a->q_heads, a->q_heads},
                   a->qkv_bias, q);
    value k = linear(b, "k_proj", x, a->kv_heads, a->qkv_bias);
    value v = linear(b, "v_proj", x, a->kv_heads, a->qkv_bias);
    attention_options options = {a->rope, .q_norm = "q_norm", .k_norm = "k_norm",
                                 .epsilon = h->ends.epsilon};
    value gated = pointwise(b, FN_SIGMOID_GATE, q[GATE], attend(b, (qkv){q[QUERY], k, v}, options));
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
    value x = ends_embed(b, "model.embed_tokens", &h->ends);
    for (int layer = 0; layer < h->layers; layer++) {
        enter_layer(b, "model.layers", layer);
        value normed = norm(b, "input_layernorm", x, h->ends.epsilon);
        if (h->recurrent[layer])
            x = residual(b, "linear_attn", x,
                         deltanet(b, "linear_attn", &h->delta, &h->ends, normed));
        else
            x = residual(b, "self_attn", x, gated_attention(b, h, normed));
        normed = norm(b, "post_attention_layernorm", x, h->ends.epsilon);
        x = residual(b, "mlp", x,
                     h->sparse[layer] ? moe(b, h, normed) : mlp(b, "mlp", &h->mlp, normed));
    }
    return ends_predict(b, "model.norm", &h->ends, x);
}

static int build_dense(builder *b, const config *c) {
    hybrid h = {0};
    read_mixers(&h, b, c);
    h.mlp = read_mlp(&h, b, c, "MLP channels", "intermediate_size");
    allow_wrapped_names(b, c);
    return build_layers(b, &h);
}

static int build_moe(builder *b, const config *c) {
    hybrid h = {0};
    read_mixers(&h, b, c);
    read_experts(&h, b, c);
    h.experts.routing.normalize = true;
    for (int layer = 0; layer < h.layers; layer++)
        h.sparse[layer] = true;
    allow_wrapped_names(b, c);
    return build_layers(b, &h);
}

static int build_next(builder *b, const config *c) {
    hybrid h = {0};
    read_mixers(&h, b, c);
    h.delta.grouped = true;
    h.mlp = read_mlp(&h, b, c, "MLP channels", "intermediate_size");
    if (config_integer(c, "num_experts", 0, MAX_EXPERTS) > 0) {
        read_experts(&h, b, c);
        h.experts.routing.normalize = config_flag(c, "norm_topk_prob");
        experts_read_layers(h.sparse, h.layers, c);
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
