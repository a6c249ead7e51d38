/* compressed-tensors: `weight` of FP8 or I8, or `weight_packed` of 4-bit or 8-bit integers or of
 * FP4. All are [N, K], packed along K, and `weight_scale` multiplies them. */
#include "base/numbers.h"
#include "readers/scheme.h"

#define FORMATS                                                                                    \
    "pack-quantized, nvfp4-pack-quantized, mxfp4-pack-quantized, float-quantized, int-quantized, " \
    "naive-quantized, mixed-precision, dense"
enum { FORMAT_INT = 4, FORMAT_NAIVE, FORMAT_MIXED, FORMAT_DENSE };
enum { STRATEGY_TENSOR, STRATEGY_CHANNEL, STRATEGY_GROUP, STRATEGY_TENSOR_GROUP, STRATEGY_BLOCK };

/* ---- The config ---- */

static weight_format read_fp4(const config *weights) {
    int size = config_size(weights, "group_size");
    if (size != nvfp4_format().block && size != mxfp4_format().block)
        config_refuse(weights, INFER_ERROR_UNSUPPORTED, "group_size",
                      "FP4 with a group_size of %d is not supported, only 16 and 32", size);
    return size == nvfp4_format().block ? nvfp4_format() : mxfp4_format();
}

static module_group read_weights(const declaration *d, const config *weights, int stored_as) {
    bool floats = declared_choice(weights, "type", "int, float") == 1;
    int bits = config_size_or(weights, "num_bits", 8);
    int strategy =
        declared_choice(weights, "strategy", "tensor, channel, group, tensor_group, block");
    if (bits != 4 && bits != 8)
        config_refuse(weights, INFER_ERROR_UNSUPPORTED, "num_bits",
                      "num_bits %d is not supported, only 4 and 8", bits);
    bool zeros = config_node(weights, "symmetric") && !config_flag(weights, "symmetric");
    if (floats && zeros)
        config_refuse(weights, INFER_ERROR_UNSUPPORTED, "symmetric",
                      "floats that are not symmetric are not supported");
    const json *order = config_node(weights, "actorder");
    bool shuffled = json_text_is(order, "group") || json_text_is(order, "dynamic") ||
                    (json_is(order, JSON_BOOL) && order->boolean);
    if (floats && shuffled)
        config_refuse(weights, INFER_ERROR_UNSUPPORTED, "actorder",
                      "floats with an actorder of group are not supported");
    if (floats && bits == 4)
        return (module_group){.format = read_fp4(weights)};

    module_group group = {.format = fp8_format(WHOLE_ROW)};
    if (strategy == STRATEGY_BLOCK && !declared_block(weights, "block_structure", &group))
        config_refuse(weights, INFER_ERROR_FILE, "strategy",
                      "strategy block needs block_structure");
    if (strategy == NONE || strategy == STRATEGY_GROUP || strategy == STRATEGY_TENSOR_GROUP)
        group.format.block = declared_group_size(weights, "group_size", WHOLE_ROW);
    if (floats)
        return group;
    bool in_bytes = bits == 8 || stored_as == FORMAT_INT || stored_as == FORMAT_NAIVE;
    group.format = (weight_format){in_bytes ? DTYPE_I8 : DTYPE_I4, group.format.block,
                                   d->plain_type, .zeros = zeros, .indexed_blocks = shuffled};
    return group;
}

static void read_group(declaration *d, const config *c, int usual_format) {
    quantization *q = d->result;
    int format = declared_choice(c, "format", FORMATS);
    format = format != NONE ? format : usual_format;
    config weights = declared_object(c, "weights");
    if (!weights.root || format == FORMAT_DENSE)
        return;
    int group = declare_group(d, read_weights(d, &weights, format));
    module_list_add_all(&q->targets, d->memory, c, "targets", NAMES_EXACT, group);
    JSON_EACH (target, config_node(c, "targets")) {
        if (json_text_is(target, "Linear"))
            q->linears = q->experts = q->head = group;
        if (json_text_is(target, "Embedding"))
            q->embedding = group;
    }
}

static void declare(declaration *d) {
    const config *c = &d->section;
    int format = declared_choice(c, "format", FORMATS);
    declared_refuse_key(c, "transform_config", "it rotates activations at run time");
    config sparsity = declared_object(c, "sparsity_config");
    if (config_node(&sparsity, "format") &&
        !json_text_is(config_node(&sparsity, "format"), "dense"))
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "sparsity_config",
                      "sparsity_config with the format \"%s\" is not supported, only dense",
                      config_text(&sparsity, "format"));
    if (config_node(c, "config_groups"))
        declared_choice(c, "quantization_status", "compressed, frozen");
    JSON_EACH (entry, declared_object(c, "config_groups").root) {
        config group = config_within(c, entry);
        if (!json_is(entry, JSON_OBJECT))
            config_refuse(c, INFER_ERROR_UNSUPPORTED, "config_groups",
                          "%s in config_groups is not supported: it must be an object", entry->key);
        read_group(d, &group, format);
    }
    module_list_add_all(&d->result->skipped, d->memory, c, "ignore", NAMES_EXACT, 0);
}

