/* What Gemma 3 and Gemma 4 share: two types of layer, a GeGLU MLP, and scaled ends. */
#pragma once

#include "graph/scaling.h"
#include "models/stack.h"

typedef enum { GEMMA_FULL, GEMMA_SLIDING, GEMMA_LAYER_TYPES } gemma_layer_type;

/* Such a model has a full layer after every five sliding ones, unless its config says otherwise. */
enum { GEMMA_PATTERN = 6 };

typedef struct {
    int layers, hidden_size;
    model_ends ends;
    mlp_shape mlp;
    float soft_cap; /* of the logits; 0 for none */
    gemma_layer_type types[MAX_LAYERS];
    int windows[GEMMA_LAYER_TYPES]; /* 0 for none */
} gemma_stack;

/* Without layer_types, every `pattern`-th layer is full. */
void gemma_read(gemma_stack *g, builder *b, const config *c, int pattern);

value gemma_embed(builder *b, const gemma_stack *g);
/* Returns the longest context. */
int gemma_predict(builder *b, const gemma_stack *g, value x);
