/* Rotary position embeddings: the frequencies of each kind. */
#pragma once

#include "graph/builder.h"
#include "models/rope_keys.h"

typedef struct {
    bool partial;          /* the family honours partial_rotary_factor */
    bool rotary_dim;       /* and rotary_dim, which gives the same in channels */
    bool yarn_is_longrope; /* as is "su": these are the family's old names for it */
} rope_quirks;

/* Also raises `*max_context` to what the scaling stretches it to. */
rope rope_read(builder *b, const config *c, int head_size, rope_quirks quirks, int *max_context);

/* For a family with a RoPE for each type of layer. Its longest context is its config's own. */
rope rope_read_layer_type(builder *b, const config *c, int head_size, rope_layer_type type);

/* The growth of the scores that llama_4_scaling_beta asks for, among RoPE's parameters. */
score_scaling rope_read_growth(const config *c);
