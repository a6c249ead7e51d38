#include "server/protocol.h"

#include <string.h>

#include "base/numbers.h"
#include "frontend/request_json.h"
#include "server/fields.h"

#define REQUEST_NAME "request" /* in errors */

enum { DEFAULT_COMPLETION_TOKENS = 16 }; /* OpenAI's; a chat has no limit */

typedef struct {
    completion_request *request;
    const server *service;
    const prompt_encoder *encoder;
    const json *body;
    arena *memory, *scratch; /* for the request, and for parsing */
    api_error *why;
} request_reader;

static bool read_switch(const json *object, const char *name, bool *on, api_error *why) {
    const json *field = json_get(object, name);
    *on = json_is(field, JSON_BOOL) && field->boolean;
    return !json_is_set(field) || json_is(field, JSON_BOOL) ||
           REFUSE(why, "\"%s\" must be true or false", name);
}

static bool read_model(const request_reader *in) {
    const json *model = json_get(in->body, "model");
    const char *served = in->service->options.model_name;
    return !json_is_set(model) || json_text_is(model, served) ||
           REFUSE_AS(in->why, HTTP_NOT_FOUND, "model_not_found",
                     "\"model\" names a model that is not here; this server has %s", served);
}

static bool read_response_options(const request_reader *in) {
    completion_request *self = in->request;
    const json *n = json_get(in->body, "n"), *streaming = json_get(in->body, "stream_options");
    int64_t count = 1;
    if (json_is_set(n) && !json_integer(n, 1, MAX_COMPLETIONS, &count))
        return REFUSE(in->why, "\"n\" must be a whole number from 1 to %d", MAX_COMPLETIONS);
    self->n = (int)count;
    if (json_is_set(streaming) && !json_is(streaming, JSON_OBJECT))
        return REFUSE(in->why, "\"stream_options\" must be an object");
    return read_switch(in->body, "stream", &self->streamed, in->why) &&
           read_switch(in->body, "echo", &self->echoes, in->why) &&
           read_switch(streaming, "include_usage", &self->streams_usage, in->why);
}

static bool read_sampling(const request_reader *in) {
    infer_request_options *options = &in->request->options;
    *options = in->service->options.defaults;
    if (!in->request->is_chat && options->max_tokens < 0)
        options->max_tokens = DEFAULT_COMPLETION_TOKENS;
    options->new_text = in->request->is_chat;
    return request_read_options(in->body, in->memory, options, &in->why->error);
}

/* ---- Prompts ---- */

static bool make_prompts(const request_reader *in, size_t count) {
    completion_request *self = in->request;
    int most = MIN(MAX_COMPLETIONS, in->service->capacity);
    if (count * (size_t)self->n > (size_t)most)
        return REFUSE(in->why, "\"%s\" asks for %zu choices in all, past the limit of %d",
                      count > 1 ? "prompt" : "n", count * (size_t)self->n, most);
    self->prompt_count = (int)count;
    self->prompts = ARENA_NEW(in->memory, request_prompt, count, &in->why->error);
    return self->prompts;
}

static bool keep_tokens(const request_reader *in, request_prompt *prompt, token_list tokens) {
    size_t count = tokens.count;
    const char *field = in->request->is_chat ? "messages" : "prompt";
    int context = infer_engine_describe(in->service->options.engine)->max_context;
    if (count == 0)
        return REFUSE(in->why, "\"%s\" has no tokens", field);
    if (count + (in->request->options.max_tokens != 0) > (size_t)context)
        return REFUSE_AS(in->why, HTTP_BAD_REQUEST, "context_length_exceeded",
                         "\"%s\" has %zu tokens, and the maximum context length is %d tokens, "
                         "the reply included",
                         field, count, context);
    prompt->count = count;
    prompt->tokens =
        (void *)arena_copy(in->memory, tokens.ids, count * sizeof(int32_t), &in->why->error);
    return prompt->tokens;
}

static bool keep_text(const request_reader *in, request_prompt *prompt, const char *text,
                      size_t length) {
    prompt->text_length = length;
    prompt->text = arena_copy(in->memory, text, length, &in->why->error);
    return prompt->text;
}

