/* The tensors of a model folder: those of the files that weight_files.h chooses. */
#pragma once

#include "base/map.h"
#include "checkpoint/safetensors.h"

typedef struct {
    arena memory;
    const char *path; /* of the index, or of the one file */
    safetensors *files;
    int file_count;
    const tensor **tensors;
    int tensor_count;
    map by_name;
} checkpoint;

/* The error is the first bad shard's, and the others' are logged. `self` must be zeroed, and closed
 * even after a failure. */
bool checkpoint_open(checkpoint *self, const char *folder, const infer_callbacks *callbacks,
                     infer_error *error);
void checkpoint_close(checkpoint *self);

/* A mapping shows later writes to its file, so what was read counts only if this succeeds after the
 * last read. It also guards a first read from a file that is now too short, which raises SIGBUS. */
bool checkpoint_check_unchanged(const checkpoint *self, infer_error *error);

/* An index into `tensors`, or MAP_ABSENT. The prefixes that savers add or drop do not count. */
int checkpoint_find(const checkpoint *self, const char *name);
