/* What Mamba's scan and DeltaNet share. */
#pragma once

#include <math.h>

#include "backend/cpu/device.h"

typedef struct {
    int first_row, rows;
    size_t slot;
    bool fresh; /* its slot counts as zeros */
} sequence_view;

static inline sequence_view view_sequence(const batch *step, int sequence) {
    int first = step->sequence_starts[sequence];
    return (sequence_view){
        .first_row = first,
        .rows = step->sequence_starts[sequence + 1] - first,
        .slot = (size_t)step->state_slots[sequence],
        .fresh = step->positions[first] == 0,
    };
}

static inline float softplus(float x) {
    return MAX(x, 0) + log1pf(expf(-fabsf(x)));
}

/* Convolves the step's rows into the workspace, and moves each sequence's past on. */
void cpu_convolve(const cpu_device *self, const conv_args *const convolutions[CONVOLUTIONS],
                  int taps, activation convolved[CONVOLUTIONS]);
