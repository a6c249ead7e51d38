/* A request of Anthropic's Messages API, as one of chat completions. */
#include <string.h>

#include "base/strings.h"
#include "server/api.h"

#define MESSAGES "messages"
/* Claude Code starts its system prompt with such a block, which differs in each request. It is not
 * for the model, and would keep every prompt from the prefix cache. */
#define BILLING_HEADER "x-anthropic-billing-header:"

static bool has_type(const json *item, const char *type) {
    return json_text_is(json_get(item, "type"), type);
}

/* ---- Messages ---- */

static bool add_text_block(conversation *out, const char *field, const json *block) {
    const json *text;
    if (!has_type(block, "text"))
        return conversation_refuse_type(out, field, "a block", block);
    if (!conversation_need_text(out, field, block, "text", &text))
        return false;
    if (strcmp(field, "system") != 0 || !starts_with(text->text, BILLING_HEADER))
        conversation_add_text(out, text);
    return true;
}

static bool check_content(conversation *out, const char *field, const json *content) {
    return json_text(content) || json_is(content, JSON_ARRAY) ||
           REFUSE(out->why, "\"%s\" has content that is not a string or a list of blocks", field);
}

static bool add_texts(conversation *out, const char *field, const json *content) {
    if (!check_content(out, field, content))
        return false;
    if (json_text(content))
        conversation_add_text(out, content);
    JSON_EACH (block, content)
        if (!add_text_block(out, field, block))
            return false;
    return true;
}

static bool add_reasoning(conversation *out, const json *block) {
    const json *text;
    if (!conversation_need_text(out, MESSAGES, block, "thinking", &text))
        return false;
    conversation_add_reasoning(out, text);
    return true;
}

static bool add_call(conversation *out, const json *block) {
    const json *id, *name;
    if (!conversation_need_text(out, MESSAGES, block, "id", &id) ||
        !conversation_need_text(out, MESSAGES, block, "name", &name))
        return false;
    conversation_add_call(out, id, name, json_get(block, "input"));
    return true;
}

static bool add_result(conversation *out, const json *block) {
    const json *id, *content = json_get(block, "content");
    if (!conversation_need_text(out, MESSAGES, block, "tool_use_id", &id))
        return false;
    conversation_start_result(out, id);
    return !json_is_set(content) || add_texts(out, MESSAGES, content);
}

static bool add_block(conversation *out, const json *role, const json *block) {
    if (json_text_is(role, "user") && has_type(block, "tool_result"))
        return add_result(out, block);
    if (json_text_is(role, "assistant")) {
        if (has_type(block, "thinking"))
            return add_reasoning(out, block);
        if (has_type(block, "redacted_thinking"))
            return true; /* only the model that wrote it can read it */
        if (has_type(block, "tool_use"))
            return add_call(out, block);
    }
    conversation_set_role(out, role->text);
    return add_text_block(out, MESSAGES, block);
}

static bool add_message(conversation *out, const json *message) {
    const json *role = json_get(message, "role"), *content = json_get(message, "content");
    if (!json_text_is(role, "user") && !json_text_is(role, "assistant") &&
        !json_text_is(role, "system"))
        return REFUSE(out->why, "\"" MESSAGES "\" has a message whose \"role\" is not user, "
                                "assistant or system");
    if (!json_is(content, JSON_ARRAY)) {
        conversation_set_role(out, role->text);
        return add_texts(out, MESSAGES, content);
    }
    JSON_EACH (block, content)
        if (!add_block(out, role, block))
            return false;
    return true;
}

/* The reply goes on from an assistant's text at the end. */
static bool add_messages(conversation *out, const json *request) {
    const json *system = json_get(request, "system"), *messages = json_get(request, MESSAGES);
    if (!json_is(messages, JSON_ARRAY) || messages->count == 0)
        return REFUSE(out->why, "\"" MESSAGES "\" must be a list of messages");
    if (json_is_set(system) && !check_content(out, "system", system))
        return false;
    if (json_is_set(system) && system->count > 0) {
        conversation_set_role(out, "system");
        if (!add_texts(out, "system", system))
            return false;
    }
    JSON_EACH (message, messages)
        if (!add_message(out, message))
            return false;
    if (out->role && strcmp(out->role, "assistant") == 0 && out->calls.length == 0)
        conversation_set(out, "continue_final_message", "true");
    return true;
}

/* ---- Tools, thinking and the format ---- */

static bool add_tools(conversation *out, const json *tools) {
    JSON_EACH (tool, tools) {
        const json *name;
        if (json_is_set(json_get(tool, "type")) && !has_type(tool, "custom"))
            return conversation_refuse_type(out, "tools", "a tool", tool);
        if (!conversation_need_text(out, "tools", tool, "name", &name))
            return false;
        conversation_add_tool(out, (tool_definition){name, json_get(tool, "description"),
                                                     json_get(tool, "input_schema"),
                                                     json_get(tool, "strict")});
    }
    return true;
}

static bool add_tool_choice(conversation *out, const json *choice) {
    const json *name;
    if (json_is_true(json_get(choice, "disable_parallel_tool_use")))
        conversation_set(out, "parallel_tool_calls", "false");
    if (has_type(choice, "auto") || has_type(choice, "none"))
        conversation_copy(out, "tool_choice", json_get(choice, "type"));
    else if (has_type(choice, "any"))
        conversation_set(out, "tool_choice", "\"required\"");
    else if (!has_type(choice, "tool"))
        return !json_is_set(choice) ||
               conversation_refuse_type(out, "tool_choice", "a choice", choice);
    else if (conversation_need_text(out, "tool_choice", choice, "name", &name))
        conversation_force_tool(out, name);
    else
        return false;
    return true;
}

static bool add_thinking(conversation *out, const json *thinking, const json *effort) {
    if (has_type(thinking, "disabled"))
        conversation_set(out, "reasoning_effort", "\"none\"");
    else if (json_is_set(thinking) && !has_type(thinking, "enabled") &&
             !has_type(thinking, "adaptive"))
        return conversation_refuse_type(out, "thinking", "a setting", thinking);
    else if (json_is_set(effort))
        conversation_copy(out, "reasoning_effort", effort);
    else if (json_is_set(thinking))
        conversation_set(out, "reasoning_effort", "\"medium\"");
    return true;
}

static bool add_format(conversation *out, const json *request) {
    const json *format = json_get(json_get(request, "output_config"), "format");
    if (!json_is_set(format))
        format = json_get(request, "output_format"); /* its older place */
    if (!has_type(format, "json_schema"))
        return !json_is_set(format) ||
               conversation_refuse_type(out, "output_config", "a format", format);
    conversation_set_schema(out, json_get(format, "schema"));
    return true;
}

bool messages_translate(const json *request, conversation *out) {
    /* On this code, the SDK's tool runner goes on without a thread. */
    if (json_is_set(json_get(request, "thread")))
        return REFUSE_AS(out->why, HTTP_BAD_REQUEST, "thread_unsupported_request",
                         "\"thread\" is not supported, as nothing is stored; send the whole "
                         "conversation each time");
    conversation_copy(out, "stop", json_get(request, "stop_sequences"));
    return conversation_check_kind(out, request, "tools", JSON_ARRAY) &&
           conversation_check_kind(out, request, "output_config", JSON_OBJECT) &&
           add_messages(out, request) && add_tools(out, json_get(request, "tools")) &&
           add_tool_choice(out, json_get(request, "tool_choice")) &&
           add_thinking(out, json_get(request, "thinking"),
                        json_get(json_get(request, "output_config"), "effort")) &&
           add_format(out, request);
}
