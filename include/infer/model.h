/* A model's description, without its weights (docs/models.md). */
#pragma once

#ifndef INFER_H
#error "include <infer.h>, which includes this"
#endif

typedef struct infer_model infer_model;

typedef struct {
    const char *family; /* config.json's model_type */
    const char *dtype;  /* the precision that config.json names: "BF16", "F16" or "F32" */
    uint64_t parameters;
    int layers, hidden_size, vocab_size;
    int q_heads, kv_heads, head_size;
    int max_context;
    /* With MLA, what a layer caches for a token in place of KV heads, in channels; otherwise 0. */
    int latent_size, rope_key_size;
    int index_top_k;          /* the positions that sparse attention sees; otherwise 0 */
    const char *quantization; /* what the config files name, such as "awq int4"; or NULL */
    /* With longrope, an engine whose max_context is above this takes the long factors; else 0. */
    int short_context;
} infer_model_info;

/* Reads config.json, and those of generation_config.json, hf_quant_config.json and
 * quantize_config.json that the folder has. It touches no weights. */
infer_status infer_model_open(const char *folder, const infer_callbacks *callbacks,
                              infer_model **model, infer_error *error);

typedef struct {
    size_t size;
    /* A JSON object whose keys take the place of config.json's (docs/models.md); may be NULL. */
    const char *overrides;
    infer_callbacks callbacks;
} infer_model_options;

void infer_model_options_init(infer_model_options *options, size_t size);

/* As infer_model_open, with options. */
infer_status infer_model_open_with(const char *folder, const infer_model_options *options,
                                   infer_model **model, infer_error *error);
void infer_model_close(infer_model *model);
const infer_model_info *infer_model_describe(const infer_model *model);