static bool read_text_prompt(const request_reader *in, const json *text, request_prompt *prompt) {
    token_list tokens;
    return encode_text(in->encoder, text->text, text->count, in->scratch, &tokens,
                       &in->why->error) &&
           keep_tokens(in, prompt, tokens) &&
           (!in->request->echoes || keep_text(in, prompt, text->text, text->count));
}

static bool read_token_prompt(const request_reader *in, json list, request_prompt *prompt) {
    token_list ids;
    list.key = "prompt";
    if (!request_read_tokens(&list, in->scratch, &ids, &in->why->error) ||
        !keep_tokens(in, prompt, ids))
        return false;
    if (!in->request->echoes)
        return true;
    char *text = NULL;
    size_t length;
    bool ok = infer_detokenize(in->encoder->tokenizer, prompt->tokens, prompt->count, &text,
                               &length, &in->why->error) == INFER_OK &&
              keep_text(in, prompt, text, length);
    infer_free(text);
    return ok;
}

static bool read_prompts(const request_reader *in) {
    const json *field = json_get(in->body, "prompt");
    if (!json_is(field, JSON_STRING) && !json_is(field, JSON_ARRAY))
        return REFUSE(in->why,
                      "\"prompt\" must be a text, a list of token ids, or a list of those");
    bool several = field->kind == JSON_ARRAY && field->count && field->items->kind != JSON_NUMBER;
    if (!make_prompts(in, several ? field->count : 1))
        return false;
    for (int i = 0; i < in->request->prompt_count; i++) {
        const json *item = several ? &field->items[i] : field;
        request_prompt *prompt = &in->request->prompts[i];
        if (!(item->kind == JSON_STRING ? read_text_prompt(in, item, prompt)
                                        : read_token_prompt(in, *item, prompt)))
            return false;
    }
    return true;
}

/* Drops `name` and `separator` from the start of the message, if both are there. */
static void drop_prefix(infer_error *error, const char *name, const char *separator) {
    size_t length = strlen(name);
    if (strncmp(error->message, name, length) == 0 &&
        strncmp(error->message + length, separator, strlen(separator)) == 0)
        error_set(error, error->status, "%s", error->message + length + strlen(separator));
}

/* The client learns which field or template is wrong, but not where the server's files are. */
static bool encode_conversation(const request_reader *in, token_list *prompt) {
    if (encode_chat(in->encoder, REQUEST_NAME, json_get(in->body, "messages"), in->body,
                    in->scratch, prompt, &in->why->error))
        return true;
    drop_prefix(&in->why->error, in->service->options.template_folder, "/");
    drop_prefix(&in->why->error, REQUEST_NAME, ": ");
    return false;
}

static bool read_conversation(const request_reader *in) {
    completion_request *self = in->request;
    if (!json_is(json_get(in->body, "messages"), JSON_ARRAY))
        return REFUSE(in->why, "\"messages\" must be a list of messages");
    if (!in->encoder->chat)
        return REFUSE(in->why, "this model has no chat template; use /v1/completions, or start the "
                               "server with --chat-template");
    token_list prompt;
    return make_prompts(in, 1) && encode_conversation(in, &prompt) &&
           keep_tokens(in, self->prompts, prompt) && markup_for_chat(in->encoder, in->body, prompt, &self->markup, &in->why->error);
}

bool completion_request_read(completion_request *self, const server *service, const buffer *text,
                             arena *memory, api_error *why) {
    arena scratch = {0};
    request_reader in = {
        self,      service, &service->options.encoder, .memory = memory, .scratch = &scratch,
        .why = why};
    in.body = json_parse(&scratch, REQUEST_NAME, text->data, text->length, &why->error);
    if (!in.body && why->error.status != INFER_ERROR_MEMORY)
        why->status = HTTP_BAD_REQUEST;
    bool ok = in.body &&
              (in.body->kind == JSON_OBJECT || REFUSE(why, "the body must be a JSON object")) &&
              read_model(&in) && fields_check(in.body, self->is_chat, why) &&
              read_response_options(&in) && read_sampling(&in) &&
              (self->is_chat ? read_conversation(&in) : read_prompts(&in));
    arena_free(&scratch);
    return ok;
}
