/* Writes a request as JSON in the form of chat completions, from the parts that other APIs have.
 * Neighbouring parts with one role make one message, as chat templates expect. */
#pragma once

#include "base/json.h"
#include "server/api_error.h"

/* Start from {.why}. */
typedef struct {
    api_error *why;
    buffer members; /* each after a comma */
    buffer messages, tools;

    /* The message that is being put together. */
    const char *role;    /* NULL if there is none */
    const json *call_id; /* of a tool's result */
    buffer text, reasoning, calls;
} conversation;

/* A tool's description, schema and strictness may be NULL. */
typedef struct {
    const json *name, *description, *parameters, *strict;
} tool_definition;

/* Texts, ids and names are JSON strings. Arguments are an object, or the JSON text of one. */
void conversation_set_role(conversation *self, const char *role);
void conversation_add_text(conversation *self, const json *text);
void conversation_add_reasoning(conversation *self, const json *text);
void conversation_add_call(conversation *self, const json *id, const json *name,
                           const json *arguments);
/* The texts that follow are that call's result. */
void conversation_start_result(conversation *self, const json *call_id);

void conversation_add_tool(conversation *self, tool_definition tool);
void conversation_force_tool(conversation *self, const json *name);
void conversation_set_schema(conversation *self, const json *schema);
/* Does nothing if `value` is absent or null. */
void conversation_copy(conversation *self, const char *key, const json *value);
/* `value` is JSON text. */
void conversation_set(conversation *self, const char *key, const char *value);

/* Refuses an item of the request's `field` for its type, such as an image or a built-in tool. */
bool conversation_refuse_type(conversation *self, const char *field, const char *what,
                              const json *item);
/* Fails unless the item has a string with this key. */
bool conversation_need_text(conversation *self, const char *field, const json *item,
                            const char *key, const json **text);
/* Fails if the request's `field` is set, and of another kind. */
bool conversation_check_kind(conversation *self, const json *request, const char *field,
                             json_kind kind);

/* The request, with what was written in place of its own members of the same names. */
const json *conversation_finish(conversation *self, const json *request, arena *memory);
void conversation_free(conversation *self);
