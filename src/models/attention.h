/* The attention block that families share. */
#pragma once

#include "models/family.h"

enum { MAX_HEAD_SIZE = 512 };

typedef struct {
    axis_id hidden, q_heads, kv_heads;
    int head_size;
    bool qkv_bias, output_bias;
    attention_options options;
} attention_shape;

typedef struct {
    int kv_heads, head_size;
    const char *kv_key, *size_key; /* for errors */
} head_sizes;

/* With no options or bias. `head_size_key` is usually "head_dim". */
attention_shape attention_read(builder *b, const config *c, axis_id hidden,
                               const char *head_size_key);
/* The same, for a family whose layers differ. */
attention_shape attention_of_sizes(builder *b, const config *c, axis_id hidden, head_sizes sizes);
/* Gives all four projections a bias, if attention_bias says so. */
void attention_read_bias(attention_shape *a, const config *c);
/* Gives each query and key head an RMS norm. */
void attention_norm_heads(attention_shape *a, float epsilon);
/* sliding_window, which must be set. One that no context can pass is 0, for none. */
int attention_read_window(const config *c);

/* Llama's four projections, in the module `name`. A `window` of 0 is none. */
value attention(builder *b, const char *name, const attention_shape *a, int window, value x);
