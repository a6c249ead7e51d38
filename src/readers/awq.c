/* AWQ: `qweight` [K, N/8], `qzeros` [K/G, N/8] and `scales` [K/G, N], with 4 bits for each. */
#include "base/numbers.h"
#include "readers/scheme.h"

enum { FIELDS = 8, USUAL_GROUP_SIZE = 128 };

static void declare(declaration *d) {
    const config *c = &d->section;
    int bits = config_size_or(c, "bits", 4);
    if (bits != 4)
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "bits",
                      "awq with %d bits is not supported, only 4", bits);
    if (config_node(c, "zero_point") && !config_flag(c, "zero_point"))
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "zero_point",
                      "awq without zero_point is not supported");
    declared_choice(c, "version", "gemm");
    declared_choice(c, "format", "gemm");
    declared_choice(c, "checkpoint_format", "gemm");
    if (json_text_is(config_node(c, "backend"), "llm-awq"))
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "backend", "backend llm-awq is not supported");
    weight_format format = {DTYPE_I4, declared_group_size(c, "group_size", USUAL_GROUP_SIZE),
                            DTYPE_F16, .zeros = true};
    declare_usual_group(d, (module_group){.format = format});
    module_list_add_all(&d->result->skipped, d->memory, c, "modules_to_not_convert", NAMES_IN_PART,
                        0);
}

static bool describe(const module_tensors *m, stored_matrix *to) {
    if (!module_take(m, "qweight", "I32", &to->elements) ||
        !module_take(m, "qzeros", "I32", &to->zeros) ||
        !module_take(m, "scales", FLOAT_TYPES, &to->scales))
        return false;
    to->base.format = (weight_format){DTYPE_I4, .zeros = true};
    to->elements = grid_transposed(to->elements);
    to->zeros = grid_transposed(to->zeros);
    to->scales = grid_transposed(to->scales);
    to->element_packing = to->zero_packing = PACKING_AWQ;
    int words = DIVIDE_UP(m->rows, FIELDS);
    return module_check_shape(m, &to->elements, words, m->columns) &&
           module_check_shape(m, &to->scales, m->rows, to->scales.columns) &&
           module_find_blocks(m, to) &&
           module_check_shape(m, &to->zeros, words, to->scales.columns);
}

const scheme AWQ = {"awq", .packed = "qweight", .declare = declare, .describe = describe};
