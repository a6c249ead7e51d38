/* DeepSeek's attention block: multi-head latent attention (MLA), which may be sparse. */
#pragma once

#include "graph/mla.h"
#include "models/blocks.h"

typedef struct {
    mla_shape shape;
    axis_id hidden;
    axis_id q_latent; /* NONE if one projection makes the queries */
    bool bias;
    indexer_shape indexer; /* only after mla_read_indexer */
} mla_block;

/* Also raises the longest context to what RoPE's scaling stretches it to. */
mla_block mla_read(builder *b, const config *c, model_ends *ends, bool interleaved);
/* `interleaved` is for the indexer's RoPE. */
void mla_read_indexer(mla_block *m, builder *b, const config *c, bool interleaved);

/* `*choices` is the latest indexer's result, or NONE to see all positions. If the block is
 * `indexed`, its own indexer replaces that first. */
value mla(builder *b, const char *name, const mla_block *m, bool indexed, value *choices, value x);
