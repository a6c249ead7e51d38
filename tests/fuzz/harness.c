#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bool prepared;
    if (!prepared)
        prepare();
    prepared = true;
    fuzz((span){(const char *)data, size});
    return 0;
}

span take_part(span *input) {
    size_t length = strnlen(input->data, input->length);
    span part = span_part(*input, 0, length);
    *input = span_part(*input, length + (length < input->length), input->length);
    return part;
}

const char *write_part(const char *name, span bytes) {
    /* Some file systems flush a file that is written over, which is slow. */
    char path[FILENAME_MAX];
    snprintf(path, sizeof path, "%s/%s", scratch_folder(), name);
    remove(path);
    return scratch_write(name, bytes.data, bytes.length);
}

void require(bool holds, const char *promise) {
    if (holds)
        return;
    fprintf(stderr, "SUMMARY: broken promise: %s\n", promise);
    abort();
}

void require_utf8(const char *text, size_t length) {
    require(span_valid_length((span){text, length}) == length, "text is valid UTF-8");
}

bool accepted(bool ok, const infer_error *error) {
    if (ok)
        return true;
    require(*error->message && !strchr(error->message, '\n'), "an error is one line");
    require(error->status == INFER_ERROR_ARGUMENT || error->status == INFER_ERROR_FILE ||
                error->status == INFER_ERROR_UNSUPPORTED,
            error->message);
    return false;
}

static void check_part(const infer_part_info *part, int tp) {
    for (int rank = 0; part->ranges && rank < tp; rank++) {
        infer_range range = part->ranges[rank];
        require(0 <= range.first && range.first <= range.end && range.end <= part->units,
                "a rank's share lies within its axis");
    }
}

void try_plan(const infer_model *model, int tp, const char *path) {
    infer_plan_options options;
    infer_plan_options_init(&options, sizeof options);
    options.tp = tp;
    options.pp = 1 + tp % 2;
    options.path = path;
    infer_plan *plan;
    infer_error error = {0};
    if (!accepted(infer_plan_create(model, &options, &plan, &error) == INFER_OK, &error))
        return;
    const infer_plan_info *info = infer_plan_describe(plan);
    for (size_t i = 0; i < info->module_count; i++)
        for (size_t part = 0; part < info->modules[i].part_count; part++)
            check_part(&info->modules[i].parts[part], tp * options.pp);
    infer_plan_close(plan);
}

infer_tokenizer *open_byte_tokenizer(void) {
    infer_tokenizer *tokenizer;
    infer_error error;
    require(infer_tokenizer_open(FIXTURES "byte-tokenizer", &tokenizer, &error) == INFER_OK,
            error.message);
    return tokenizer;
}
