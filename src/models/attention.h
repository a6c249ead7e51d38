/* The attention blocks that families share. */
#pragma once

#include "models/family.h"

enum { MAX_HEAD_SIZE = 512 };

typedef struct {
    axis_id hidden, q_heads, kv_heads;
    int head_size;
    bool qkv_bias, output_bias;
    rope rope;
    score_scaling scores;
} attention_shape;

typedef struct {
    int kv_heads, head_size;
    const char *kv_key, *size_key; /* for errors */
} head_sizes;

/* With no RoPE or bias. `head_size_key` is usually "head_dim". */
attention_shape attention_read(builder *b, const config *c, axis_id hidden,
                               const char *head_size_key);
/* The same, for a family whose layers differ. */
attention_shape attention_of_sizes(builder *b, const config *c, axis_id hidden, head_sizes sizes);
/* Gives all four projections a bias, if attention_bias says so. */
void attention_read_bias(attention_shape *a, const config *c);

/* Llama's, in the module `name`. A `window` of 0 is none. */
value attention(builder *b, const char *name, const attention_shape *a, int window, value x);
/* The same, with an RMS norm on each query and key head. */
value qk_norm_attention(builder *b, const char *name, const attention_shape *a, int window,
                        float epsilon, value x);
/* The same projections, around any attention. Its RoPE and scores are those of `options`. */
value attention_with(builder *b, const char *name, const attention_shape *a,
                     attention_options options, value x);
