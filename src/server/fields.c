#include "server/fields.h"

#include <string.h>

#include "base/numbers.h"
#include "frontend/request_json.h"

enum { CHAT = 1, COMPLETIONS = 2, BOTH = CHAT | COMPLETIONS };

typedef struct {
    const char *name;
    unsigned endpoints;                /* the others take it only as null */
    bool (*allows)(const json *value); /* NULL for any value */
    const char *limit;                 /* completes "is not supported" */
} field_rule;

static bool is_true(const json *value) {
    return json_is(value, JSON_BOOL) && value->boolean;
}

static bool is_false(const json *value) {
    return json_is(value, JSON_BOOL) && !value->boolean;
}

static bool is_one(const json *value) {
    return json_is(value, JSON_NUMBER) && value->number == 1;
}

static bool is_empty(const json *value) {
    return value->kind != JSON_BOOL && value->kind != JSON_NUMBER && value->count == 0;
}

static bool is_text_format(const json *value) {
    return json_text_is(json_get(value, "type"), "text");
}

static bool is_text_alone(const json *value) {
    return json_is(value, JSON_ARRAY) && value->count == 1 && json_text_is(value->items, "text");
}

static bool is_free_choice(const json *value) {
    return json_text_is(value, "auto") || json_text_is(value, "none");
}

static bool are_plain_functions(const json *value) {
    JSON_EACH (tool, value) {
        const json *function = json_get(tool, "function");
        if (!json_text(json_get(function, "name")) || is_true(json_get(function, "strict")))
            return false;
    }
    return json_is(value, JSON_ARRAY);
}

static const field_rule rules[] = {
    /* Read by protocol.c, or by the chat template. */
    {"model", .endpoints = BOTH},
    {"n", .endpoints = BOTH},
    {"stream", .endpoints = BOTH},
    {"stream_options", .endpoints = BOTH},
    {"prompt", .endpoints = COMPLETIONS},
    {"echo", .endpoints = COMPLETIONS},
    {"messages", .endpoints = CHAT},
    {"documents", .endpoints = CHAT},
    {"chat_template_kwargs", .endpoints = CHAT},
    {"add_generation_prompt", .endpoints = CHAT},
    {"tools", CHAT, are_plain_functions,
     "except as a list of named functions, none of them strict"},
    {"tool_choice", CHAT, is_free_choice, "except as \"auto\" or \"none\""},

    /* They cannot change the answer. */
    {"user", .endpoints = BOTH},
    {"metadata", .endpoints = BOTH},
    {"store", .endpoints = BOTH},
    {"service_tier", .endpoints = BOTH},
    {"safety_identifier", .endpoints = BOTH},
    {"prompt_cache_key", .endpoints = BOTH},
    {"prompt_cache_options", .endpoints = BOTH},
    {"prompt_cache_retention", .endpoints = BOTH},
    {"prediction", .endpoints = CHAT},

    /* Clients send these with the values that ask for nothing. */
    {"response_format", BOTH, is_text_format, "except as {\"type\": \"text\"}"},
    {"best_of", COMPLETIONS, is_one, "except as 1"},
    {"suffix", COMPLETIONS, is_empty, "unless it is empty"},
    {"echo", CHAT, is_false, "in a chat"},
    {"parallel_tool_calls", CHAT, is_true, "except as true"},
    {"modalities", CHAT, is_text_alone, "except as [\"text\"]"},
    {"functions", CHAT, is_empty, "here; use \"tools\""},
    {"function_call", CHAT, is_empty, "here; use \"tool_choice\""},
    {"reasoning_effort", CHAT, is_empty, "here; pass it in \"chat_template_kwargs\""},
    {"verbosity", .endpoints = 0},
    {"moderation", .endpoints = 0},
    {"audio", .endpoints = 0},
    {"web_search_options", .endpoints = 0},
};

/* A field that only the other endpoint has is refused. */
static bool check_field(const json *field, unsigned endpoint, api_error *why) {
    bool listed = false;
    for (const field_rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if (strcmp(rule->name, field->key) != 0)
            continue;
        listed = true;
        if (rule->endpoints & endpoint)
            return !rule->allows || rule->allows(field) ||
                   REFUSE_AS(why, HTTP_BAD_REQUEST, "unsupported_value",
                             "\"%s\" is not supported %s", rule->name, rule->limit);
    }
    return !listed || REFUSE_AS(why, HTTP_BAD_REQUEST, "unsupported_parameter",
                                "\"%s\" is not supported by this endpoint", field->key);
}

bool fields_check(const json *request, bool is_chat, api_error *why) {
    const char *names[COUNT_OF(rules) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        names[i] = rules[i].name;
    if (!request_refuse_unknown(request, names, &why->error))
        return false;
    JSON_EACH (field, request)
        if (json_is_set(field) && !check_field(field, is_chat ? CHAT : COMPLETIONS, why))
            return false;
    return true;
}
