/* The builder's op for a Mamba-2 mixer. */
#pragma once

#include "graph/builder.h"

typedef struct {
    axis_id inner;  /* heads x head size */
    axis_id groups; /* groups x state size, for each of B and C */
    axis_id heads;  /* one channel for each */
    int taps;
    bool projection_bias, conv_bias;
    float least_step, most_step;
} scan_shape;

/* Makes the axes. The caller sets the rest. `groups` divides `heads`. */
scan_shape scan_axes(builder *b, int heads, int head_size, int groups, int state_size);

/* The weights of conv1d, whose channels are the parts', in turn. `biases` may be NULL. */
void add_convolution(builder *b, const axis_id parts[CONVOLUTIONS], int taps, weight_id *filters,
                     weight_id *biases);

/* in_proj, the convolution, the scan and the gate, with their tensors in the mixer's scope. */
value project_and_scan(builder *b, const scan_shape *s, value x);
