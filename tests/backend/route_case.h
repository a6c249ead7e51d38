/* Runs a router, and checks it in double precision. Logits take few values, so ties are many. */
#pragma once

#include "op_suite.h"

typedef struct {
    int rows, experts, top_k;
    int groups, top_groups; /* 0 for one group */
    bool sigmoid, normalize;
    bool biased;  /* and each expert's weight has a factor */
    float offset; /* of every logit */
} route_case;

/* Row 1 has NaN logits, and row 2 has equal ones. */
void route_check(const op_suite *suite, route_case test);
