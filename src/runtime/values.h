/* Lays out one rank's values in memory. Those that are never alive together share it. */
#pragma once

#include "runtime/spec.h"

/* Some values are windows on another's rows: slices, sums made in place, and joined projections. */
typedef struct {
    bool joined; /* a linear op that runs as further rows of the one before it */
    bool fused, transient, bf16_out, bf16_in; /* as in its call */

    value owner; /* whose rows it lies in; perhaps itself */
    int first_channel, width;
    /* These are set only for owners. */
    int stride;
    value last_use;
    int slot;
    size_t offset; /* in bytes */
} value_info;

/* Given `joined`, finds where each value lies, and how long each owner is in use. Of other stages'
 * values, those that the rank receives have memory of their own, and the rest have no width. */
void values_find_owners(const sharding *p, int rank, value_info *values);

/* Gives each owner its offset, and sets `*bytes` to what they take together. */
bool values_lay_out(const runtime_spec *spec, value_info *values, arena *scratch, size_t *bytes,
                    infer_error *error);
