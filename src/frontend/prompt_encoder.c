#include "frontend/prompt_encoder.h"

#include <string.h>

#include "base/numbers.h"
#include "frontend/format.h"

#define VARIABLES "chat_template_kwargs"
#define EFFORT "reasoning_effort"

/* Moves ids that the library allocated into `memory`. */
static bool adopt_ids(int32_t *ids, size_t count, arena *memory, token_list *prompt,
                      infer_error *error) {
    int32_t *kept = ARENA_NEW(memory, int32_t, count, error);
    if (kept && count > 0)
        memcpy(kept, ids, count * sizeof *ids);
    infer_free(ids);
    *prompt = (token_list){.ids = kept, .count = count};
    return kept != NULL;
}

bool prompt_starts_with_bos(const infer_tokenizer *tokenizer, token_list prompt) {
    int32_t *added = NULL;
    size_t count;
    infer_error ignored;
    bool found = prompt.count > 0 &&
                 infer_tokenize(tokenizer, "", 0, &added, &count, &ignored) == INFER_OK &&
                 count > 0 && added[0] == prompt.ids[0];
    infer_free(added);
    return found;
}

bool encode_bare_text(const prompt_encoder *self, const char *text, size_t length, arena *memory,
                      token_list *prompt, infer_error *error) {
    int32_t *ids;
    size_t count;
    return infer_tokenize_bare(self->tokenizer, text, length, &ids, &count, error) == INFER_OK &&
           adopt_ids(ids, count, memory, prompt, error);
}

bool encode_text(const prompt_encoder *self, const char *text, size_t length, arena *memory,
                 token_list *prompt, infer_error *error) {
    int32_t *ids;
    size_t count;
    if (infer_tokenize(self->tokenizer, text, length, &ids, &count, error) != INFER_OK ||
        !adopt_ids(ids, count, memory, prompt, error))
        return false;
    if (count > 1 && prompt->ids[0] == prompt->ids[1] &&
        prompt_starts_with_bos(self->tokenizer, *prompt))
        log_line(&self->callbacks, INFER_LOG_WARNING,
                 "the text starts with two BOS tokens; the tokenizer adds one itself");
    return true;
}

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

/* Each family's template has its own name for the switch. */
static void put_effort(const json *effort, const char **separator, buffer *out) {
    const char *thinks = json_text_is(effort, "none") ? "false" : "true";
    format_json_member(out, separator, effort);
    buffer_format(out, ", \"enable_thinking\": %s, \"thinking\": %s", thinks, thinks);
}

static bool check_effort(const json *effort, infer_error *error) {
    static const char *const levels[] = {"none", "minimal", "low", "medium",
                                         "high", "xhigh",   "max"};
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        if (json_text_is(effort, levels[i]))
            return true;
    return !json_is_set(effort) ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "\"" EFFORT "\" must be none, minimal, low, medium, high, xhigh or max");
}

/* Of two with one name, the later wins. */
static void put_variables(const json *defaults, const json *fields, buffer *out) {
    const json *own = json_get(fields, VARIABLES), *effort = json_get(fields, EFFORT);
    if (json_is_set(own) && !json_is(own, JSON_OBJECT)) {
        format_json_tree(out, own);
        return;
    }
    const char *separator = "";
    buffer_append_text(out, "{");
    JSON_EACH (variable, defaults)
        format_json_member(out, &separator, variable);
    if (json_is_set(effort))
        put_effort(effort, &separator, out);
    JSON_EACH (variable, own)
        format_json_member(out, &separator, variable);
    buffer_append_text(out, "}");
}

static bool tokenize(const prompt_encoder *self, const char *name, buffer *request, arena *memory,
                     token_list *prompt, infer_error *error) {
    int32_t *ids;
    size_t count;
    return buffer_check(request, error) &&
           infer_chat_tokenize(self->chat, self->tokenizer, name, request->data, request->length,
                               &ids, &count, error) == INFER_OK &&
           adopt_ids(ids, count, memory, prompt, error);
}

bool encode_chat(const prompt_encoder *self, const char *name, const json *messages,
                 const json *fields, arena *memory, token_list *prompt, infer_error *error) {
    if (!check_effort(json_get(fields, EFFORT), error))
        return false;
    buffer request = {0};
    buffer_append_text(&request, "{\"messages\": ");
    put_messages(self->system, messages, &request);
    buffer_append_text(&request, ", \"" VARIABLES "\": ");
    put_variables(self->template_variables, fields, &request);
    const char *separator = ", ";
    JSON_EACH (field, fields)
        if (strcmp(field->key, "messages") != 0 && strcmp(field->key, VARIABLES) != 0)
            format_json_member(&request, &separator, field);
    buffer_append_text(&request, self->allow_ignored ? ", \"list_tools\": false}" : "}");
    bool ok = tokenize(self, name, &request, memory, prompt, error);
    if (!ok && self->allow_ignored && error->status == INFER_ERROR_UNSUPPORTED) {
        infer_error refusal = *error;
        buffer_truncate(&request, request.length - 1);
        buffer_append_text(&request, ", \"allow_ignored\": true}");
        ok = tokenize(self, name, &request, memory, prompt, error);
        if (ok)
            log_line(&self->callbacks, INFER_LOG_WARNING, "%s", refusal.message);
    }
    prompt->is_chat = true;
    prompt->fields = fields;
    prompt->continues = json_is_true(json_get(fields, "continue_final_message"));
    buffer_free(&request);
    return ok;
}

bool markup_for_chat(const prompt_encoder *self, token_list prompt, infer_request_options *options,
                     infer_markup **markup, infer_error *error) {
    static const char *const keys[] = {"tools", "tool_choice", "parallel_tool_calls",
                                       "continue_final_message"};
    buffer request = {0};
    const char *separator = "";
    buffer_append_text(&request, "{");
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (json_get(prompt.fields, keys[i]))
            format_json_member(&request, &separator, json_get(prompt.fields, keys[i]));
    buffer_append_text(&request, "}");
    infer_markup_options wanted;
    infer_markup_options_init(&wanted, sizeof wanted);
    wanted.request = request.data;
    wanted.request_length = request.length;
    wanted.tokens = prompt.ids;
    wanted.token_count = prompt.count;
    wanted.format = options->constraint;
    bool ok = buffer_check(&request, error) &&
              infer_markup_create(self->chat, self->tokenizer, &wanted, markup, error) == INFER_OK;
    buffer_free(&request);
    options->markup = ok ? *markup : NULL;
    options->constraint = NULL;
    return ok;
}
