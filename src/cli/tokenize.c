/* `infer tokenize`: the ids of exactly the bytes given, or of a conversation. */
#include "base/file.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/format.h"
#include "cli/input.h"
#include "cli/prompt.h"

static bool encode_text(pipeline *run, token_list *tokens, infer_error *error) {
    buffer text = {0};
    if (run->asked->prompt)
        buffer_append_text(&text, run->asked->prompt);
    bool ok = pipeline_open_tokenizer(run, true, error) &&
              (run->asked->prompt || file_read(NULL, MAX_INPUT_BYTES, &text, error)) &&
              buffer_check(&text, error) &&
              prompt_encode_plain(run, text.data, text.length, &run->memory, tokens, error);
    buffer_free(&text);
    return ok;
}

static bool print_ids(token_list tokens, infer_error *error) {
    buffer out = {0};
    format_ids(&out, tokens.ids, tokens.count);
    buffer_append_text(&out, "\n");
    return console_print(&out, error);
}

bool run_tokenize(const settings *asked, infer_error *error) {
    pipeline run = {.asked = asked, .only_tokenizes = true};
    if (asked->messages_path && !prompt_check_source(asked, error))
        return false;
    if (!asked->messages_path && pipeline_has_chat_flags(&run))
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "`infer tokenize` uses a chat template only with --messages FILE");
    token_list tokens;
    bool ok = (asked->messages_path ? prompt_read_messages : encode_text)(&run, &tokens, error) &&
              print_ids(tokens, error);
    pipeline_close(&run);
    return ok;
}
