/* Phi-3: Mistral, with fused projections, and RoPE on part of each head. */
#include "graph/parts.h"
#include "models/stack.h"

static value fused_attention(builder *b, const attention_shape *a, int window, value x) {
    const char *outer = enter(b, "self_attn");
    value parts[3];
    fused_linear(b, "qkv_proj", x, 3, (axis_id[]){a->q_heads, a->kv_heads, a->kv_heads}, false,
                 parts);
    value mixed = attend(b, (qkv){parts[0], parts[1], parts[2]}, a->options, window);
    return leave(b, outer, linear(b, "o_proj", mixed, a->hidden, false));
}

/* GPTQModel saves each half of gate_up_proj as a module of its own. */
static void also_stored_as(builder *b, value half, const char *name) {
    if (!builder_ok(b))
        return;
    weight *w = &b->program.weights[b->program.ops[half].weights[LINEAR_MATRIX]];
    w->other = builder_tensor(b, w->kind, name, ".weight", w->rows, w->columns).published;
}

static value fused_mlp(builder *b, const mlp_shape *m, value x) {
    const char *outer = enter(b, "mlp");
    value halves[2];
    fused_linear(b, "gate_up_proj", x, 2, (axis_id[]){m->inner, m->inner}, false, halves);
    also_stored_as(b, halves[0], "gate_proj");
    also_stored_as(b, halves[1], "up_proj");
    value inner = pointwise(b, m->fn, halves[0], halves[1]);
    return leave(b, outer, linear(b, "down_proj", inner, m->hidden, false));
}

static int build(builder *b, const config *c) {
    layer_stack s;
    stack_read(&s, b, c, (rope_quirks){.partial = true, .yarn_is_longrope = true});
    stack_read_window(&s, c);

    value x = ends_embed(b, "model.embed_tokens", &s.ends);
    for (int layer = 0; layer < s.layers; layer++) {
        enter_layer(b, "model.layers", layer);
        value normed = norm(b, "input_layernorm", x, s.ends.epsilon);
        x = residual(b, "self_attn", x, fused_attention(b, &s.attention, s.windows[layer], normed));
        normed = norm(b, "post_attention_layernorm", x, s.ends.epsilon);
        x = residual(b, "mlp", x, fused_mlp(b, &s.mlp, normed));
    }
    return ends_predict(b, "model.norm", &s.ends, x);
}

const family PHI3 = {
    .model_type = "phi3",
    .defaults = "{\"vocab_size\": 32064, \"hidden_size\": 3072, \"intermediate_size\": 8192, "
                "\"num_hidden_layers\": 32, \"num_attention_heads\": 32, "
                "\"max_position_embeddings\": 4096, \"rms_norm_eps\": 1e-05, "
                "\"original_max_position_embeddings\": 4096, "
                "\"rope_theta\": 10000, \"eos_token_id\": 32000}",
    .plan = "{qkv_proj: colwise, o_proj: rowwise, gate_up_proj: colwise, down_proj: rowwise}",
    .build = build,
};
