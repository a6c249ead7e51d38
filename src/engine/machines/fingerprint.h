/* All that the machines must have alike, as named values, so that a difference can be named. */
#pragma once

#include "engine/setup.h"

/* A value that starts with this is a hash, which would tell a reader nothing. */
#define HASH_MARK "#"

/* Appends names and values in turn, each with a NUL. The setup has its devices. `files` is empty
 * for random weights. */
bool fingerprint_take(buffer *out, const setup *s, const infer_plan *plan, const checkpoint *files,
                      infer_error *error);

typedef struct {
    const char *data;
    size_t length;
    const char *machine; /* for messages */
} fingerprint;

/* Fails with the first difference. `theirs` may be any bytes. */
bool fingerprint_compare(fingerprint ours, fingerprint theirs, infer_error *error);
