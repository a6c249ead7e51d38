/* gpt-oss's experts: `blocks` [E, N, K/32, 16] of FP4, times `scales` [E, N, K/32] in E8M0. */
#include "readers/scheme.h"

static void declare(declaration *d) {
    d->result->experts = declare_group(d, (module_group){.format = mxfp4_format()});
    module_list_add_all(&d->result->skipped, d->memory, &d->section, "modules_to_not_convert",
                        NAMES_OR_REGEXES, 0);
}

static bool describe(const module_tensors *m, stored_matrix *to) {
    module_tensors upright = *m;
    upright.transposed = false; /* even where the plain tensor is */
    to->base.format = mxfp4_format();
    return module_take_fp4(&upright, "blocks", "scales", NULL, to);
}

const scheme MXFP4 = {"mxfp4", .packed = "blocks", .declare = declare, .describe = describe};
