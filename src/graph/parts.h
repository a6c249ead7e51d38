/* What the builder's files make ops from. Models use these only to give tensors other names.
 *
 * After a failure, ids mean nothing, so all these give harmless answers. */
#pragma once

#include "graph/builder.h"

/* "SCOPE" "NAME" "SUFFIX". */
const char *builder_name(builder *b, const char *name, const char *suffix);
int builder_channels(const builder *b, axis_id id);

axis_id builder_add_axis(builder *b, axis fresh);
/* An axis that is never cut. Layers share it. */
axis_id builder_whole_axis(builder *b, const char *name, int channels);

/* All of the tensor "SCOPE" "NAME" "SUFFIX". A matrix belongs to the last module added. */
weight builder_tensor(builder *b, weight_kind kind, const char *name, const char *suffix,
                      axis_id rows, axis_id columns);
weight_id builder_add_weight(builder *b, weight fresh);
/* Adds the tensor "SCOPE" "NAME", which has a number for each channel. */
weight_id builder_add_vector(builder *b, weight_kind kind, const char *name, axis_id channels);
/* Adds a norm's weight. */
weight_id builder_gain(builder *b, const char *name, const char *suffix, axis_id channels);
/* Adds it as the rows from `first_row` on, of a tensor that has `tensor_rows`. */
weight_id builder_add_part(builder *b, weight part, int first_row, int tensor_rows);

module_id builder_add_module(builder *b, module_kind kind, const char *name, axis_id in,
                             axis_id out);

/* An op whose result has the shape of its first input, x. */
op builder_op(const builder *b, op_kind kind, value x);
value builder_emit(builder *b, op fresh);

void builder_add_alias(builder *b, prefix_alias fresh);
