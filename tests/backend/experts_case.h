/* Runs experts and combines their results, and checks both in double precision.
 * Inputs depend only on the row's and the expert's numbers. Most rows choose expert 1, and few
 * choose a high one. The weights of an expert that no row chooses are NaN. */
#pragma once

#include "test_device.h"

typedef struct {
    infer_range rows;
    int experts, top_k;
    infer_range held; /* the experts of this rank */
    int columns, width;
    bool gated, ragged;
    dtype stored;
    bool inner_biases, down_bias;
    bool weights_input;                   /* and then they are combined unweighted */
    weight_format up_format, down_format; /* in place of `stored`, unless they are plain */
    double weight_rounding;               /* the relative error with which a device may use them */
} experts_case;

typedef struct {
    tensor in, routes, results, combined;
    weights *up, *down;                   /* [held experts] */
    tensor gate_bias, up_bias, down_bias; /* a row for each held expert; no rows if there is none */
} experts_outcome;

/* No more than the case needs. */
step_limits experts_limits(const experts_case *test);

experts_outcome experts_run(test_device *dev, const experts_case *test);

/* `rounding` is op_suite's experts_rounding. */
void experts_check(test_device *dev, const experts_case *test, const experts_outcome *got,
                   double rounding);
