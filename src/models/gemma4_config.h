/* Gemma 4's config.json. */
#pragma once

#include "models/gemma.h"

/* Of all the layers of one type. */
typedef struct {
    attention_shape shape;
    attention_options options;
    bool v_is_k;
} gemma4_attention;

typedef struct {
    gemma_stack stack;
    gemma4_attention attention[GEMMA_LAYER_TYPES]; /* set for the types that it has */
    bool has_experts;
    experts_shape experts;
    /* The small models' */
    int first_shared;     /* from this layer on, keys and values are those of an earlier one */
    mlp_shape shared_mlp; /* of those layers */
    int input_size;       /* of each layer's own input; 0 for none */
} gemma4_config;

void gemma4_read(gemma4_config *g, builder *b, const config *c);
