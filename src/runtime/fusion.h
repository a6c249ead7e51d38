/* Decides which of a rank's ops run together, before its values are given memory. `ops` are those
 * of its stage. */
#pragma once

#include "runtime/values.h"

/* The most linear ops that run as one. */
enum { MAX_JOINED = 8 };

/* Sets `joined`: projections of one input, such as q, k and v, become one matmul. */
void fusion_join_linears(const runtime_spec *spec, infer_range ops, value_info *values);

/* Once owners are known, sets `fused` and `transient`, and keeps all that a run of fused calls
 * touches in use until its end. */
void fusion_link_calls(const runtime_spec *spec, infer_range ops, value_info *values);

/* After that, sets `bf16_out` and `bf16_in`. The residual stream never gets them. */
void fusion_allow_bf16(const program *p, infer_range ops, value_info *values);

/* The last of the ops that run as one with `x`. */
value fusion_last_joined(const program *p, const value_info *values, value x);
/* The width of the output of the call that `x` starts, or 0 if it starts none. */
int fusion_call_width(const program *p, const value_info *values, value x);
