/* The two ends of a model, and the feed-forward blocks, which all families share. */
#pragma once

#include "graph/experts.h"
#include "models/family.h"

typedef struct {
    axis_id hidden, vocabulary;
    float epsilon;
    bool tied;
    int max_context;
} model_ends;

model_ends ends_read(builder *b, const config *c, const char *epsilon_key);
value ends_embed(builder *b, const char *name, const model_ends *ends);
/* The last norm, and the output head. Returns the longest context. */
int ends_predict(builder *b, const char *norm_name, const model_ends *ends, value x);

/* x + change, under the name of the block that made the change, which `infer verify` reports. */
value residual(builder *b, const char *name, value x, value change);

typedef struct {
    pointwise_fn fn;
    axis_id hidden, inner;
    bool bias;
} mlp_shape;

/* It has a gate_proj if its function is gated. */
value mlp(builder *b, const char *name, const mlp_shape *m, value x);

/* Softmax routing with no groups, to SwiGLU experts that have gate_proj, up_proj and down_proj. */
experts_shape experts_read(builder *b, const config *c, const char *count_key,
                           const char *width_key);
/* The same, where the top-k is not num_experts_per_tok. */
experts_shape experts_read_with(builder *b, const config *c, const char *count_key,
                                const char *width_key, const char *top_k_key);
/* Qwen's way to say which layers have experts in place of their MLP. */
void experts_read_layers(bool *sparse, int layers, const config *c);
/* The same experts, routed as in DeepSeek-V3: by a sigmoid plus a bias, within the best groups. */
experts_shape experts_read_grouped(builder *b, const config *c, const char *count_key,
                                   const char *width_key);
/* The router and its experts, in the module `name`. Saves that stack the experts call it "mlp". */
value sparse_moe(builder *b, const char *name, const experts_shape *e, value x);
