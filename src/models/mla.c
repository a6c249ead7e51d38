#include "models/mla.h"

#include <math.h>

#include "models/attention.h"
#include "models/rope.h"

/* Of the norms inside the block, whatever rms_norm_eps is. */
#define INNER_EPSILON 1e-6F

enum { MAX_MLA_HEADS = 4096, MAX_INDEX_HEADS = 256 };

mla_block mla_read(builder *b, const config *c, model_ends *ends, bool interleaved) {
    static const char rope_key[] = "qk_rope_head_dim";
    int heads = config_integer(c, "num_attention_heads", 1, MAX_MLA_HEADS);
    int plain = config_integer(c, "qk_nope_head_dim", 1, MAX_HEAD_SIZE);
    int value_size = config_integer(c, "v_head_dim", 1, MAX_HEAD_SIZE);
    int rotated = config_integer(c, rope_key, 2, MAX_HEAD_SIZE);
    if (rotated % 2 != 0)
        config_refuse(c, INFER_ERROR_FILE, rope_key, "%s must be even", rope_key);
    int latent = config_integer(c, "kv_lora_rank", 1, MAX_LATENT_WIDTH - rotated);
    int q_latent = config_size_or(c, "q_lora_rank", 0);

    mla_block m = {.hidden = ends->hidden, .bias = config_flag(c, "attention_bias")};
    m.q_latent = q_latent ? width_axis(b, "query latent", AXIS_STREAM, q_latent) : NONE;
    m.shape = mla_axes(b, heads, latent, plain, rotated, value_size);
    m.shape.rope = rope_read(b, c, rotated, (rope_quirks){0}, &ends->max_context);
    m.shape.rope.interleaved = interleaved;
    m.shape.epsilon = INNER_EPSILON;
    m.shape.scale = m.shape.rope.score_factor / sqrtf((float)(plain + rotated));
    return m;
}

void mla_read_indexer(mla_block *m, builder *b, const config *c, bool interleaved) {
    config_size(c, "q_lora_rank"); /* the indexer reads that latent */
    int heads = config_integer(c, "index_n_heads", 1, MAX_INDEX_HEADS);
    int head_size = config_integer(c, "index_head_dim", m->shape.rotated, MAX_HEAD_SIZE);
    m->indexer = indexer_axes(b, heads, head_size, config_size(c, "index_topk"));
    m->indexer.rope = m->shape.rope;
    m->indexer.rope.interleaved = interleaved;
    m->indexer.epsilon = INNER_EPSILON;
}

/* In this order no projection joins another in one matmul, whose size could differ from rank to
 * rank. That could change last bits, and with them the choice. */
static value indexer(builder *b, const indexer_shape *own, value x, value q_latent) {
    const char *outer = enter(b, "indexer");
    value k = linear(b, "wk", x, own->key, false);
    value q = linear(b, "wq_b", q_latent, own->queries, false);
    value weights = linear(b, "weights_proj", x, own->weights, false);
    return leave(b, outer, choose_positions(b, own, q, k, weights));
}

value mla(builder *b, const char *name, const mla_block *m, bool indexed, value *choices, value x) {
    const char *outer = enter(b, name);
    module_id first = b->program.module_count;
    bool low_rank = m->q_latent != NONE;
    value q = low_rank ? linear(b, "q_a_proj", x, m->q_latent, m->bias)
                       : linear(b, "q_proj", x, m->shape.queries, false);
    value compressed = linear(b, "kv_a_proj_with_mqa", x, m->shape.compressed, m->bias);
    if (low_rank) {
        value q_latent = norm(b, "q_a_layernorm", q, INNER_EPSILON);
        if (indexed)
            *choices = indexer(b, &m->indexer, x, q_latent);
        q = linear(b, "q_b_proj", q_latent, m->shape.queries, false);
    }
    value mixed = attend_to_latents(b, &m->shape, q, compressed, *choices);
    value result = linear(b, "o_proj", mixed, m->hidden, m->bias);
    for (module_id id = first; id < b->program.module_count; id++)
        b->program.modules[id].in_mla = true;
    return leave(b, outer, result);
}
