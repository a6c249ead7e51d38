/* What DeepSeek-V3 and the families that follow it share. */
#pragma once

#include "models/layers.h"
#include "models/mla.h"
#include "models/moe.h"

/* Each layer's MLP, or else its routed and shared experts. */
typedef struct {
    bool sparse[MAX_LAYERS];
    mlp_shape dense, shared; /* `shared.inner` is NONE without shared experts */
    experts_shape experts;
} deepseek_mlps;

/* The first `dense_layers` have no experts, unless `sparse` is changed afterwards. */
void deepseek_read_mlps(deepseek_mlps *m, builder *b, const config *c, mlp_shape dense,
                        int dense_layers);
int deepseek_dense_layers(const config *c);
value deepseek_mlp(builder *b, const char *name, const deepseek_mlps *m, int layer, value x);

/* The layers for multi-token prediction, which checkpoints number on from the last. */
void deepseek_skip_predictors(builder *b, const config *c, int layers);

typedef struct {
    int layers;
    model_ends ends;
    mla_block attention;
    bool indexed[MAX_LAYERS]; /* it has an indexer, whose choice holds until the next */
    deepseek_mlps mlps;
} deepseek;

/* With no indexers. `interleaved` is for attention's RoPE. */
void deepseek_read(deepseek *d, builder *b, const config *c, int dense_layers, bool interleaved);
/* Returns the longest context. */
int deepseek_build(builder *b, const deepseek *d);

extern const char DEEPSEEK_PLAN[];

/* Defaults that all these families have. */
#define DEEPSEEK_DEFAULTS "\"n_shared_experts\": 1, \"norm_topk_prob\": true, \"rope_theta\": 10000"
#define MLA_DEFAULTS                                                                               \
    DEEPSEEK_DEFAULTS ", \"kv_lora_rank\": 512, \"qk_rope_head_dim\": 64, "                        \
                      "\"rope_interleave\": true, \"eos_token_id\": 1"
