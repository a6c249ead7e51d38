/* `infer`: answers one prompt, a file of them, or a person at a terminal. */
#include <unistd.h>

#include "cli/batch/batch.h"
#include "cli/commands.h"
#include "cli/generate/chat.h"
#include "cli/generate/result.h"
#include "cli/sampling.h"

static bool read_prompt(loader *llm, token_list *prompt, infer_error *error) {
    const settings *args = llm->args;
    if (args->tokens.items)
        return prompt_read(llm, prompt, error) &&
               loader_open_tokenizer(llm, args->stop.count > 0 || llm->constraint, error);
    return prompt_read_turn(llm, prompt, error);
}

static bool generate_once(loader *llm, infer_error *error) {
    token_list prompt;
    if (!read_prompt(llm, &prompt, error))
        return false;
    infer_request_options defaults = sampling_options(llm);
    infer_request_options request = request_for_prompt(&defaults, prompt);
    /* Most chat replies are far below their default limit, so the KV cache need not hold it. */
    bool open_ended = prompt.is_chat && defaults.max_tokens == UNSET;
    size_t context = open_ended ? ANY_CONTEXT : prompt.count + (size_t)request.max_tokens;
    infer_engine_options options = loader_engine_options(llm);
    request_result reply = {0};
    bool ok = result_prepare(&reply, llm, prompt, &request, error) &&
              loader_open_engine(llm, &options, context, error);
    if (ok)
        loader_note_load(llm);
    ok = ok && result_show(&reply, llm, &request, error);
    result_free(&reply);
    return ok;
}

/* With no prompt it chats, if `may_chat` is set, and else reads one from standard input. */
static bool generate(loader *llm, bool may_chat, infer_error *error) {
    const settings *args = llm->args;
    llm->samples = llm->speculates = true;
    if ((args->raw || args->tokens.items) && (args->messages_path || loader_has_chat_flags(llm)))
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "%s uses no chat template, so it cannot go with --messages, --system or the "
                    "--chat-template flags",
                    args->raw ? "--raw" : "--tokens");
    if ((args->output || args->resume) && !args->prompts_path)
        return FAIL(error, INFER_ERROR_ARGUMENT, "%s goes with --prompts, a file of requests",
                    args->output ? "--output" : "--resume");
    bool chats = may_chat && prompt_count_sources(args) == 0;
    if ((!chats && !prompt_check_source(args, error)) || !sampling_read_constraint(llm, error) ||
        !loader_open_plan(llm, error))
        return false;
    if (chats)
        return chat_run(llm, error);
    return args->prompts_path ? batch_run_file(llm, error) : generate_once(llm, error);
}

bool run_generate(loader *llm, infer_error *error) {
    return generate(llm, isatty(STDIN_FILENO), error);
}

bool run_chat(loader *llm, infer_error *error) {
    return generate(llm, true, error);
}

bool run_batch(loader *llm, infer_error *error) {
    return llm->args->prompts_path
               ? generate(llm, false, error)
               : FAIL(error, INFER_ERROR_ARGUMENT, "name the file of requests with -i FILE");
}
