/* A family turns its config.json into a program. It knows nothing of ranks or devices. */
#pragma once

#include "checkpoint/config.h"
#include "graph/builder.h"

enum { MAX_LAYERS = 1024 };

typedef struct {
    const char *model_type;
    const char *defaults; /* JSON: the values that transformers gives absent keys */
    const char *plan;     /* the family's own tp_plan, as YAML */
    /* Returns the longest context that the model was made for. */
    int (*build)(builder *b, const config *c);
    bool reads_per_layer_config; /* which is refused for any other family */
} family;

extern const family DEEPSEEK_V3;
extern const family DEEPSEEK_V32;
extern const family GEMMA3;
extern const family GEMMA4;
extern const family GLM4_MOE;
extern const family GLM4_MOE_LITE;
extern const family GLM_MOE_DSA;
extern const family GPT_OSS;
extern const family KIMI_K2;
extern const family LLAMA;
extern const family LLAMA4;
extern const family MINIMAX_M2;
extern const family MINISTRAL3;
extern const family MISTRAL;
extern const family MIXTRAL;
extern const family NEMOTRON_H;
extern const family PHI3;
extern const family QWEN2;
extern const family QWEN3;
extern const family QWEN3_MOE;
extern const family QWEN3_NEXT;
extern const family QWEN3_5;
extern const family QWEN3_5_MOE;
extern const family QWEN3_VL;
extern const family QWEN3_VL_MOE;
