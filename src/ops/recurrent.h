/* The op table's functions for the ops with recurrent state. */
#pragma once

#include "ops/op_table.h"

op_state scan_state(const op_shard *s);
void scan_workspace(const op_shard *s, step_limits *limits);
op_cost scan_cost(const op_shard *s);
void bind_scan(const op_shard *s, const op_memory *at, call *to);

op_state delta_state(const op_shard *s);
void delta_workspace(const op_shard *s, step_limits *limits);
op_cost delta_cost(const op_shard *s);
void bind_delta(const op_shard *s, const op_memory *at, call *to);
