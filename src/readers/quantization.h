/* What a model's config files say of its quantized weights. That is enough to plan, but at load
 * each module's tensors decide its format. */
#pragma once

#include "graph/program.h"
#include "readers/names.h"

typedef struct scheme scheme;

/* Settings that some modules share. */
typedef struct {
    weight_format format; /* indexed_blocks is 1 for any number of them */
    int block_rows;       /* that share a scale in the file; 0 for 1 */
} module_group;

/* Groups are named by their index, or NONE. */
typedef struct {
    const scheme *scheme; /* NULL if the files name none */
    const char *label;    /* the scheme and its elements, for people; or NULL */
    const char *path;     /* of the file that has the lists */
    bool in_config;       /* config.json names it, and not just a file beside that */
    module_group *groups;
    int group_count;
    module_list targets;                   /* whose results are groups */
    int linears, experts, head, embedding; /* the groups of modules that are not among them */
    module_list skipped, only;             /* an empty `only` allows all */
    bool zeros_less_1;                     /* GPTQ's first version */
} quantization;

/* `c` is config.json, and the other files are in `folder`. Refuses a scheme that we cannot read. */
bool quantization_read(quantization *self, arena *memory, const config *c, const char *folder,
                       dtype plain_type);

/* Whether any group has such elements. */
bool quantization_has(const quantization *self, dtype element);

/* Sets each weight's format. */
bool quantization_declare(const quantization *self, program *p, dtype plain_type,
                          infer_error *error);

/* The group that the lists would give one of a matrix's experts if none skipped it; or NULL. */
const module_group *quantization_group(const quantization *self, name_search *search,
                                       const program *p, const weight *w, int expert);
