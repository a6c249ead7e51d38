/* Copies one rank's slices of the weights to its device. */
#pragma once

#include <stdatomic.h>

#include "runtime/bind.h"

/* Shared by all ranks. */
typedef struct {
    atomic_uint_least64_t bytes_done;
    atomic_bool stopped;
} load_progress;

/* What load_weights will add to `bytes_done`. */
uint64_t load_bytes(const runtime_spec *spec, const binding *bound);

bool load_weights(const runtime_spec *spec, const binding *bound, device *target,
                  load_progress *progress, infer_error *error);
