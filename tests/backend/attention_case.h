/* Runs attention over several steps, and checks it in double precision.
 * Inputs depend only on the sequence, the position and the head's number in the whole model. */
#pragma once

#include <math.h>

#include "schedule.h"

typedef struct {
    int head_size;
    infer_range heads; /* the query heads of this rank */
    int group_size, window, pairs;
    dtype cache;
    bool norm, ragged;
    bool chunked, interleaved, v_norm, sinks;
    bool v_is_k;
    score_scaling scores;
    bool sharp;    /* scores in the hundreds */
    bool poisoned; /* a query and a key have a NaN */
    bool drafts;   /* after the first step, all but a sequence's first row */
    /* The caller's own cache, if any, of which POOL_PAGES pages from `first_page` on are used. */
    void *keys, *values;
    int first_page;
} attention_case;

/* Of a page of keys, or one of values. */
size_t attention_page_bytes(const attention_case *test);

/* Returns the outputs, [each sequence's positions in turn][heads][head size]. Pages are shuffled,
 * and start as NaN. */
const float *attention_run(test_device *dev, const attention_case *test,
                           const step_schedule *schedule);

/* `rounding` is op_suite's attention_rounding. */
void attention_check(test_device *dev, const attention_case *test, const step_schedule *schedule,
                     const float *got, double rounding);

/* Relative. The root halves the error of the sum; a division, a root and products follow it. */
static inline double norm_error(int count) {
    return (count / 2.0 + 6) * F32_ERROR;
}

/* Relative. An exp that goes through base 2 rounds its argument, and the result magnifies that. */
static inline double exp_error(double argument) {
    return (2 + 2 * fabs(argument)) * F32_ERROR;
}
