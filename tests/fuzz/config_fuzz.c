/* Input: config.json, generation_config.json, hf_quant_config.json, then quantize_config.json. The
 * model is built and planned. */
#include <stdio.h>

#include "harness.h"

void prepare(void) {}

static void write_unless_empty(const char *name, span content) {
    const char *path = write_part(name, content);
    if (content.length == 0)
        remove(path);
}

void fuzz(span input) {
    int tp = 1 + (int)(input.length % INFER_MAX_RANKS);
    write_part("config.json", take_part(&input));
    write_unless_empty("generation_config.json", take_part(&input));
    write_unless_empty("hf_quant_config.json", take_part(&input));
    write_unless_empty("quantize_config.json", input);
    infer_model *model;
    infer_error error = {0};
    if (accepted(infer_model_open(scratch_folder(), NULL, &model, &error) == INFER_OK, &error))
        try_plan(model, tp, NULL);
    infer_model_close(model);
}
