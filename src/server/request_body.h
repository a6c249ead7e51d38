/* A request's body while it is being read. Parsed JSON is many times its text's size, so only a few
 * are open at once, and opening waits for a turn. */
#pragma once

#include "server/api.h"
#include "server/state.h"

/* One of the two: an HTTP request has text, and a line of a batch is parsed already. */
typedef struct {
    const buffer *text;
    const json *tree;
} body_source;

typedef struct {
    server *service;
    const http_api *api;
    api_error *why;
    arena memory;
    const json *given;  /* as the client wrote it */
    const json *fields; /* the same, in the form of OpenAI's completions or chat completions */
} request_body;

/* Parses any text, and checks its model and its fields' names. Close it even if this fails. */
bool body_open(request_body *self, server *service, const http_api *api, body_source source,
               api_error *why);

/* The prompt of its conversation, which lasts until the body is closed. */
bool body_encode_conversation(request_body *self, token_list *prompt);
/* Encodes a JSON string, with the tokenizer's own tokens unless "add_special_tokens" is false. */
bool body_encode_text(request_body *self, const json *text, token_list *prompt);

/* `object` is the body's fields, or one of them. It leaves `*on` alone if the member is absent. */
bool body_read_switch(const request_body *self, const json *object, const char *name, bool *on);

/* Returns `ok`. After a failure, it gives the field at fault the name that the client used. */
bool body_close(request_body *self, bool ok);
