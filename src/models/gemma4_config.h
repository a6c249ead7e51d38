/* Gemma 4's config.json. */
#pragma once

#include "models/gemma.h"

typedef struct {
    gemma_stack stack;
    attention_shape attention[GEMMA_LAYER_TYPES]; /* set for the types that it has */
    bool full_v_is_k;                             /* full layers have no v_proj */
    bool has_experts;
    experts_shape experts;
    /* The small models' */
    int first_shared;     /* from this layer on, keys and values are those of an earlier one */
    mlp_shape shared_mlp; /* of those layers */
    int input_size;       /* of each layer's own input; 0 for none */
} gemma4_config;

void gemma4_read(gemma4_config *g, builder *b, const config *c);
