/* Input: config.json, generation_config.json, hf_quant_config.json, quantize_config.json, then
 * overrides. The model is built and planned. */
#include <stdio.h>

#include "base/arena.h"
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
    write_unless_empty("quantize_config.json", take_part(&input));
    arena memory = {0};
    infer_model_options options;
    infer_model_options_init(&options, sizeof options);
    infer_model *model;
    infer_error error = {0};
    options.overrides = input.length ? arena_copy(&memory, input.data, input.length, &error) : NULL;
    if (accepted(infer_model_open_with(scratch_folder(), &options, &model, &error) == INFER_OK,
                 &error))
        try_plan(model, tp, NULL);
    infer_model_close(model);
    arena_free(&memory);
}
