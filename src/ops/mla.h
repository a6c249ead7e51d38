/* The parts of the op table's rows for OP_MLA and OP_INDEXER. */
#pragma once

#include "ops/op_table.h"

op_state mla_state(const op_shard *s);
void mla_workspace(const op_shard *s, step_limits *limits);
op_cost mla_cost(const op_shard *s);
void bind_mla(const op_shard *s, const op_memory *at, call *to);

op_state indexer_state(const op_shard *s);
void indexer_workspace(const op_shard *s, step_limits *limits);
op_cost indexer_cost(const op_shard *s);
void bind_indexer(const op_shard *s, const op_memory *at, call *to);
