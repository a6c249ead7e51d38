/* The bytes that a step reads and the arithmetic that it does, by kind of op. */
#pragma once

#include "runtime/bind.h"

/* A call's place in an array of INFER_MAX_OPS infer_op_work. */
int profile_slot(const call *c);
/* NULL for a place that no call has. */
const char *profile_slot_name(int slot);

double profile_collective_seconds(const infer_op_work ops[INFER_MAX_OPS]);

/* Adds what some of a rank's calls do in a step to `ops`, and names the slots that they use. */
void profile_count(const binding *bound, infer_range calls, dtype cache_type, const batch *step,
                   infer_op_work ops[INFER_MAX_OPS]);
