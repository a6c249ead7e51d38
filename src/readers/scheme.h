/* A way to store quantized weights. Each has a file of its own, and a place in quantization.c. */
#pragma once

#include "readers/module.h"

/* The config files, as a scheme reads them. Faults go to the section's error. */
typedef struct {
    quantization *result;
    arena *memory;
    config section;
    config side_file; /* its root is NULL unless the scheme has one, and the folder does */
    dtype plain_type;
} declaration;

struct scheme {
    const char *name;      /* as quant_method has it */
    const char *side_file; /* or NULL */
    const char *packed;    /* a tensor that stands in for a module's `weight`; or NULL */
    bool reads_weight;     /* a `weight` that is not plain is the scheme's too */
    void (*declare)(declaration *d);
    /* Takes and checks a module's tensors, and says where its numbers are. */
    bool (*describe)(const module_tensors *m, stored_matrix *to);
};

extern const scheme AWQ, COMPRESSED_TENSORS, FP8, GPTQ, MODELOPT, MXFP4;

/* ---- For `declare` ---- */

/* Returns its index, or NONE after a fault. */
int declare_group(declaration *d, module_group group);

/* Makes it the group of all projections and experts. */
void declare_usual_group(declaration *d, module_group group);

/* Refuses, by name, a string that is none of `choices`, which ", " separates. Letter case does not
 * count. Returns its place among them; NONE if it is absent or refused. */
int declared_choice(const config *c, const char *key, const char *choices);

/* Refuses a key that is set to anything but false or an empty value. */
void declared_refuse_key(const config *c, const char *key, const char *why);

/* A number of columns, or WHOLE_ROW for -1. */
int declared_group_size(const config *c, const char *key, int fallback);

/* Reads [rows, columns]. False if the key is absent. */
bool declared_block(const config *c, const char *key, module_group *group);

/* The object `key`, or one with no keys if it is absent. */
config declared_object(const config *c, const char *key);

static inline weight_format fp8_format(int block) {
    return (weight_format){DTYPE_E4M3, block, .scale = DTYPE_F32};
}

static inline weight_format nvfp4_format(void) {
    return (weight_format){DTYPE_E2M1, 16, DTYPE_E4M3, .row_scales = true};
}

static inline weight_format mxfp4_format(void) {
    return (weight_format){DTYPE_E2M1, 32, .scale = DTYPE_E8M0};
}
