#include "server/tokenizer_routes.h"

#include "frontend/format.h"
#include "frontend/request_json.h"
#include "server/request_body.h"

enum { MAX_DECODED_TOKENS = 1 << 20 };

const http_api TOKENIZER_API = {.endpoint = ENDPOINT_TOKENIZER, .format_error = api_error_format};

static bool answer(http_exchange *http, bool (*write)(request_body *body, buffer *out)) {
    if (!buffer_check(&http->body, &http->why.error))
        return false;
    request_body body;
    bool ok = body_open(&body, http->service, http->route->api, (body_source){.text = &http->body},
                        &http->why) &&
              write(&body, &http->reply);
    return body_close(&body, ok);
}

static bool encode(request_body *body, token_list *tokens) {
    const json *text = json_get(body->fields, "prompt");
    if (json_is_set(json_get(body->fields, "messages")) && !json_is_set(text))
        return body_encode_conversation(body, tokens);
    if (json_is_set(json_get(body->fields, "messages")) || !json_text(text))
        return REFUSE(body->why, "\"prompt\" must be a text, or give way to \"messages\"");
    return body_encode_text(body, text, tokens);
}

static bool write_tokens(request_body *body, buffer *out) {
    const server_options *options = &body->service->options;
    token_list tokens;
    bool spells = false;
    if (!body_read_switch(body, body->fields, "return_token_strs", &spells) ||
        !encode(body, &tokens))
        return false;
    buffer_format(out, "{\"count\":%zu,\"max_model_len\":%d,\"tokens\":", tokens.count,
                  infer_engine_describe(options->engine)->max_context);
    format_ids(out, tokens.ids, tokens.count);
    buffer_append_text(out, spells ? ",\"token_strs\":[" : ",\"token_strs\":null");
    for (size_t i = 0; spells && i < tokens.count; i++) {
        buffer_append_text(out, i ? "," : "");
        format_token(out, options->encoder.tokenizer, tokens.ids[i]);
    }
    buffer_append_text(out, spells ? "]}" : "}");
    return true;
}

bool route_tokenize(http_exchange *http) {
    return answer(http, write_tokens);
}

static bool read_tokens(request_body *body, token_list *tokens) {
    const json *list = json_get(body->fields, "tokens");
    int vocabulary = infer_model_describe(body->service->options.model)->vocab_size;
    if (!json_is(list, JSON_ARRAY) || list->count > MAX_DECODED_TOKENS)
        return REFUSE(body->why, "\"tokens\" must be a list of token ids, within the limit of %d",
                      MAX_DECODED_TOKENS);
    if (!request_read_tokens(list, &body->memory, tokens, &body->why->error))
        return false;
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->ids[i] >= vocabulary)
            return REFUSE(body->why, "\"tokens\" has %d, outside the model's vocabulary of %d",
                          tokens->ids[i], vocabulary);
    return true;
}

static bool write_text(request_body *body, buffer *out) {
    token_list tokens;
    char *text;
    size_t length;
    if (!read_tokens(body, &tokens) ||
        infer_detokenize(body->service->options.encoder.tokenizer, tokens.ids, tokens.count, &text,
                         &length, &body->why->error) != INFER_OK)
        return false;
    buffer_append_text(out, "{\"prompt\":");
    json_quote(out, text, length);
    buffer_append_text(out, "}");
    infer_free(text);
    return true;
}

bool route_detokenize(http_exchange *http) {
    return answer(http, write_text);
}

static void format_member(buffer *out, const char *key, const char *text) {
    buffer_format(out, ",\"%s\":", key);
    format_json_string(out, text);
}

bool route_tokenizer_info(http_exchange *http) {
    const server_options *options = &http->service->options;
    const infer_tokenizer_info *info = infer_tokenizer_describe(options->encoder.tokenizer);
    const infer_chat *chat = options->encoder.chat;
    buffer *out = &http->reply;
    buffer_format(out, "{\"model_max_length\":%d",
                  infer_engine_describe(options->engine)->max_context);
    format_member(out, "bos_token", info->bos_token);
    format_member(out, "eos_token", info->eos_token);
    format_member(out, "pad_token", info->pad_token);
    format_member(out, "unk_token", info->unk_token);
    format_member(out, "chat_template", chat ? infer_chat_source(chat) : NULL);
    buffer_append_text(out, "}");
    return true;
}

static bool write_count(request_body *body, buffer *out) {
    token_list prompt;
    if (!body_encode_conversation(body, &prompt))
        return false;
    buffer_format(out, "{%s\"input_tokens\":%zu}",
                  body->api == &RESPONSES_API ? "\"object\":\"response.input_tokens\"," : "",
                  prompt.count);
    return true;
}

bool route_count_tokens(http_exchange *http) {
    return answer(http, write_count);
}
