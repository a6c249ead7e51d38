/* Tests of every op, for any back end, through backend.h alone.
 *
 * Each result is compared with a plain double-precision reference that shares no code with a back
 * end. The bounds are worst cases of float32 rounding, computed for each element. Inputs of linear
 * ops and of experts are exact in BF16, so a back end may round them, except for F32 matrices. */
#pragma once

#include "backend/backend.h"

typedef struct {
    const char *name;
    const backend *backend;
    group_options options; /* `ranks` is ignored */

    /* The relative error with which attention holds queries and probabilities: 0x1p-8 if it rounds
     * them to BF16, 0 if they stay float32. */
    double attention_rounding;
    double experts_rounding; /* the same, for the values between an expert's two matmuls */
    double delta_rounding;   /* and for the operands of DeltaNet's chunks */
    bool float32;            /* it also takes an F32 cache, and F32 matrices from any source */
    bool small;              /* leaves out the largest cases, for a slow device */
} op_suite;

/* Runs a cmocka group, and returns the number of failures. */
int op_suite_run(const op_suite *suite);
