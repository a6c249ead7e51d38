/* Runs a Gated DeltaNet mixer over several steps, and checks it row by row in double precision.
 * Inputs depend only on the sequence, the position and the channel's number in the whole model. */
#pragma once

#include "schedule.h"

typedef struct {
    infer_range heads; /* this rank's value heads */
    int key_size, value_size, group_size, taps;
    bool ragged;
    bool sharp;    /* a and b are far beyond the range of exp, so a row may erase all the state */
    bool repeated; /* a sequence's keys are nearly alike, and written in full with no decay */
    bool keyless;  /* q and k are zeros */
} delta_case;

/* No more than the case needs. */
step_limits delta_limits(const delta_case *test);

/* Returns the outputs, [each sequence's positions in turn][heads][value size]. Slots are shuffled,
 * and start as NaN. */
const float *delta_run(test_device *dev, const delta_case *test, const step_schedule *schedule);

/* Before its norm, a result may be off by `bound` times the most that its state could give. */
void delta_check(test_device *dev, const delta_case *test, const step_schedule *schedule,
                 const float *got, double bound);
