#include "cli/serve/order.h"

#include <string.h>

#include "base/markup.h"
#include "base/numbers.h"
#include "cli/request_json.h"
#include "cli/serve/conversation.h"
#include "cli/serve/fields.h"

enum { DEFAULT_COMPLETION_TOKENS = 16 }; /* OpenAI's; a chat has no limit */

typedef struct {
    order *wanted;
    const server *service;
    const json *request;
    arena *memory, *scratch; /* for the order, and for while it is read */
    fault *why;
} reading;

static bool read_switch(const json *object, const char *name, bool *on, fault *why) {
    const json *field = json_get(object, name);
    *on = json_is(field, JSON_BOOL) && field->boolean;
    return !json_is_set(field) || json_is(field, JSON_BOOL) ||
           REFUSE(why, "\"%s\" must be true or false", name);
}

static bool read_model(const reading *in) {
    const json *model = json_get(in->request, "model");
    const char *served = in->service->model_name;
    return !json_is_set(model) || json_text_is(model, served) ||
           REFUSE_AS(in->why, HTTP_NOT_FOUND, "model_not_found",
                     "\"model\" names a model that is not here; this server has %s", served);
}

static bool read_shape(const reading *in) {
    order *self = in->wanted;
    const json *n = json_get(in->request, "n"),
               *streaming = json_get(in->request, "stream_options");
    int64_t count = 1;
    if (json_is_set(n) && !json_integer(n, 1, MAX_CHOICES, &count))
        return REFUSE(in->why, "\"n\" must be a whole number from 1 to %d", MAX_CHOICES);
    self->n = (int)count;
    if (json_is_set(streaming) && !json_is(streaming, JSON_OBJECT))
        return REFUSE(in->why, "\"stream_options\" must be an object");
    return read_switch(in->request, "stream", &self->streamed, in->why) &&
           read_switch(in->request, "echo", &self->echoes, in->why) &&
           read_switch(streaming, "include_usage", &self->streams_usage, in->why);
}

static bool read_sampling(const reading *in) {
    infer_request_options *options = &in->wanted->options;
    infer_error *error = &in->why->error;
    *options = in->service->defaults;
    if (!in->wanted->is_chat)
        options->max_tokens = given_or(options->max_tokens, DEFAULT_COMPLETION_TOKENS);
    options->new_text = in->wanted->is_chat;
    if (!request_read_options(in->request, in->memory, options, error))
        return false;
    const char **stops = ARENA_NEW(in->memory, const char *, options->stop_count, error);
    for (size_t i = 0; stops && i < options->stop_count; i++) {
        stops[i] = arena_copy(in->memory, options->stop[i], strlen(options->stop[i]), error);
        if (!stops[i])
            return false;
    }
    options->stop = stops;
    return stops;
}

/* ---- Prompts ---- */

static bool make_prompts(const reading *in, size_t count) {
    order *self = in->wanted;
    int most = MIN(MAX_CHOICES, in->service->capacity);
    if (count * (size_t)self->n > (size_t)most)
        return REFUSE(in->why, "\"%s\" asks for %zu choices in all, past the limit of %d",
                      count > 1 ? "prompt" : "n", count * (size_t)self->n, most);
    self->prompt_count = (int)count;
    self->prompts = ARENA_NEW(in->memory, order_prompt, count, &in->why->error);
    return self->prompts;
}

static bool keep_tokens(const reading *in, order_prompt *prompt, const int32_t *tokens,
                        size_t count) {
    const char *field = in->wanted->is_chat ? "messages" : "prompt";
    int context = infer_engine_describe(in->service->run->engine)->max_context;
    if (count == 0)
        return REFUSE(in->why, "\"%s\" has no tokens", field);
    if (count + (in->wanted->options.max_tokens != 0) > (size_t)context)
        return REFUSE_AS(in->why, HTTP_BAD_REQUEST, "context_length_exceeded",
                         "\"%s\" has %zu tokens, and the maximum context length is %d tokens, "
                         "the reply included",
                         field, count, context);
    prompt->count = count;
    prompt->tokens =
        (void *)arena_copy(in->memory, tokens, count * sizeof *tokens, &in->why->error);
    return prompt->tokens;
}

