#include "server/conversation.h"

#include <string.h>

#include "frontend/format.h"

/* ---- Messages ---- */

static buffer *next_item(buffer *list) {
    buffer_append_text(list, list->length ? "," : "");
    return list;
}

static void put_member(buffer *out, const char *key, const json *value) {
    if (!json_is_set(value))
        return;
    buffer_format(out, ",\"%s\":", key);
    format_json_tree(out, value);
}

static void move_text(buffer *out, const char *key, buffer *text) {
    buffer_format(out, ",\"%s\":", key);
    json_quote(out, text->data ? text->data : "", text->length);
    out->out_of_memory |= text->out_of_memory;
    buffer_truncate(text, 0);
}

static void move_list(buffer *out, const char *key, buffer *items) {
    buffer_format(out, ",\"%s\":[", key);
    buffer_append(out, items->data, items->length);
    buffer_append_text(out, "]");
    out->out_of_memory |= items->out_of_memory;
    buffer_truncate(items, 0);
}

static void end_message(conversation *self) {
    if (!self->role)
        return;
    buffer *out = next_item(&self->messages);
    buffer_format(out, "{\"role\":\"%s\"", self->role);
    put_member(out, "tool_call_id", self->call_id);
    move_text(out, "content", &self->text);
    if (self->reasoning.length || self->reasoning.out_of_memory)
        move_text(out, "reasoning_content", &self->reasoning);
    if (self->calls.length || self->calls.out_of_memory)
        move_list(out, "tool_calls", &self->calls);
    buffer_append_text(out, "}");
    self->role = NULL;
    self->call_id = NULL;
}

void conversation_set_role(conversation *self, const char *role) {
    if (self->role && strcmp(self->role, role) != 0)
        end_message(self);
    self->role = role;
}

static void add_line(buffer *out, const json *text) {
    buffer_append_text(out, out->length && text->count ? "\n" : "");
    buffer_append(out, text->text, text->count);
}

void conversation_add_text(conversation *self, const json *text) {
    add_line(&self->text, text);
}

void conversation_add_reasoning(conversation *self, const json *text) {
    conversation_set_role(self, "assistant");
    add_line(&self->reasoning, text);
}

void conversation_add_call(conversation *self, const json *id, const json *name,
                           const json *arguments) {
    conversation_set_role(self, "assistant");
    buffer *out = next_item(&self->calls);
    buffer_append_text(out, "{\"id\":");
    format_json_tree(out, id);
    buffer_append_text(out, ",\"type\":\"function\",\"function\":{\"name\":");
    format_json_tree(out, name);
    put_member(out, "arguments", arguments);
    buffer_append_text(out, "}}");
}

void conversation_start_result(conversation *self, const json *call_id) {
    end_message(self);
    self->role = "tool";
    self->call_id = call_id;
}

/* ---- Other members ---- */

void conversation_add_tool(conversation *self, tool_definition tool) {
    buffer *out = next_item(&self->tools);
    buffer_append_text(out, "{\"type\":\"function\",\"function\":{\"name\":");
    format_json_tree(out, tool.name);
    put_member(out, "description", tool.description);
    put_member(out, "parameters", tool.parameters);
    put_member(out, "strict", tool.strict);
    buffer_append_text(out, "}}");
}

void conversation_force_tool(conversation *self, const json *name) {
    conversation_set(self, "tool_choice", "{\"type\":\"function\",\"function\":{\"name\":");
    format_json_tree(&self->members, name);
    buffer_append_text(&self->members, "}}");
}

void conversation_set_schema(conversation *self, const json *schema) {
    conversation_set(self, "response_format",
                     "{\"type\":\"json_schema\",\"json_schema\":{\"schema\":");
    format_json_tree(&self->members, schema);
    buffer_append_text(&self->members, "}}");
}

void conversation_copy(conversation *self, const char *key, const json *value) {
    put_member(&self->members, key, value);
}

void conversation_set(conversation *self, const char *key, const char *value) {
    buffer_format(&self->members, ",\"%s\":%s", key, value);
}

/* ---- Refusals ---- */

bool conversation_refuse_type(conversation *self, const char *field, const char *what,
                              const json *item) {
    const char *type = json_text(json_get(item, "type"));
    if (!type)
        return REFUSE(self->why, "\"%s\" has %s with no \"type\"", field, what);
    return REFUSE_AS(self->why, HTTP_BAD_REQUEST, "unsupported_value",
                     "\"%s\" has %s of type \"%.80s\", which is not supported", field, what, type);
}

bool conversation_need_text(conversation *self, const char *field, const json *item,
                            const char *key, const json **text) {
    *text = json_get(item, key);
    return json_text(*text) ||
           REFUSE(self->why, "\"%s\" has an entry whose \"%s\" is not a string", field, key);
}

bool conversation_check_kind(conversation *self, const json *request, const char *field,
                             json_kind kind) {
    static const char *const kinds[] = {
        [JSON_STRING] = "a string", [JSON_ARRAY] = "a list", [JSON_OBJECT] = "an object"};
    const json *value = json_get(request, field);
    return !json_is_set(value) || value->kind == kind ||
           REFUSE(self->why, "\"%s\" must be %s", field, kinds[kind]);
}

/* ---- The result ---- */

static const json *merge(const json *request, const json *written, arena *memory,
                         infer_error *error) {
    json *merged = ARENA_NEW(memory, json, 1 + (size_t)request->count + written->count, error);
    if (!merged)
        return NULL;
    json *members = merged + 1;
    *merged = (json){.kind = JSON_OBJECT, .items = members};
    JSON_EACH (member, request)
        if (!json_get(written, member->key))
            members[merged->count++] = *member;
    JSON_EACH (member, written)
        members[merged->count++] = *member;
    return merged;
}

const json *conversation_finish(conversation *self, const json *request, arena *memory) {
    infer_error *error = &self->why->error;
    buffer *out = &self->members;
    end_message(self);
    move_list(out, "messages", &self->messages);
    move_list(out, "tools", &self->tools);
    buffer_append_text(out, "}");
    if (!buffer_check(out, error))
        return NULL;
    out->data[0] = '{'; /* in place of the first comma */
    const json *written = json_parse(memory, "request", out->data, out->length, error);
    if (!written && error->status != INFER_ERROR_MEMORY)
        self->why->status = HTTP_BAD_REQUEST; /* it is nested a little deeper than it was */
    return written ? merge(request, written, memory, error) : NULL;
}

void conversation_free(conversation *self) {
    buffer_free(&self->members);
    buffer_free(&self->messages);
    buffer_free(&self->tools);
    buffer_free(&self->text);
    buffer_free(&self->reasoning);
    buffer_free(&self->calls);
}
