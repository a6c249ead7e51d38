/* Several sequences over several steps, for the ops that remember earlier rows. */
#pragma once

#include "test_device.h"

enum {
    SCHEDULE_STEPS = 6,
    SCHEDULE_SEQUENCES = 3,
    POOL_PAGES = SCHEDULE_SEQUENCES * TEST_PAGE_STRIDE,
};

/* The rows that each sequence has in each step. */
typedef struct {
    int rows[SCHEDULE_STEPS][SCHEDULE_SEQUENCES];
} step_schedule;

/* The positions that a sequence has before a step. */
int schedule_length(const step_schedule *schedule, int sequence, int step);

/* A row's token is its sequence's number in the schedule. Pages and state slots are shuffled. */
batch schedule_batch(test_device *dev, const step_schedule *schedule, int step);

/* One of an op's inputs, for these channels of the model, in a step of schedule_batch. */
typedef float input_value(const void *test, int input, int sequence, int position, int channel);
activation schedule_input(test_device *dev, const batch *step, infer_range channels, bool ragged,
                          input_value *value, const void *test, int input);

/* Results are [each sequence's positions in turn][width]. */
float *schedule_results(test_device *dev, const step_schedule *schedule, int width);
size_t schedule_first_result(const step_schedule *schedule, int sequence);
/* Reads one step's output into them. */
void schedule_collect(test_device *dev, const step_schedule *schedule, const batch *step,
                      const tensor *out, float *results);
