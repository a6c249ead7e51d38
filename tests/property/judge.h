/* Holds what an example gave against one plain rank. docs/testing.md has the rules. */
#pragma once

#include "run.h"

typedef struct {
    int rows;
    /* Errors and tokens that are out of bounds: those that noise also gives, and the others. */
    int explained, misses;
    int parted_replies; /* in float32, from the plain rank's, at a near-tie */
} verdict;

/* The verdict starts as zeros. */
bool judge(const example *e, const outcome *got, verdict *v, infer_error *error);
