/* Where each of a program's weights comes from. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "graph/program.h"

typedef struct {
    weight_format format;
    /* What is stored, for each of its experts or else just once. NULL for a constant, or a random
     * weight. */
    weight_view *views;
    bool tied; /* it is the weight that the program ties it to */
} weight_source;

/* One source for each weight, as if it were stored as `type`. */
weight_source *sources_random(const program *p, dtype type, arena *memory, infer_error *error);

/* One source for each weight, with every tensor checked against the program. */
weight_source *sources_find(const program *p, const checkpoint *files, arena *memory,
                            const infer_callbacks *callbacks, infer_error *error);
