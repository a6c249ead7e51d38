/* The sizes that Llama's config.json gives, which most families share. It holds no switches: a
 * family whose layer differs from Llama's writes its own, from the blocks. */
#pragma once

#include "models/attention.h"
#include "models/blocks.h"
#include "models/layers.h"
#include "models/moe.h"
#include "models/rope.h"

typedef struct {
    int layers;
    model_ends ends;
    attention_shape attention;
    mlp_shape mlp;
    int windows[MAX_LAYERS]; /* 0 for none */
} layer_stack;

/* The plan that suits such a stack. */
extern const char STACK_PLAN[];

/* Reads the keys that they all have. */
void stack_read(layer_stack *s, builder *b, const config *c, rope_quirks quirks);
/* All of those but the MLP's. */
void stack_read_attention(layer_stack *s, builder *b, const config *c, rope_quirks quirks);

/* Gives every layer the config's sliding_window. */
void stack_read_window(layer_stack *s, const config *c);
/* Qwen's way: only if use_sliding_window, and by layer_types or from max_window_layers on. */
void stack_read_layer_windows(layer_stack *s, const config *c);

/* Llama's own layers, between the two ends. Returns the longest context. */
int stack_build_llama(builder *b, const layer_stack *s);
/* The same, with experts in the module `name` in place of the MLP of the `sparse` layers, or of all
 * if that is NULL. */
int stack_build_sparse(builder *b, const layer_stack *s, const char *name, const experts_shape *e,
                       const bool *sparse);
