/* `infer logits`: the logits after each prompt token, as a NumPy file. */
#include <string.h>

#include "cli/commands.h"
#include "cli/output_file.h"
#include "cli/prompt.h"

/* Format version 1.0: a magic string, the length of a padded Python literal, and the literal. */
enum { NPY_PREFIX_BYTES = 10, NPY_HEADER_BYTES = 128 };

typedef struct {
    output_file file;
    size_t width;
} npy_writer;

static void write_header(npy_writer *writer, size_t rows) {
    char header[NPY_HEADER_BYTES] = "\x93NUMPY\x01";
    char *literal = header + NPY_PREFIX_BYTES;
    size_t room = NPY_HEADER_BYTES - NPY_PREFIX_BYTES;
    literal[-2] = (char)room;
    size_t length = (size_t)snprintf(
        literal, room, "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu), }", rows,
        writer->width);
    memset(literal + length, ' ', room - length);
    literal[room - 1] = '\n';
    output_write(&writer->file, header, sizeof header);
}

static void write_row(void *user, size_t position, const float *logits) {
    (void)position;
    npy_writer *writer = user;
    output_write(&writer->file, logits, writer->width * sizeof *logits);
}

static bool write_logits(loader *llm, npy_writer *writer, infer_error *error) {
    token_list prompt;
    if (!loader_open_plan(llm, error) || !prompt_read(llm, &prompt, error))
        return false;
    infer_engine_options options = loader_engine_options(llm);
    if (!loader_open_engine(llm, &options, prompt.count, error))
        return false;
    writer->width = (size_t)infer_model_describe(llm->model)->vocab_size;
    write_header(writer, prompt.count);
    return prompt_score(llm, prompt, write_row, writer, error);
}

bool run_logits(loader *llm, infer_error *error) {
    if (!llm->args->output)
        return FAIL(error, INFER_ERROR_ARGUMENT, "`infer logits` needs --output FILE.npy");
    npy_writer writer;
    if (!prompt_check_source(llm->args, error) ||
        !output_open(&writer.file, llm->args->output, error))
        return false;
    return output_finish(&writer.file, write_logits(llm, &writer, error), error);
}
