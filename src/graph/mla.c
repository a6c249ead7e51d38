#include "graph/mla.h"

#include "graph/parts.h"

mla_shape mla_axes(builder *b, int heads, int latent, int plain, int rotated, int value_size) {
    static const char name[] = "MLA heads";
    mla_shape m = {.latent = latent, .plain = plain, .rotated = rotated};
    m.queries = head_axis(b, name, heads, plain + rotated, NONE);
    m.results = head_axis(b, name, heads, value_size, m.queries);
    m.heads = head_axis(b, name, heads, 1, m.queries);
    m.compressed = width_axis(b, "latent channels", AXIS_STREAM, latent + rotated);
    return m;
}

/* kv_b_proj's rows are, head by head, a key's and then a value's. A query is multiplied by the
 * transpose of the key's, so that no key is ever made. */
static void add_up_projection(builder *b, const mla_shape *m, axis_id latent, op *to) {
    int heads = builder_channels(b, m->heads), value_size = builder_channels(b, m->results) / heads;
    axis_id key = builder_whole_axis(b, "key channels", m->plain);
    axis_id result = builder_whole_axis(b, "value channels", value_size);
    to->module = builder_add_module(b, MODULE_PROJECTION, "kv_b_proj", latent, m->results);
    weight keys = builder_tensor(b, WEIGHT_MATRIX, "kv_b_proj", ".weight", latent, key);
    weight values = builder_tensor(b, WEIGHT_MATRIX, "kv_b_proj", ".weight", result, latent);
    keys.experts = values.experts = m->heads;
    keys.published.shape = values.published.shape =
        (shape){2, {heads * (m->plain + value_size), m->latent}};
    keys.published.transposed = true;
    values.published.first_row = m->plain;
    to->weights[MLA_KEYS] = builder_add_weight(b, keys);
    to->weights[MLA_VALUES] = builder_add_weight(b, values);
}

value attend_to_latents(builder *b, const mla_shape *m, value q, value compressed, value choices) {
    op fresh = builder_op(b, OP_MLA, q);
    axis_id latent = builder_whole_axis(b, "latent", m->latent);
    fresh.inputs[MLA_COMPRESSED] = compressed;
    fresh.inputs[MLA_CHOICES] = choices;
    fresh.weights[MLA_FREQUENCIES] = m->rope.frequencies;
    fresh.weights[MLA_NORM] = builder_add_vector(b, WEIGHT_GAIN, "kv_a_layernorm.weight", latent);
    add_up_projection(b, m, latent, &fresh);
    fresh.axis = m->results;
    fresh.attention.epsilon = m->epsilon;
    fresh.attention.rope_scale = m->rope.scale;
    fresh.attention.interleaved = m->rope.interleaved;
    fresh.attention.scores.scale = m->scale;
    return builder_emit(b, fresh);
}

/* Every rank must make the same choice, so none of these axes is inside the block. */
indexer_shape indexer_axes(builder *b, int heads, int head_size, int top_k) {
    indexer_shape made = {0};
    made.queries = width_axis(b, "indexer queries", AXIS_STREAM, heads * head_size);
    made.key = width_axis(b, "indexer key", AXIS_STREAM, head_size);
    made.weights = width_axis(b, "indexer heads", AXIS_STREAM, heads);
    made.choices = builder_whole_axis(b, "chosen positions", top_k);
    return made;
}

value choose_positions(builder *b, const indexer_shape *own, value q, value k, value weights) {
    op fresh = builder_op(b, OP_INDEXER, q);
    fresh.inputs[INDEXER_K] = k;
    fresh.inputs[INDEXER_WEIGHTS] = weights;
    fresh.weights[INDEXER_FREQUENCIES] = own->rope.frequencies;
    fresh.weights[INDEXER_GAIN] = builder_add_vector(b, WEIGHT_GAIN, "k_norm.weight", own->key);
    fresh.weights[INDEXER_BIAS] = builder_add_vector(b, WEIGHT_BIAS, "k_norm.bias", own->key);
    fresh.axis = own->choices;
    fresh.attention.epsilon = own->epsilon;
    fresh.attention.rope_scale = own->rope.scale;
    fresh.attention.interleaved = own->rope.interleaved;
    return builder_emit(b, fresh);
}
