/* The mixture of experts that families share. */
#pragma once

#include "graph/experts.h"
#include "models/family.h"

/* Softmax routing with no groups, to SwiGLU experts that have gate_proj, up_proj and down_proj. */
experts_shape experts_read(builder *b, const config *c, const char *count_key,
                           const char *width_key);
/* The same, where the top-k is not num_experts_per_tok. */
experts_shape experts_read_with(builder *b, const config *c, const char *count_key,
                                const char *width_key, const char *top_k_key);
/* The same experts, routed as in DeepSeek-V3: by a sigmoid plus a bias, within the best groups. */
experts_shape experts_read_grouped(builder *b, const config *c, const char *count_key,
                                   const char *width_key);
/* Mixtral's keys and names, with weights that sum to 1. */
experts_shape experts_read_mixtral(builder *b, const config *c);
/* Qwen's way to say which layers have experts in place of their MLP. */
void experts_read_layers(bool *sparse, int layers, const config *c);

/* The router and its experts, in the module `name`. Saves that stack the experts call it "mlp". */
value sparse_moe(builder *b, const char *name, const experts_shape *e, value x);
