/* `infer detokenize`: the text of token ids, with nothing added. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/values.h"

static bool read_piped_ids(arena *memory, value_list *ids, infer_error *error) {
    if (isatty(STDIN_FILENO))
        return FAIL(error, INFER_ERROR_ARGUMENT, "give --tokens 1,2,3, or pipe ids in");
    buffer text = {0};
    bool ok = input_read("-", MAX_INPUT_BYTES, &text, error);
    if (ok && strlen(text.data) != text.length)
        ok = FAIL(error, INFER_ERROR_ARGUMENT, "standard input is not text");
    ok = ok && parse_ids(memory, "standard input", text.data, ids, error);
    buffer_free(&text);
    return ok;
}

static bool print_text(const infer_tokenizer *tokenizer, value_list ids, infer_error *error) {
    char *text;
    size_t length;
    if (infer_detokenize(tokenizer, ids.items, ids.count, &text, &length, error) != INFER_OK)
        return false;
    fwrite(text, 1, length, stdout);
    bool ok = console_flush(error);
    infer_free(text);
    return ok;
}

bool run_detokenize(loader *llm, infer_error *error) {
    value_list ids = llm->args->tokens;
    return (ids.items || read_piped_ids(&llm->memory, &ids, error)) &&
           loader_open_tokenizer(llm, true, error) && print_text(llm->tokenizer, ids, error);
}
