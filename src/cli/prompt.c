#include "cli/prompt.h"

#include <string.h>
#include <unistd.h>

#include "cli/input.h"
#include "frontend/format.h"

int prompt_count_sources(const settings *args) {
    return !!args->prompt + !!args->tokens.items + !!args->messages_path + !!args->prompts_path;
}

bool prompt_check_source(const settings *args, infer_error *error) {
    int sources = prompt_count_sources(args);
    if (sources > 1)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "give only one of --prompt, --tokens, --messages and --prompts");
    if (sources == 0 && isatty(STDIN_FILENO))
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "give --prompt TEXT or --tokens 1,2,3, or pipe text in; see `infer --help`");
    return true;
}

static bool encode_plain(loader *llm, const char *text, size_t length, arena *memory,
                         token_list *prompt, infer_error *error) {
    return loader_open_tokenizer(llm, true, error) &&
           encode_text(&llm->encoder, text, length, memory, prompt, error);
}

bool prompt_encode_chat(loader *llm, const char *name, const json *request, arena *memory,
                        token_list *prompt, infer_error *error) {
    const json *fields = json_is(request, JSON_OBJECT) ? request : NULL;
    const json *messages = fields ? json_get(fields, "messages") : request;
    return loader_open_chat(llm, true, error) &&
           encode_chat(&llm->encoder, name, messages, fields, memory, prompt, error);
}

bool prompt_encode_turn(loader *llm, const char *text, size_t length, const json *fields,
                        arena *memory, token_list *prompt, infer_error *error) {
    if (!loader_open_for_turns(llm, error))
        return false;
    if (llm->args->raw || !llm->chat)
        return encode_plain(llm, text, length, memory, prompt, error);
    if (length == 0 || !is_utf8(text, length))
        return FAIL(error, INFER_ERROR_ARGUMENT, "the prompt is %s",
                    length ? "not valid UTF-8" : "empty");
    json members[MESSAGE_MEMBERS];
    json message = chat_message(members, "user", text, length);
    json messages = {.kind = JSON_ARRAY, .items = &message, .count = 1};
    return encode_chat(&llm->encoder, "the prompt", &messages, fields, memory, prompt, error);
}

bool prompt_read_messages(loader *llm, token_list *prompt, infer_error *error) {
    const char *name = input_name(llm->args->messages_path);
    buffer text = {0};
    const json *request = NULL;
    if (input_read(llm->args->messages_path, MAX_INPUT_BYTES, &text, error))
        request = json_parse(&llm->memory, name, text.data, text.length, error);
    bool ok = request && prompt_encode_chat(llm, name, request, &llm->memory, prompt, error);
    buffer_free(&text);
    return ok;
}

bool prompt_check_ids(const loader *llm, token_list prompt, infer_error *error) {
    int vocab_size = infer_model_describe(llm->model)->vocab_size;
    for (size_t i = 0; i < prompt.count; i++)
        if (prompt.ids[i] >= vocab_size)
            return FAIL(error, INFER_ERROR_ARGUMENT,
                        "the prompt has token %d, but the model's ids run from 0 to %d",
                        prompt.ids[i], vocab_size - 1);
    return true;
}

static bool check_against_model(const loader *llm, token_list prompt, infer_error *error) {
    if (prompt.count == 0)
        return FAIL(error, INFER_ERROR_ARGUMENT, "the prompt is empty");
    int limit = loader_context_limit(llm);
    if (prompt.count > (size_t)limit)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "the prompt has %zu tokens, and the context holds %d; shorten it%s",
                    prompt.count, limit,
                    llm->args->max_context == UNSET ? "" : ", or raise --max-context");
    return prompt_check_ids(llm, prompt, error);
}

/* Piped text also loses the line ending that editors and `echo` put last. */
static bool read_text(const settings *args, buffer *text, infer_error *error) {
    if (args->prompt) {
        buffer_append_text(text, args->prompt);
        return buffer_check(text, error);
    }
    if (!input_read("-", MAX_INPUT_BYTES, text, error))
        return false;
    if (text->length > 0 && text->data[text->length - 1] == '\n')
        buffer_truncate(text, text->length - 1);
    return text->length > 0 ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "standard input is empty; give --prompt TEXT or --tokens 1,2,3, or pipe text in");
}

bool prompt_read(loader *llm, token_list *prompt, infer_error *error) {
    *prompt = (token_list){.ids = llm->args->tokens.items, .count = llm->args->tokens.count};
    buffer text = {0};
    bool ok =
        prompt->ids || (read_text(llm->args, &text, error) &&
                        encode_plain(llm, text.data, text.length, &llm->memory, prompt, error));
    buffer_free(&text);
    return ok && check_against_model(llm, *prompt, error);
}

bool prompt_read_turn(loader *llm, token_list *prompt, infer_error *error) {
    if (llm->args->messages_path)
        return prompt_read_messages(llm, prompt, error) && check_against_model(llm, *prompt, error);
    buffer text = {0};
    bool ok = read_text(llm->args, &text, error) &&
              prompt_encode_turn(llm, text.data, text.length, NULL, &llm->memory, prompt, error);
    buffer_free(&text);
    return ok && check_against_model(llm, *prompt, error);
}

void make_up_tokens(int32_t *ids, size_t count, int vocab_size, uint64_t *state) {
    /* Knuth's 64-bit linear congruential generator, whose high bits are the good ones. */
    static const uint64_t multiplier = 6364136223846793005U, increment = 1442695040888963407U;
    for (size_t i = 0; i < count; i++) {
        *state = *state * multiplier + increment;
        ids[i] = (int32_t)((*state >> 32) % (uint64_t)vocab_size);
    }
}

bool prompt_score(const loader *llm, token_list prompt, infer_logits_reader *read, void *user,
                  infer_error *error) {
    infer_request_options request;
    infer_request_options_init(&request, sizeof request, llm->model);
    request.tokens = prompt.ids;
    request.token_count = prompt.count;
    request.max_tokens = 0;
    request.read_logits = read;
    request.read_logits_user = user;
    return infer_generate(llm->engine, &request, NULL, NULL, error) == INFER_OK;
}
