/* Each turn sends the whole conversation, and the engine reuses its start. */
#include "cli/generate/chat.h"

#include <unistd.h>

#include "cli/console.h"
#include "cli/generate/line_editor.h"
#include "cli/generate/line_pipe.h"
#include "cli/generate/result.h"
#include "cli/sampling.h"
#include "cli/values.h"
#include "frontend/format.h"

static bool add_message(conversation *chat, const char *role, const char *text, size_t length,
                        infer_error *error) {
    const char *kept = arena_copy(&chat->memory, text, length, error);
    json *members = ARENA_NEW(&chat->memory, json, MESSAGE_MEMBERS + 1, error); /* for reasoning */
    json *messages =
        arena_extend(&chat->memory, chat->messages, chat->count, sizeof *messages, error);
    if (!kept || !members || !messages)
        return false;
    chat->messages = messages;
    messages[chat->count++] = chat_message(members, role, kept, length);
    return true;
}

/* Templates take the reasoning apart from the content, and decide whether to show it again. */
static bool add_reply(conversation *chat, const infer_reply_info *reply, infer_error *error) {
    if (!add_message(chat, "assistant", reply->content, reply->content_length, error))
        return false;
    if (reply->reasoning_length == 0)
        return true;
    const char *kept = arena_copy(&chat->memory, reply->reasoning, reply->reasoning_length, error);
    json *message = &chat->messages[chat->count - 1];
    ((json *)message->items)[message->count++] =
        json_text_member("reasoning_content", kept, reply->reasoning_length);
    return kept;
}

static bool encode(conversation *chat, const buffer *line, arena *memory, token_list *prompt,
                   infer_error *error) {
    if (!is_utf8(line->data, line->length))
        return FAIL(error, INFER_ERROR_ARGUMENT, "that message is not valid UTF-8");
    if (!chat->llm->chat)
        return encode_text(&chat->llm->encoder, line->data, line->length, memory, prompt, error);
    if (!add_message(chat, "user", line->data, line->length, error))
        return false;
    json list = {.kind = JSON_ARRAY, .items = chat->messages, .count = chat->count};
    return encode_chat(&chat->llm->encoder, "the chat", &list, NULL, memory, prompt, error);
}

static bool check_context(const conversation *chat, token_list prompt, bool is_first,
                          infer_error *error) {
    int context = infer_engine_describe(chat->llm->engine)->max_context;
    return prompt.count < (size_t)context ||
           FAIL(error, INFER_ERROR_ARGUMENT, "that needs %zu tokens and the context holds %d; %s",
                prompt.count + 1, context,
                is_first ? "shorten the message" : "type /reset to start a new conversation");
}

/* A turn that gets no reply is left out of the conversation. Only a failed reply ends the chat. */
static bool take_turn(conversation *chat, const buffer *line, infer_error *error) {
    uint32_t earlier = chat->count;
    arena memory = {0};
    request_result reply = {0};
    token_list prompt;
    bool ok = true;
    if (encode(chat, line, &memory, &prompt, error) &&
        check_context(chat, prompt, earlier == 0, error)) {
        infer_request_options request = request_for_prompt(&chat->defaults, prompt);
        if (prompt.is_chat) /* a person can stop a reply that loops */
            request.max_tokens = chat->defaults.max_tokens;
        ok = result_prepare(&reply, chat->llm, prompt, &request, error) &&
             result_show(&reply, chat->llm, &request, error);
    } else {
        note("%s", error->message);
        chat->refusals++;
    }
    if (chat->llm->chat && reply.count > 0)
        ok = ok && add_reply(chat, infer_reply_describe(reply.parsed), error);
    else
        chat->count = earlier;
    if (chat->llm->chat && reply.finish == INFER_FINISH_CONTEXT)
        note("type /reset to start a new conversation");
    result_free(&reply);
    arena_free(&memory);
    return ok;
}

static bool take_line(conversation *chat, const buffer *line, infer_error *error) {
    if (!chat_is_command(line->data))
        return take_turn(chat, line, error);
    chat->refusals += !chat_run_command(chat, line->data);
    return true;
}

static bool chat_on_terminal(conversation *chat, infer_error *error) {
    line_editor editor;
    buffer line = {0};
    bool ok = line_editor_open(&editor, error);
    while (ok && !chat->ended && line_editor_read(&editor, &line))
        ok = buffer_check(&line, error) && take_line(chat, &line, error);
    buffer_free(&line);
    line_editor_close(&editor);
    return ok;
}

/* A script reads no notes, so the exit status tells it of a refusal. */
static bool chat_on_pipe(conversation *chat, infer_error *error) {
    line_pipe lines;
    buffer line = {0};
    bool ok = line_pipe_open(&lines, error);
    while (ok && !chat->ended && (ok = line_pipe_read(&lines, &line, error)) && line.length > 0)
        ok = take_line(chat, &line, error);
    buffer_free(&line);
    line_pipe_close(&lines);
    return ok &&
           (chat->refusals == 0 || FAIL(error, INFER_ERROR_FILE, "the chat refused %zu line%s",
                                        chat->refusals, plural(chat->refusals)));
}

bool chat_run(loader *llm, infer_error *error) {
    if (!loader_open_tokenizer(llm, true, error) || !loader_open_for_turns(llm, error))
        return false;
    conversation chat = {llm, llm->args, *llm->args, .defaults = sampling_options(llm)};
    llm->reuses_prompts = true;
    infer_engine_options options = loader_engine_options(llm);
    if (!loader_open_engine(llm, &options, ANY_CONTEXT, error))
        return false;
    loader_note_load(llm);
    if (!llm->chat)
        note("with no chat template, each message is a text to continue");
    bool on_terminal = isatty(STDIN_FILENO);
    note("%s", on_terminal ? "type a message, or /help; Ctrl-C stops a reply, and Ctrl-D leaves"
                           : "reading a message from each line");
    chat.args.memory = (arena){0};
    llm->args = &chat.args;
    bool ok = on_terminal ? chat_on_terminal(&chat, error) : chat_on_pipe(&chat, error);
    llm->args = chat.given;
    arena_free(&chat.args.memory);
    arena_free(&chat.memory);
    return ok;
}
