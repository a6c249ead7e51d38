/* The builder's ops for multi-head latent attention, and for the indexer that makes it sparse. */
#pragma once

#include "graph/builder.h"

typedef struct {
    axis_id queries, results, heads; /* the heads, with q's channels, with a value's, and with 1 */
    axis_id compressed;              /* the latent, and then the RoPE key */
    int latent, plain, rotated;      /* channels; a query head has the last two, in that order */
    rope rope;
    float epsilon, scale;
} mla_shape;

/* Makes the axes. The caller sets the rest. */
mla_shape mla_axes(builder *b, int heads, int latent, int plain, int rotated, int value_size);

/* kv_a_layernorm, kv_b_proj, and the attention. `choices` is an indexer's result, or NONE. */
value attend_to_latents(builder *b, const mla_shape *m, value q, value compressed, value choices);

typedef struct {
    axis_id queries, key, weights, choices;
    rope rope;
    float epsilon;
} indexer_shape;

indexer_shape indexer_axes(builder *b, int heads, int head_size, int top_k);

/* k_norm, and the choice of the positions that each row is to see. */
value choose_positions(builder *b, const indexer_shape *own, value q, value k, value weights);