/* ---- A module ---- */

static bool is_declared(const module_tensors *m, dtype element) {
    return quantization_has(m->finder->quantization, element);
}

/* Old versions wrote an index of -1s for a module that has none. */
static bool take_index(const module_tensors *m, bool integers, stored_matrix *to) {
    bool declared = integers && m->group && m->group->format.indexed_blocks;
    if (!declared && !module_part(m, "weight_g_idx"))
        return true;
    if (!module_take(m, "weight_g_idx", "I32", &to->index))
        return false;
    bool unset = true;
    for (int row = 0; unset && row < to->index.rows; row++)
        unset = grid_word(&to->index, row, 0) == UINT32_MAX;
    to->index.tensor = unset ? NULL : to->index.tensor;
    return unset || integers ||
           module_refuse(m, to->index.tensor, "reorders groups, which only integers may do");
}

/* Old versions wrote zeros for symmetric modules too, and did not pack any. */
static bool take_zeros(const module_tensors *m, stored_matrix *to) {
    static const char part[] = "weight_zero_point";
    weight_format *format = &to->base.format;
    bool declared = m->group && m->group->format.zeros;
    if (!declared && !module_part(m, part))
        return true;
    grid zeros;
    if (!module_take(m, part, declared ? "I8, I32" : "I8, I32, F8_E4M3, " FLOAT_TYPES, &zeros))
        return false;
    bool packed = grid_has_type(&zeros, "I32");
    if (!declared && (m->group || !packed) && tensor_is_all_zeros(zeros.tensor))
        return true;
    if ((format->element != DTYPE_I4 && format->element != DTYPE_I8) ||
        (packed ? to->scale_rows > 1 : !grid_has_type(&zeros, "I8")))
        return module_refuse(m, zeros.tensor, "has zero points, which its format cannot have");
    format->zeros = true;
    to->zeros = zeros;
    to->zero_packing = packed ? PACKING_UNSIGNED : PACKING_AS_HELD;
    int fields = !packed ? 1 : format->element == DTYPE_I4 ? 8 : 4;
    return module_check_shape(m, &zeros, DIVIDE_UP(to->scales.rows, fields), to->scales.columns);
}

static bool check_stated_shape(const module_tensors *m) {
    grid stated;
    if (!module_part(m, "weight_shape"))
        return true;
    if (!module_take(m, "weight_shape", "I64, I32", &stated))
        return false;
    return m->stacked_experts ||
           (stated.rows == 2 && grid_word(&stated, 0, 0) == (uint32_t)m->rows &&
            grid_word(&stated, 1, 0) == (uint32_t)m->columns) ||
           module_refuse(m, stated.tensor, "gives another shape than config.json implies");
}

static bool take_integers(const module_tensors *m, stored_matrix *to) {
    if (!module_take(m, "weight_packed", "I32", &to->elements))
        return false;
    bool bytes = !is_declared(m, DTYPE_I4) ||
                 (is_declared(m, DTYPE_I8) && to->elements.columns > DIVIDE_UP(m->columns, 8));
    to->base.format.element = bytes ? DTYPE_I8 : DTYPE_I4;
    to->element_packing = PACKING_UNSIGNED;
    return module_check_shape(m, &to->elements, m->rows, DIVIDE_UP(m->columns, bytes ? 4 : 8)) &&
           module_take(m, "weight_scale", FLOAT_TYPES, &to->scales) && take_index(m, true, to) &&
           module_find_blocks(m, to);
}

static bool take_fp4(const module_tensors *m, stored_matrix *to) {
    const tensor *scales = module_part(m, "weight_scale");
    bool nvfp4 = module_part(m, "weight_global_scale") ||
                 (scales && strcmp(scales->type_name, "F8_E4M3") == 0);
    to->base.format = nvfp4 ? nvfp4_format() : mxfp4_format();
    to->row_scales_divide = true;
    return take_index(m, false, to) && module_take_fp4(m, "weight_packed", "weight_scale",
                                                       nvfp4 ? "weight_global_scale" : NULL, to);
}

static bool take_bytes(const module_tensors *m, stored_matrix *to) {
    bool integers = is_declared(m, DTYPE_I8) || is_declared(m, DTYPE_I4);
    const char *types = !integers ? "F8_E4M3" : is_declared(m, DTYPE_E4M3) ? "F8_E4M3, I8" : "I8";
    return take_index(m, strcmp(module_part(m, "weight")->type_name, "I8") == 0, to) &&
           module_take_bytes(m, types, "weight_scale", to);
}

static bool describe(const module_tensors *m, stored_matrix *to) {
    const tensor *packed = module_part(m, "weight_packed");
    bool fp4 = packed && strcmp(packed->type_name, "U8") == 0;
    bool taken = fp4 ? take_fp4(m, to) : packed ? take_integers(m, to) : take_bytes(m, to);
    return taken && take_zeros(m, to) && check_stated_shape(m);
}

const scheme COMPRESSED_TENSORS = {"compressed-tensors", .packed = "weight_packed",
                                   .reads_weight = true, .declare = declare, .describe = describe};
