/* FP8: `weight` [N, K] in E4M3, times a scale for each block, each row or the whole tensor. */
#include "readers/scheme.h"

static void declare(declaration *d) {
    const config *c = &d->section;
    declared_choice(c, "fmt", "e4m3, float8_e4m3fn");
    declared_choice(c, "scale_fmt", "float, ue8m0");
    module_group group = {.format = fp8_format(WHOLE_ROW)};
    declared_block(c, "weight_block_size", &group);
    declare_usual_group(d, group);
    module_list *skipped = &d->result->skipped;
    module_list_add_all(skipped, d->memory, c, "modules_to_not_convert", NAMES_OR_REGEXES, 0);
    module_list_add_all(skipped, d->memory, c, "ignored_layers", NAMES_OR_REGEXES, 0);
}

/* Despite its name, weight_scale_inv multiplies too. */
static bool describe(const module_tensors *m, stored_matrix *to) {
    bool in_blocks = m->finder->quantization->groups[0].block_rows > 0;
    bool inverse =
        module_part(m, "weight_scale_inv") || (in_blocks && !module_part(m, "weight_scale"));
    return module_take_bytes(m, "F8_E4M3", inverse ? "weight_scale_inv" : "weight_scale", to);
}

const scheme FP8 = {"fp8", .reads_weight = true, .declare = declare, .describe = describe};
