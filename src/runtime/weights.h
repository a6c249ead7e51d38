/* Gives a rank's slices of the weights their place in its memory, and lists them for loading. */
#pragma once

#include "runtime/regions.h"
#include "runtime/spec.h"

/* A slice of a weight, and where it goes: rows of a matrix, or else a float32 array. */
typedef struct {
    weight_id weight;
    weight_slice slice;
    matrix_stack matrices; /* one for each of the slice's experts */
    int first_row;
    float *floats;
    int array_rows; /* of all that is in `floats`, for each expert */
} load;

typedef struct {
    const runtime_spec *spec;
    regions *memory;
    load *loads; /* room for one for each weight */
    int load_count;
    /* [weights]: the load that placed it, or NULL. Constants and tied embeddings are shared. */
    const load **placed;
} weight_placer;

matrix_use weights_use_of(const weight *w);
weight_format weights_held_format(const runtime_spec *spec, weight_id id);
/* Whether two matrices can be rows of one. */
bool weights_are_held_alike(const runtime_spec *spec, weight_id a, weight_id b);

/* Sets the matrices and arrays of `at`, for `count` joined ops whose weights are held as one. */
void weights_place(weight_placer *self, const op_shard *shards, int count, op_memory *at);

/* Adds the matrix that a load fills, if that is quantized. */
void weights_list_format(const runtime_spec *spec, const load *item, quantized_limits *held);
