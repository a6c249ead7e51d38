/* `infer tokenize`: the ids of exactly the bytes given, or of a conversation. */
#include "base/file.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/prompt.h"
#include "frontend/format.h"

static bool read_tokens(loader *llm, token_list *tokens, infer_error *error) {
    buffer text = {0};
    if (llm->args->prompt)
        buffer_append_text(&text, llm->args->prompt);
    bool ok = loader_open_tokenizer(llm, true, error) &&
              (llm->args->prompt || file_read(NULL, MAX_INPUT_BYTES, &text, error)) &&
              buffer_check(&text, error) &&
              encode_text(&llm->encoder, text.data, text.length, &llm->memory, tokens, error);
    buffer_free(&text);
    return ok;
}

static bool print_ids(token_list tokens, infer_error *error) {
    buffer out = {0};
    format_ids(&out, tokens.ids, tokens.count);
    buffer_append_text(&out, "\n");
    return console_print(&out, error);
}

bool run_tokenize(loader *llm, infer_error *error) {
    const settings *args = llm->args;
    llm->encoder.allow_ignored = true;
    if (args->messages_path && !prompt_check_source(args, error))
        return false;
    if (!args->messages_path && loader_has_chat_flags(llm))
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "`infer tokenize` uses a chat template only with --messages FILE");
    token_list tokens;
    return (args->messages_path ? prompt_read_messages : read_tokens)(llm, &tokens, error) &&
           print_ids(tokens, error);
}
