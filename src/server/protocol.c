#include "server/protocol.h"

#include <string.h>

#include "base/numbers.h"
#include "frontend/request_json.h"

enum { DEFAULT_COMPLETION_TOKENS = 16 }; /* OpenAI's; a chat has no limit */

typedef struct {
    completion_request *request;
    const server *service;
    const prompt_encoder *encoder;
    request_body *body;
    const json *fields;
    arena *memory; /* for the request */
    api_error *why;
} request_reader;

static bool read_response_options(const request_reader *in) {
    completion_request *self = in->request;
    const json *streaming = json_get(in->fields, "stream_options");
    if (!request_read_choice_count(in->fields, &self->n, &in->why->error))
        return false;
    if (json_is_set(streaming) && !json_is(streaming, JSON_OBJECT))
        return REFUSE(in->why, "\"stream_options\" must be an object");
    if (!body_read_switch(in->body, in->fields, "stream", &self->streamed) ||
        !body_read_switch(in->body, in->fields, "echo", &self->echoes) ||
        !body_read_switch(in->body, streaming, "include_usage", &self->streams_usage) ||
        !request_read_prompt_logprobs(in->fields, &self->prompt_logprobs, &in->why->error))
        return false;
    return self->prompt_logprobs < 0 || !self->streamed ||
           REFUSE(in->why, "\"prompt_logprobs\" is not supported in a stream");
}

static bool keep_settings(const request_reader *in) {
    if (!in->request->api->format_settings)
        return true;
    buffer text = {0};
    in->request->api->format_settings(&text, in->body->given);
    if (buffer_check(&text, &in->why->error))
        in->request->settings = arena_copy(in->memory, text.data, text.length, &in->why->error);
    buffer_free(&text);
    return in->request->settings;
}

static bool read_sampling(const request_reader *in) {
    infer_request_options *options = &in->request->options;
    *options = in->service->options.defaults;
    if (!in->request->is_chat && options->max_tokens < 0)
        options->max_tokens = DEFAULT_COMPLETION_TOKENS;
    return request_read_options(in->fields, in->memory, options, &in->why->error);
}

static bool read_format(const request_reader *in) {
    completion_request *self = in->request;
    infer_constraint_options format;
    if (!request_read_constraint(in->fields, &in->body->memory, &format, &in->why->error))
        return false;
    if (format.name &&
        infer_constraint_create(&format, &self->format, &in->why->error) != INFER_OK) {
        if (in->why->error.status != INFER_ERROR_MEMORY)
            in->why->status = HTTP_BAD_REQUEST;
        return false;
    }
    if (self->format)
        self->options.constraint = self->format;
    return true;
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

/* Clients know this error by its words, and then shorten the conversation. */
static bool refuse_length(const request_reader *in, const char *field, size_t count, int context) {
    if (in->request->api->endpoint == ENDPOINT_MESSAGES)
        return REFUSE(in->why, "prompt is too long: %zu tokens > %d maximum", count, context - 1);
    return REFUSE_AS(in->why, HTTP_BAD_REQUEST, "context_length_exceeded",
                     "\"%s\" has %zu tokens, and this model's maximum context length is %d tokens, "
                     "the reply included",
                     field, count, context);
}

static bool keep_tokens(const request_reader *in, request_prompt *prompt, token_list tokens) {
    size_t count = tokens.count;
    const char *field = in->request->is_chat ? "messages" : "prompt";
    int context = infer_engine_describe(in->service->options.engine)->max_context;
    if (count == 0)
        return REFUSE(in->why, "\"%s\" has no tokens", field);
    if (count + (in->request->options.max_tokens != 0) > (size_t)context)
        return refuse_length(in, field, count, context);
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
    return body_encode_text(in->body, text, &tokens) && keep_tokens(in, prompt, tokens) &&
           (!in->request->echoes || keep_text(in, prompt, text->text, text->count));
}

static bool read_token_prompt(const request_reader *in, json list, request_prompt *prompt) {
    token_list ids;
    list.key = "prompt";
    if (!request_read_tokens(&list, &in->body->memory, &ids, &in->why->error) ||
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
    const json *field = json_get(in->fields, "prompt");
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

static bool read_conversation(const request_reader *in) {
    completion_request *self = in->request;
    token_list prompt;
    if (!make_prompts(in, 1) || !body_encode_conversation(in->body, &prompt) ||
        !keep_tokens(in, self->prompts, prompt) ||
        !markup_for_chat(in->encoder, prompt, &self->options, &self->markup, &in->why->error))
        return false;
    self->options.new_text = !prompt.continues;
    return true;
}

bool completion_request_read(completion_request *self, server *service, const http_api *api,
                             body_source source, arena *memory, api_error *why) {
    *self = (completion_request){api, .is_chat = api->endpoint != ENDPOINT_COMPLETIONS};
    request_body body;
    bool ok = body_open(&body, service, api, source, why);
    request_reader in = {self, service, &service->options.encoder, &body, body.fields, memory, why};
    ok = ok && read_response_options(&in) && keep_settings(&in) && read_sampling(&in) &&
         read_format(&in) && (self->is_chat ? read_conversation(&in) : read_prompts(&in));
    return body_close(&body, ok);
}

void completion_request_close(completion_request *self) {
    infer_markup_close(self->markup);
    infer_constraint_close(self->format);
}
