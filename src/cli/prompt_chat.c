/* Conversations as prompts. --system and --chat-template-kwargs supply what a request lacks. */
#include <string.h>

#include "cli/console.h"
#include "cli/format.h"
#include "cli/input.h"
#include "cli/prompt.h"

#define VARIABLES "chat_template_kwargs"

json chat_message(json members[MESSAGE_MEMBERS], const char *role, const char *text,
                  size_t length) {
    members[0] = json_text_member("role", role, strlen(role));
    members[1] = json_text_member("content", text, length);
    return (json){.kind = JSON_OBJECT, .items = members, .count = MESSAGE_MEMBERS};
}

static bool is_system_message(const json *message) {
    const char *role = json_text(json_get(message, "role"));
    return role && (strcasecmp(role, "system") == 0 || strcasecmp(role, "developer") == 0);
}

static void put_messages(const char *system, const json *messages, buffer *out) {
    if (!json_is(messages, JSON_ARRAY)) {
        format_json_tree(out, messages); /* for the library to refuse */
        return;
    }
    const char *separator = "";
    buffer_append_text(out, "[");
    if (system && messages->count > 0 && !is_system_message(messages->items)) {
        json members[MESSAGE_MEMBERS];
        json first = chat_message(members, "system", system, strlen(system));
        format_json_member(out, &separator, &first);
    }
    JSON_EACH (message, messages)
        format_json_member(out, &separator, message);
    buffer_append_text(out, "]");
}

static void put_variables(const json *defaults, const json *own, buffer *out) {
    if (json_is_set(own) && !json_is(own, JSON_OBJECT)) {
        format_json_tree(out, own);
        return;
    }
    const char *separator = "";
    buffer_append_text(out, "{");
    JSON_EACH (variable, defaults)
        if (!json_get(own, variable->key))
            format_json_member(out, &separator, variable);
    JSON_EACH (variable, own)
        format_json_member(out, &separator, variable);
    buffer_append_text(out, "}");
}

static bool tokenize(const pipeline *run, const char *name, buffer *request, arena *memory,
                     token_list *prompt, infer_error *error) {
    int32_t *ids;
    size_t count;
    return buffer_check(request, error) &&
           infer_chat_tokenize(run->chat, run->tokenizer, name, request->data, request->length,
                               &ids, &count, error) == INFER_OK &&
           prompt_adopt(ids, count, memory, prompt, error);
}

/* `fields` gives the rest of the request, and may be NULL. */
static bool encode(pipeline *run, const char *name, const json *messages, const json *fields,
                   arena *memory, token_list *prompt, infer_error *error) {
    buffer request = {0};
    buffer_append_text(&request, "{\"messages\": ");
    put_messages(run->asked->system, messages, &request);
    buffer_append_text(&request, ", \"" VARIABLES "\": ");
    put_variables(run->template_variables, json_get(fields, VARIABLES), &request);
    const char *separator = ", ";
    JSON_EACH (field, fields)
        if (strcmp(field->key, "messages") != 0 && strcmp(field->key, VARIABLES) != 0)
            format_json_member(&request, &separator, field);
    buffer_append_text(&request, "}");
    bool ok = tokenize(run, name, &request, memory, prompt, error);
    if (!ok && run->only_tokenizes && error->status == INFER_ERROR_UNSUPPORTED) {
        infer_error refusal = *error;
        buffer_truncate(&request, request.length - 1);
        buffer_append_text(&request, ", \"allow_ignored\": true}");
        ok = tokenize(run, name, &request, memory, prompt, error);
        if (ok)
            note("warning: %s", refusal.message);
    }
    prompt->is_chat = true;
    buffer_free(&request);
    return ok;
}

bool prompt_encode_chat(pipeline *run, const char *name, const json *request, arena *memory,
                        token_list *prompt, infer_error *error) {
    const json *fields = json_is(request, JSON_OBJECT) ? request : NULL;
    const json *messages = fields ? json_get(fields, "messages") : request;
    return pipeline_open_chat(run, true, error) &&
           encode(run, name, messages, fields, memory, prompt, error);
}

bool prompt_encode_turn(pipeline *run, const char *text, size_t length, const json *fields,
                        arena *memory, token_list *prompt, infer_error *error) {
    if (!run->asked->raw && !pipeline_open_chat(run, false, error))
        return false;
    if (run->asked->raw || !run->chat)
        return prompt_encode_plain(run, text, length, memory, prompt, error);
    if (length == 0 || !is_utf8(text, length))
        return FAIL(error, INFER_ERROR_ARGUMENT, "the prompt is %s",
                    length ? "not valid UTF-8" : "empty");
    json members[MESSAGE_MEMBERS];
    json message = chat_message(members, "user", text, length);
    json messages = {.kind = JSON_ARRAY, .items = &message, .count = 1};
    return encode(run, "the prompt", &messages, fields, memory, prompt, error);
}

bool prompt_read_messages(pipeline *run, token_list *prompt, infer_error *error) {
    const char *name = input_name(run->asked->messages_path);
    buffer text = {0};
    const json *request = NULL;
    if (input_read(run->asked->messages_path, MAX_INPUT_BYTES, &text, error))
        request = json_parse(&run->memory, name, text.data, text.length, error);
    bool ok = request && prompt_encode_chat(run, name, request, &run->memory, prompt, error);
    buffer_free(&text);
    return ok;
}
