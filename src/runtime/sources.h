/* Where each of a program's weights comes from. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "readers/quantization.h"

typedef struct {
    weight_format format; /* it holds what is stored, or quantized from that, for all its experts */
    /* For each of its experts, or else just one. NULL for a constant, or a random weight. */
    const struct reader **readers;
    bool tied;       /* it is the weight that the program ties it to */
    int index_class; /* neighbours with indexed blocks have the same one if their indices are equal
                      */
} weight_source;

/* One source for each weight, as if it were stored in the format that the program gives it. */
weight_source *sources_random(const program *p, arena *memory, infer_error *error);

/* One source for each weight, with every tensor checked against the program. */
weight_source *sources_find(const program *p, const quantization *declared, const checkpoint *files,
                            arena *memory, const infer_callbacks *callbacks, infer_error *error);
