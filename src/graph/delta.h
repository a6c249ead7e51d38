/* The builder's op for a Gated DeltaNet mixer. */
#pragma once

#include "graph/builder.h"

typedef struct {
    axis_id values; /* value heads x value size */
    axis_id keys;   /* key heads x key size, for each of q and k */
    axis_id heads;  /* one channel for each value head */
    int taps;
    float epsilon;
    /* It has in_proj_qkvz and in_proj_ba, whose rows are grouped by key head, in place of
     * in_proj_qkv, in_proj_z, in_proj_b and in_proj_a. */
    bool grouped;
} delta_shape;

/* Makes the axes. The caller sets the rest. The key heads divide the value heads. */
delta_shape delta_axes(builder *b, delta_sizes sizes);

/* All of the mixer but out_proj, with its tensors in the mixer's scope. */
value project_and_delta(builder *b, const delta_shape *d, value x);
