/* ModelOpt: `weight` is FP8 times `weight_scale`; or NVFP4, and then also times `weight_scale_2`.
 */
#include "checkpoint/weight_files.h"
#include "readers/scheme.h"

#define ONE_FORMAT "FP8, FP8_PER_CHANNEL_PER_TOKEN, NVFP4, W4A16_NVFP4"
enum { FIRST_NVFP4 = 2, MIXED = 4 };

static module_group group_of(const config *c, int algorithm) {
    if (algorithm < FIRST_NVFP4)
        return (module_group){.format = fp8_format(WHOLE_ROW)};
    weight_format format = nvfp4_format();
    if (config_size_or(c, "group_size", format.block) != format.block)
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "group_size",
                      "NVFP4 with another group_size than %d is not supported", format.block);
    return (module_group){.format = format};
}

static void read_layers(declaration *d, const config *c) {
    static const char key[] = "quantized_layers";
    JSON_EACH (entry, declared_object(c, key).root) {
        config layer = config_within(c, entry);
        config_text(&layer, "quant_algo");
        module_group group = group_of(&layer, declared_choice(&layer, "quant_algo", ONE_FORMAT));
        module_list_add(&d->result->targets, d->memory, c, key, entry->key, NAMES_OR_GLOBS,
                        declare_group(d, group));
    }
}

/* With no algorithm, only the KV cache was quantized. */
static void read_file(declaration *d, const config *file) {
    config c = config_node(file, "quantization") ? declared_object(file, "quantization") : *file;
    int algorithm = declared_choice(&c, "quant_algo", ONE_FORMAT ", MIXED_PRECISION");
    declared_refuse_key(&c, "pre_quant_scale", "it rescales the modules' inputs");
    if (algorithm == MIXED)
        read_layers(d, &c);
    else if (algorithm != NONE)
        declare_usual_group(d, group_of(&c, algorithm));
    module_list_add_all(&d->result->skipped, d->memory, &c, "exclude_modules", NAMES_OR_GLOBS, 0);
    module_list_add_all(&d->result->skipped, d->memory, &c, "ignore", NAMES_OR_GLOBS, 0);
}

/* config.json may repeat all of the other file, or only some. */
static void declare(declaration *d) {
    read_file(d, &d->section);
    if (d->side_file.root != d->section.root)
        read_file(d, &d->side_file);
}

static bool describe(const module_tensors *m, stored_matrix *to) {
    if (strcmp(module_part(m, "weight")->type_name, "U8") != 0)
        return module_take_bytes(m, "F8_E4M3", "weight_scale", to);
    to->base.format = nvfp4_format();
    return module_take_fp4(m, "weight", "weight_scale", "weight_scale_2", to);
}

const scheme MODELOPT = {"modelopt", MODELOPT_FILE, .reads_weight = true, .declare = declare,
                         .describe = describe};
