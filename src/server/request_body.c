#include "server/request_body.h"

#include <string.h>

#include "base/strings.h"

#define REQUEST_NAME "request" /* in errors */

static bool check_model(const request_body *self) {
    const json *model = json_get(self->given, "model");
    const server_options *options = &self->service->options;
    return !json_is_set(model) ||
           (json_is_c_string(model) && server_has_name(options, model->text)) ||
           REFUSE_AS(self->why, HTTP_NOT_FOUND, "model_not_found",
                     "\"model\" names a model that is not here; this server has %s",
                     options->names.names[0]);
}

static bool translate(request_body *self) {
    conversation chat = {.why = self->why};
    if (!self->api->translate)
        self->fields = self->given;
    else if (self->api->translate(self->given, &chat))
        self->fields = conversation_finish(&chat, self->given, &self->memory);
    conversation_free(&chat);
    return self->fields;
}

bool body_open(request_body *self, server *service, const http_api *api, body_source source,
               api_error *why) {
    *self = (request_body){service, api, .why = why};
    while (sem_wait(&service->parsers) != 0)
        continue; /* a signal came */
    self->given = source.tree ? source.tree
                              : json_parse(&self->memory, REQUEST_NAME, source.text->data,
                                           source.text->length, &why->error);
    if (!self->given && why->error.status != INFER_ERROR_MEMORY)
        why->status = HTTP_BAD_REQUEST;
    return self->given &&
           (self->given->kind == JSON_OBJECT || REFUSE(why, "the body must be a JSON object")) &&
           check_model(self) && fields_check(self->given, api->endpoint, why) && translate(self);
}

bool body_read_switch(const request_body *self, const json *object, const char *name, bool *on) {
    const json *field = json_get(object, name);
    if (json_is(field, JSON_BOOL))
        *on = field->boolean;
    return !json_is_set(field) || json_is(field, JSON_BOOL) ||
           REFUSE(self->why, "\"%s\" must be true or false", name);
}

/* Drops `name` and `separator` from the start of the message, if both are there. */
static void drop_prefix(infer_error *error, const char *name, const char *separator) {
    size_t length = strlen(name);
    if (strncmp(error->message, name, length) == 0 &&
        starts_with(error->message + length, separator))
        error_set(error, error->status, "%s", error->message + length + strlen(separator));
}

/* The client learns which field or template is wrong, but not where the server's files are. */
bool body_encode_conversation(request_body *self, token_list *prompt) {
    const server_options *options = &self->service->options;
    const json *messages = json_get(self->fields, "messages");
    infer_error *error = &self->why->error;
    if (!json_is(messages, JSON_ARRAY))
        return REFUSE(self->why, "\"messages\" must be a list of messages");
    if (!options->encoder.chat)
        return REFUSE(self->why, "this model has no chat template; use /v1/completions, or "
                                 "restart with --chat-template");
    if (json_is_true(json_get(self->fields, "add_special_tokens")))
        return REFUSE(self->why, "\"add_special_tokens\" is not supported in a chat, whose "
                                 "template writes them");
    if (encode_chat(&options->encoder, REQUEST_NAME, messages, self->fields, &self->memory, prompt,
                    error))
        return true;
    drop_prefix(error, options->template_folder, "/");
    drop_prefix(error, REQUEST_NAME, ": ");
    return false;
}

bool body_encode_text(request_body *self, const json *text, token_list *prompt) {
    bool adds_tokens = true;
    return body_read_switch(self, self->fields, "add_special_tokens", &adds_tokens) &&
           (adds_tokens ? encode_text : encode_bare_text)(&self->service->options.encoder,
                                                          text->text, text->count, &self->memory,
                                                          prompt, &self->why->error);
}

static void rename_field(const field_alias *aliases, infer_error *error) {
    const char *name = error->message + 1;
    for (; aliases && aliases->chat_name && *error->message == '"'; aliases++) {
        size_t length = strlen(aliases->chat_name);
        if (strncmp(name, aliases->chat_name, length) == 0 && name[length] == '"')
            error_set(error, error->status, "\"%s%s", aliases->own_name, name + length);
    }
}

bool body_close(request_body *self, bool ok) {
    if (!ok && self->fields)
        rename_field(self->api->aliases, &self->why->error);
    arena_free(&self->memory);
    sem_post(&self->service->parsers);
    return ok;
}
