/* DeepSeek-V3.2 and GLM-5: DeepSeek-V3, with an indexer that chooses the positions that a token
 * attends to. In GLM a layer may have none, and reuse the latest choice. */
#include <limits.h>

#include "base/numbers.h"
#include "models/deepseek.h"

static void read_config(deepseek *d, builder *b, const config *c, bool indexer_interleaves) {
    /* transformers ignores these two keys here, and other engines do not. */
    config_require_flag(c, "rope_interleave", true);
    config_require_flag(c, "indexer_rope_interleave", indexer_interleaves);
    deepseek_read(d, b, c, deepseek_dense_layers(c), true);
    layers_read_words(d->mlps.sparse, d->layers, c, "mlp_layer_types", "sparse", "dense");
    mla_read_indexer(&d->attention, b, c, indexer_interleaves);
}

static int build(builder *b, const config *c) {
    deepseek d;
    read_config(&d, b, c, false);
    layers_mark_each(d.indexed, d.layers, 1);
    return deepseek_build(b, &d);
}

/* Three keys say which layers have an indexer. Returns the first that is set, which wins. */
static const char *read_indexed_layers(deepseek *d, const config *c) {
    static const char list[] = "indexer_types", pattern[] = "index_topk_pattern";
    static const char key[] = "index_skip_topk_offset";
    if (layers_read_words(d->indexed, d->layers, c, list, "full", "shared"))
        return list;
    if (json_text(config_node(c, pattern))
            ? layers_read_letters(d->indexed, d->layers, c, pattern, 'F', 'S')
            : layers_read_words(d->indexed, d->layers, c, pattern, "full", "shared"))
        return pattern;
    int period = config_integer(c, "index_topk_freq", 0, INT_MAX);
    int offset = config_integer(c, key, 0, INT_MAX);
    for (int layer = 0; layer < d->layers; layer++)
        d->indexed[layer] = MAX(layer - offset + 1, 0) % MAX(period, 1) == 0;
    return key;
}

static int build_glm(builder *b, const config *c) {
    deepseek d;
    read_config(&d, b, c, true);
    const char *key = read_indexed_layers(&d, c);
    if (!d.indexed[0])
        config_refuse(c, INFER_ERROR_FILE, key, "%s leaves the first layer with no indexer", key);
    return deepseek_build(b, &d);
}

#define SPARSE_DEFAULTS                                                                            \
    MLA_DEFAULTS ", \"index_topk\": 2048, \"index_head_dim\": 128, \"first_k_dense_replace\": 3, " \
                 "\"moe_intermediate_size\": 2048, \"n_routed_experts\": 256, "                    \
                 "\"num_experts_per_tok\": 8, \"routed_scaling_factor\": 2.5"

const family DEEPSEEK_V32 = {
    .model_type = "deepseek_v32",
    .defaults = "{\"vocab_size\": 129280, \"hidden_size\": 7168, \"intermediate_size\": 18432, "
                "\"num_hidden_layers\": 61, \"num_attention_heads\": 128, \"q_lora_rank\": 1536, "
                "\"qk_nope_head_dim\": 128, \"v_head_dim\": 128, \"index_n_heads\": 64, "
                "\"max_position_embeddings\": 163840, \"rms_norm_eps\": 1e-06, "
                "\"n_group\": 8, \"topk_group\": 4, " SPARSE_DEFAULTS "}",
    .plan = DEEPSEEK_PLAN,
    .build = build,
};

const family GLM_MOE_DSA = {
    .model_type = "glm_moe_dsa",
    .defaults = "{\"vocab_size\": 154880, \"hidden_size\": 6144, \"intermediate_size\": 12288, "
                "\"num_hidden_layers\": 78, \"num_attention_heads\": 64, \"q_lora_rank\": 2048, "
                "\"qk_nope_head_dim\": 192, \"v_head_dim\": 256, \"index_n_heads\": 32, "
                "\"index_topk_freq\": 1, \"index_skip_topk_offset\": 2, "
                "\"max_position_embeddings\": 202752, \"rms_norm_eps\": 1e-05, "
                "\"n_group\": 1, \"topk_group\": 1, " SPARSE_DEFAULTS "}",
    .plan = DEEPSEEK_PLAN,
    .build = build_glm,
};
