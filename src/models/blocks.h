/* The two ends of a model, the residual sum and the MLP, which all families share. */
#pragma once

#include "models/family.h"

typedef struct {
    axis_id hidden, vocabulary;
    float epsilon;
    bool tied;
    int max_context;
} model_ends;

model_ends ends_read(builder *b, const config *c, const char *epsilon_key);
value ends_embed(builder *b, const char *name, const model_ends *ends);
/* The last norm, and the output head. Returns the longest context. */
int ends_predict(builder *b, const char *norm_name, const model_ends *ends, value x);

/* x + change, under the name of the block that made the change, which `infer verify` reports. */
value residual(builder *b, const char *name, value x, value change);

typedef struct {
    pointwise_fn fn;
    axis_id hidden, inner;
    bool bias;
} mlp_shape;

/* SwiGLU with no bias, as wide as `width_key` says. `name` is for its channels. */
mlp_shape mlp_read(builder *b, const config *c, const model_ends *ends, const char *name,
                   const char *width_key);
/* Refuses any other activation. */
void require_silu(const config *c, const char *key);

/* It has a gate_proj if its function is gated. */
value mlp(builder *b, const char *name, const mlp_shape *m, value x);
