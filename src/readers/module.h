/* Finds the tensors that store one matrix or array, checks them, and makes its reader. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "readers/quantization.h"
#include "readers/stored.h"

enum { MAX_NAME_BYTES = 256 };

typedef struct {
    char text[MAX_NAME_BYTES];
} tensor_name;

tensor_name tensor_name_of(const tensor_ref *where, int expert);
/* False if the alias does not apply to the name. */
bool tensor_alias(const prefix_alias *alias, const char *name, tensor_name *other);

typedef enum { TENSOR_UNUSED, TENSOR_BIAS_OF_USED, TENSOR_USED } tensor_use;

typedef struct {
    const program *program;
    const quantization *quantization;
    const checkpoint *files;
    tensor_use *uses; /* [tensors] */
    name_search *search;
    arena *memory;
    infer_error *error;
} tensor_finder;

bool module_is_stored(const tensor_finder *f, const tensor_ref *where);

/* For one of the weight's experts or heads, or else for expert 0. */
const reader *module_open(const tensor_finder *f, const weight *w, const tensor_ref *where,
                          int expert);

/* Whether the tensor only says how to round activations or a cache, which we do not do. */
bool tensor_is_activation_scale(const tensor *which);

/* It also releases the tensor's pages. */
bool tensor_is_all_zeros(const tensor *which);

/* ---- For schemes ---- */

/* The tensors of one quantized matrix. Its parts are named as a module's are: "weight_scale" is
 * NAME.weight_scale; for a tensor with no ".weight", it is NAME_weight_scale or NAME_scale. */
typedef struct {
    const tensor_finder *finder;
    tensor_name name;            /* of the plain tensor */
    const module_group *group;   /* what the config gives it; or NULL */
    int rows, columns;           /* of all that is stored for one expert */
    int expert, stacked_experts; /* both 0, unless each part has all the experts */
    bool transposed;             /* each part is */
    bool in_halves;              /* the rows are those of two weights, in turn */
} module_tensors;

#define FLOAT_TYPES "F32, BF16, F16"

/* NULL if the checkpoint lacks it. */
const tensor *module_part(const module_tensors *m, const char *part);

/* Refuses a part that is absent, or whose type is not among `types`. */
bool module_take(const module_tensors *m, const char *part, const char *types, grid *to);
bool module_check_shape(const module_tensors *m, const grid *taken, int rows, int columns);
/* Fails with "PATH: tensor NAME " and the cause. */
bool module_refuse(const module_tensors *m, const tensor *which, const char *cause);

/* Sets the format's blocks from the shape of `scales` and from any `index`, and its scale type. */
bool module_find_blocks(const module_tensors *m, stored_matrix *to);

/* `weight`, of one byte for each number, times the part `scales`. */
bool module_take_bytes(const module_tensors *m, const char *types, const char *scales,
                       stored_matrix *to);
/* For FP4 in the format that `to` has. `global` is the part for its row scales, or NULL. */
bool module_take_fp4(const module_tensors *m, const char *elements, const char *scales,
                     const char *global, stored_matrix *to);
