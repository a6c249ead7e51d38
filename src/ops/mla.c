#include "ops/mla.h"

#include "base/numbers.h"
#include "ops/shard.h"

static op_state cached_rows(int width) {
    return (op_state){STATE_PAGED, .elements = {(size_t)cache_row_elements(width)}};
}

static row_cache cache_of(const op_memory *at, int width) {
    return (row_cache){at->state[0], at->cache_type, at->layout, width};
}

/* ---- MLA ---- */

static int heads_of(const op_shard *s) {
    return range_size(s->weights[MLA_KEYS].experts);
}

static int latent_of(const op_shard *s) {
    return range_size(s->weights[MLA_KEYS].rows);
}

/* All heads read the same cache, so a rank with any head has all of it. */
op_state mla_state(const op_shard *s) {
    return cached_rows(heads_of(s) > 0 ? range_size(s->in[MLA_COMPRESSED]) : 0);
}

void mla_workspace(const op_shard *s, step_limits *limits) {
    mla_limits *most = &limits->mla;
    most->heads = MAX(most->heads, heads_of(s));
    most->plain = MAX(most->plain, range_size(s->weights[MLA_KEYS].columns));
    most->width = MAX(most->width, range_size(s->in[MLA_COMPRESSED]));
}

op_cost mla_cost(const op_shard *s) {
    uint64_t elements =
        slice_elements(s->weights[MLA_KEYS]) + slice_elements(s->weights[MLA_VALUES]);
    double channels = range_size(s->in[MLA_COMPRESSED]) + latent_of(s);
    return (op_cost){.row_flops = (double)elements * MULTIPLY_ADD_FLOPS,
                     .pair_flops = heads_of(s) * channels * MULTIPLY_ADD_FLOPS,
                     .most_positions = range_size(s->in[MLA_CHOICES]),
                     .read_chance = 1};
}

void bind_mla(const op_shard *s, const op_memory *at, call *to) {
    to->mla = (mla_args){
        .q = at->in[MLA_Q],
        .compressed = at->in[MLA_COMPRESSED],
        .choices = at->in[MLA_CHOICES],
        .out = at->out,
        .heads = heads_of(s),
        .keys = at->matrices[MLA_KEYS],
        .values = at->matrices[MLA_VALUES],
        .norm = at->arrays[MLA_NORM],
        .epsilon = s->op->attention.epsilon,
        .scale = s->op->attention.scores.scale,
        .rope = rope_of(s, at, MLA_FREQUENCIES),
        .cache = cache_of(at, range_size(s->in[MLA_COMPRESSED])),
    };
}

/* ---- The indexer ---- */

op_state indexer_state(const op_shard *s) {
    return cached_rows(range_size(s->in[INDEXER_K]));
}

void indexer_workspace(const op_shard *s, step_limits *limits) {
    mla_limits *most = &limits->mla;
    most->index_heads = MAX(most->index_heads, range_size(s->in[INDEXER_WEIGHTS]));
    most->index_size = MAX(most->index_size, range_size(s->in[INDEXER_K]));
}

op_cost indexer_cost(const op_shard *s) {
    return (op_cost){.pair_flops = (double)range_size(s->in[INDEXER_Q]) * MULTIPLY_ADD_FLOPS};
}

void bind_indexer(const op_shard *s, const op_memory *at, call *to) {
    to->indexer = (indexer_args){
        .q = at->in[INDEXER_Q],
        .k = at->in[INDEXER_K],
        .weights = at->in[INDEXER_WEIGHTS],
        .out = at->out,
        .gain = at->arrays[INDEXER_GAIN],
        .bias = at->arrays[INDEXER_BIAS],
        .epsilon = s->op->attention.epsilon,
        .rope = rope_of(s, at, INDEXER_FREQUENCIES),
        .cache = cache_of(at, range_size(s->in[INDEXER_K])),
    };
}
