/* GPTQ, with P numbers in a word: `qweight` [K/P, N], `qzeros` [K/G, N/P], `scales` [K/G, N], and
 * `g_idx` [K], which gives each column's group. */
#include "base/numbers.h"
#include "base/strings.h"
#include "checkpoint/weight_files.h"
#include "readers/scheme.h"

enum { USUAL_GROUP_SIZE = 128 };

/* Changes what `c` has of the settings. */
static weight_format read_settings(const config *c, weight_format format) {
    int bits = config_size_or(c, "bits", format.element == DTYPE_I8 ? 8 : 4);
    if (bits != 4 && bits != 8)
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "bits",
                      "gptq with %d bits is not supported, only 4 and 8", bits);
    format.element = bits == 8 ? DTYPE_I8 : DTYPE_I4;
    format.block = declared_group_size(c, "group_size", format.block);
    if (config_node(c, "sym"))
        format.zeros = !config_flag(c, "sym");
    if (config_node(c, "desc_act"))
        format.indexed_blocks = config_flag(c, "desc_act");
    if (config_flag(c, "static_groups"))
        format.indexed_blocks = 0;
    declared_choice(c, "pack_dtype", "int32, torch.int32");
    declared_refuse_key(c, "is_marlin_format", "marlin is another layout");
    declared_refuse_key(c, "adapter", "it adds to the weights at run time");
    declared_refuse_key(c, "rotation", "it rotates activations at run time");
    return format;
}

/* The versions differ only in their zeros, so a wrong guess would go unnoticed. */
static void read_version(declaration *d) {
    static const char *const keys[] = {"checkpoint_format", "format"};
    const config *files[] = {&d->section, &d->side_file};
    int known = NONE;
    for (size_t file = 0; file < COUNT_OF(files); file++) {
        for (size_t key = 0; key < COUNT_OF(keys); key++) {
            int version = declared_choice(files[file], keys[key], "gptq, gptq_v2");
            if (version != NONE && known != NONE && version != known)
                config_refuse(files[file], INFER_ERROR_FILE, keys[key],
                              "the config files name both gptq and gptq_v2; keep one of them");
            known = version == NONE ? known : version;
        }
    }
    d->result->zeros_less_1 = known != 1;
}

static void read_dynamic(declaration *d, const config *c, weight_format usual) {
    static const char key[] = "dynamic";
    quantization *q = d->result;
    JSON_EACH (entry, declared_object(c, key).root) {
        bool skips = starts_with(entry->key, "-:");
        const char *pattern = entry->key + (skips || starts_with(entry->key, "+:") ? 2 : 0);
        config changes = config_within(c, entry);
        int group = skips ? 0 : declare_group(d, (module_group){read_settings(&changes, usual), 0});
        module_list_add(skips ? &q->skipped : &q->targets, d->memory, c, key, pattern,
                        NAMES_AS_REGEXES, group);
    }
}

static const config *file_with(const declaration *d, const char *key) {
    return config_node(&d->section, key) ? &d->section : &d->side_file;
}

static void declare(declaration *d) {
    static const char only[] = "modules_in_block_to_quantize";
    quantization *q = d->result;
    weight_format format = {DTYPE_I4, USUAL_GROUP_SIZE, DTYPE_F16, .zeros = true};
    format = read_settings(&d->section, read_settings(&d->side_file, format));
    declare_usual_group(d, (module_group){.format = format});
    if (config_flag(file_with(d, "lm_head"), "lm_head"))
        q->head = q->linears;
    read_version(d);
    read_dynamic(d, file_with(d, "dynamic"), format);
    JSON_EACH (step, config_node(&d->section, only))
        JSON_EACH (name, step)
            if (json_is_c_string(name))
                module_list_add(&q->only, d->memory, &d->section, only, name->text, NAMES_EXACT, 0);
}

static bool take_transposed(const module_tensors *m, const char *part, const char *types,
                            grid *to) {
    bool ok = module_take(m, part, types, to);
    *to = grid_transposed(*to);
    return ok;
}

/* A symmetric module's zeros are not read, as some files give them the wrong version. */
static bool describe(const module_tensors *m, stored_matrix *to) {
    const quantization *q = m->finder->quantization;
    const weight_format *declared = &(m->group ? m->group : &q->groups[q->linears])->format;
    if (!take_transposed(m, "qweight", "I32", &to->elements) ||
        !take_transposed(m, "scales", FLOAT_TYPES, &to->scales) ||
        ((module_part(m, "g_idx") || declared->indexed_blocks) &&
         !module_take(m, "g_idx", "I32", &to->index)))
        return false;
    int fields = declared->element == DTYPE_I4 ? 8 : 4, others = fields == 8 ? 4 : 8;
    if (to->elements.columns != DIVIDE_UP(m->columns, fields) &&
        to->elements.columns == DIVIDE_UP(m->columns, others))
        fields = others;
    to->base.format = (weight_format){fields == 8 ? DTYPE_I4 : DTYPE_I8, .zeros = declared->zeros};
    to->element_packing = PACKING_UNSIGNED;
    to->zero_packing = q->zeros_less_1 ? PACKING_LESS_1 : PACKING_UNSIGNED;
    if (!module_check_shape(m, &to->elements, m->rows, DIVIDE_UP(m->columns, fields)) ||
        !module_check_shape(m, &to->scales, m->rows, to->scales.columns) ||
        !module_find_blocks(m, to))
        return false;
    grid unread = {0}, *zeros = declared->zeros ? &to->zeros : &unread;
    return (!declared->zeros && !module_part(m, "qzeros")) ||
           (take_transposed(m, "qzeros", "I32", zeros) &&
            module_check_shape(m, zeros, DIVIDE_UP(m->rows, fields), to->scales.columns));
}

const scheme GPTQ = {"gptq", GPTQ_FILE, "qweight", .declare = declare, .describe = describe};
