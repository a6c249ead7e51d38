/* What the op table's functions ask of a shard. */
#pragma once

#include "ops/op_table.h"

enum { MULTIPLY_ADD_FLOPS = 2 };

static inline const axis *input_axis(const op_shard *s, int input) {
    return &s->program->axes[s->program->ops[s->op->inputs[input]].axis];
}

/* How many heads of one input read each head of another. */
static inline int group_size(const op_shard *s, int heads, int groups) {
    return axis_units(input_axis(s, heads)) / axis_units(input_axis(s, groups));
}

/* How far into its group this rank's first head is. */
static inline int group_offset(const op_shard *s, int heads, int groups) {
    return s->in[heads].first / input_axis(s, heads)->unit % group_size(s, heads, groups);
}

static inline rope_args rope_of(const op_shard *s, const op_memory *at, int frequencies) {
    return (rope_args){at->arrays[frequencies], range_size(s->weights[frequencies].rows),
                       s->op->attention.rope_scale, s->op->attention.interleaved};
}
