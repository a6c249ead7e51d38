/* A request of OpenAI's Responses API, as one of chat completions. */
#include "server/api.h"

#define INPUT "input"

static bool has_type(const json *item, const char *type) {
    return json_text_is(json_get(item, "type"), type);
}

/* ---- Input ---- */

static bool add_part(conversation *out, const json *part) {
    bool is_refusal = has_type(part, "refusal");
    if (!is_refusal && !has_type(part, "input_text") && !has_type(part, "output_text") &&
        !has_type(part, "text"))
        return conversation_refuse_type(out, INPUT, "content", part);
    const json *text;
    if (!conversation_need_text(out, INPUT, part, is_refusal ? "refusal" : "text", &text))
        return false;
    conversation_add_text(out, text);
    return true;
}

static bool add_content(conversation *out, const json *item, const char *key) {
    const json *content = json_get(item, key);
    if (json_text(content)) {
        conversation_add_text(out, content);
        return true;
    }
    if (!json_is(content, JSON_ARRAY))
        return REFUSE(out->why, "\"" INPUT "\" has an item whose \"%s\" is not a string or a list",
                      key);
    JSON_EACH (part, content)
        if (!add_part(out, part))
            return false;
    return true;
}

/* A developer's message joins the instructions, as many templates take only one of the two. */
static bool add_message(conversation *out, const json *item) {
    const json *role = json_get(item, "role");
    if (json_text_is(role, "system") || json_text_is(role, "developer"))
        conversation_set_role(out, "system");
    else if (json_text_is(role, "user") || json_text_is(role, "assistant"))
        conversation_set_role(out, role->text);
    else
        return REFUSE(out->why, "\"" INPUT "\" has a message whose \"role\" is not user, "
                                "assistant, system or developer");
    return add_content(out, item, "content");
}

/* Some clients keep only a summary. */
static bool add_reasoning(conversation *out, const json *item) {
    const json *parts = json_get(item, "content"), *text;
    if (json_begin(parts) == json_end(parts))
        parts = json_get(item, "summary");
    JSON_EACH (part, parts) {
        if (!conversation_need_text(out, INPUT, part, "text", &text))
            return false;
        conversation_add_reasoning(out, text);
    }
    return true;
}

static bool add_call(conversation *out, const json *item) {
    const json *id, *name, *arguments;
    if (!conversation_need_text(out, INPUT, item, "call_id", &id) ||
        !conversation_need_text(out, INPUT, item, "name", &name) ||
        !conversation_need_text(out, INPUT, item, "arguments", &arguments))
        return false;
    conversation_add_call(out, id, name, arguments);
    return true;
}

static bool add_result(conversation *out, const json *item) {
    const json *id;
    if (!conversation_need_text(out, INPUT, item, "call_id", &id))
        return false;
    conversation_start_result(out, id);
    return add_content(out, item, "output");
}

static bool add_item(conversation *out, const json *item) {
    if (has_type(item, "message") || !json_is_set(json_get(item, "type")))
        return add_message(out, item);
    if (has_type(item, "reasoning"))
        return add_reasoning(out, item);
    if (has_type(item, "function_call"))
        return add_call(out, item);
    if (has_type(item, "function_call_output"))
        return add_result(out, item);
    return conversation_refuse_type(out, INPUT, "an item", item);
}

static bool add_input(conversation *out, const json *request) {
    const json *instructions = json_get(request, "instructions"), *input = json_get(request, INPUT);
    if (json_text(instructions) && instructions->count) {
        conversation_set_role(out, "system");
        conversation_add_text(out, instructions);
    }
    conversation_set(out, INPUT, "null");
    if (json_text(input)) {
        conversation_set_role(out, "user");
        conversation_add_text(out, input);
        return true;
    }
    if (!json_is(input, JSON_ARRAY))
        return REFUSE(out->why, "\"" INPUT "\" must be a string or a list of items");
    JSON_EACH (item, input)
        if (!add_item(out, item))
            return false;
    return true;
}

/* ---- Tools and the format ---- */

static bool add_tools(conversation *out, const json *request) {
    const json *choice = json_get(request, "tool_choice"), *name;
    JSON_EACH (tool, json_get(request, "tools")) {
        if (!has_type(tool, "function"))
            return conversation_refuse_type(out, "tools", "a tool", tool);
        if (!conversation_need_text(out, "tools", tool, "name", &name))
            return false;
        conversation_add_tool(out, (tool_definition){name, json_get(tool, "description"),
                                                     json_get(tool, "parameters"),
                                                     json_get(tool, "strict")});
    }
    if (!json_is(choice, JSON_OBJECT))
        return true;
    if (!has_type(choice, "function"))
        return conversation_refuse_type(out, "tool_choice", "a choice", choice);
    if (!conversation_need_text(out, "tool_choice", choice, "name", &name))
        return false;
    conversation_force_tool(out, name);
    return true;
}

static bool add_format(conversation *out, const json *text) {
    const json *format = json_get(text, "format"), *verbosity = json_get(text, "verbosity");
    if (json_is_set(verbosity) && !json_text_is(verbosity, "medium"))
        return REFUSE_AS(out->why, HTTP_BAD_REQUEST, "unsupported_value",
                         "\"text.verbosity\" is not supported except as \"medium\"");
    if (has_type(format, "json_schema"))
        conversation_set_schema(out, json_get(format, "schema"));
    else
        conversation_copy(out, "response_format", format);
    return true;
}

bool responses_translate(const json *request, conversation *out) {
    conversation_copy(out, "max_completion_tokens", json_get(request, "max_output_tokens"));
    conversation_copy(out, "reasoning_effort", json_get(json_get(request, "reasoning"), "effort"));
    conversation_set(out, "top_logprobs", "null");
    return conversation_check_kind(out, request, "instructions", JSON_STRING) &&
           conversation_check_kind(out, request, "tools", JSON_ARRAY) &&
           conversation_check_kind(out, request, "text", JSON_OBJECT) &&
           conversation_check_kind(out, request, "reasoning", JSON_OBJECT) &&
           add_input(out, request) && add_tools(out, request) &&
           add_format(out, json_get(request, "text"));
}