static bool keep_text(const reading *in, order_prompt *prompt, const char *text, size_t length) {
    prompt->text_length = length;
    prompt->text = arena_copy(in->memory, text, length, &in->why->error);
    return prompt->text;
}

static bool read_text_prompt(const reading *in, const json *text, order_prompt *prompt) {
    token_list tokens;
    return prompt_encode_plain(in->service->run, text->text, text->count, in->scratch, &tokens,
                               &in->why->error) &&
           keep_tokens(in, prompt, tokens.ids, tokens.count) &&
           (!in->wanted->echoes || keep_text(in, prompt, text->text, text->count));
}

static bool read_token_prompt(const reading *in, json list, order_prompt *prompt) {
    infer_request_options ids;
    list.key = "prompt";
    if (!request_read_tokens(&list, in->scratch, &ids, &in->why->error) ||
        !keep_tokens(in, prompt, ids.tokens, ids.token_count))
        return false;
    if (!in->wanted->echoes)
        return true;
    char *text = NULL;
    size_t length;
    bool ok = infer_detokenize(in->service->run->tokenizer, prompt->tokens, prompt->count, &text,
                               &length, &in->why->error) == INFER_OK &&
              keep_text(in, prompt, text, length);
    infer_free(text);
    return ok;
}

static bool read_prompts(const reading *in) {
    const json *field = json_get(in->request, "prompt");
    if (!json_is(field, JSON_STRING) && !json_is(field, JSON_ARRAY))
        return REFUSE(in->why,
                      "\"prompt\" must be a text, a list of token ids, or a list of those");
    bool several = field->kind == JSON_ARRAY && field->count && field->items->kind != JSON_NUMBER;
    if (!make_prompts(in, several ? field->count : 1))
        return false;
    for (int i = 0; i < in->wanted->prompt_count; i++) {
        const json *item = several ? &field->items[i] : field;
        order_prompt *prompt = &in->wanted->prompts[i];
        if (!(item->kind == JSON_STRING ? read_text_prompt(in, item, prompt)
                                        : read_token_prompt(in, *item, prompt)))
            return false;
    }
    return true;
}

static bool find_open_reasoning(const reading *in, const order_prompt *prompt) {
    size_t count = MIN(prompt->count, PROMPT_END_TOKENS), length;
    char *end;
    if (infer_detokenize(in->service->run->tokenizer, prompt->tokens + prompt->count - count, count,
                         &end, &length, &in->why->error) != INFER_OK)
        return false;
    in->wanted->starts_in_reasoning = markup_opens_reasoning(end, length);
    infer_free(end);
    return true;
}

static bool read_conversation(const reading *in) {
    order *self = in->wanted;
    const server *service = in->service;
    const json *tools = json_get(in->request, "tools");
    self->finds_calls = json_begin(tools) != json_end(tools) &&
                        !json_text_is(json_get(in->request, "tool_choice"), "none");
    if (!json_is(json_get(in->request, "messages"), JSON_ARRAY))
        return REFUSE(in->why, "\"messages\" must be a list of messages");
    if (!service->run->chat)
        return REFUSE(in->why, "this model has no chat template; use /v1/completions, or start the "
                               "server with --chat-template");
    token_list prompt;
    return make_prompts(in, 1) &&
           conversation_encode(service->run, in->request, in->scratch, &prompt, &in->why->error) &&
           keep_tokens(in, self->prompts, prompt.ids, prompt.count) &&
           find_open_reasoning(in, self->prompts);
}

bool order_read(order *self, const server *service, const buffer *body, arena *memory, fault *why) {
    arena scratch = {0};
    reading in = {self, service, .memory = memory, .scratch = &scratch, .why = why};
    in.request = json_parse(&scratch, REQUEST_NAME, body->data, body->length, &why->error);
    if (!in.request && why->error.status != INFER_ERROR_MEMORY)
        why->status = HTTP_BAD_REQUEST;
    bool ok = in.request &&
              (in.request->kind == JSON_OBJECT || REFUSE(why, "the body must be a JSON object")) &&
              read_model(&in) && fields_check(in.request, self->is_chat, why) && read_shape(&in) &&
              read_sampling(&in) && (self->is_chat ? read_conversation(&in) : read_prompts(&in));
    arena_free(&scratch);
    return ok;
}
