/* Runs a Mamba-2 mixer over several steps, and checks it in double precision.
 * Inputs depend only on the sequence, the position and the channel's number in the whole model. */
#pragma once

#include "schedule.h"

typedef struct {
    infer_range heads; /* of this rank */
    int head_size, state_size, group_size, taps;
    bool unbiased, ragged;
    bool clamped;  /* steps often meet their least and their most */
    bool sharp;    /* dt is far beyond the range of exp */
    bool poisoned; /* one x of one sequence is NaN */
} scan_case;

/* No more than the case needs. */
step_limits scan_limits(const scan_case *test);

/* Returns the outputs, [each sequence's positions in turn][heads][head size]. Slots are shuffled,
 * and start as NaN. */
const float *scan_run(test_device *dev, const scan_case *test, const step_schedule *schedule);

void scan_check(test_device *dev, const scan_case *test, const step_schedule *schedule,
                const float *got);
