#include "server/fields.h"

#include <string.h>

#include "base/numbers.h"
#include "frontend/request_json.h"

enum {
    CHAT = ENDPOINT_CHAT,
    COMPLETIONS = ENDPOINT_COMPLETIONS,
    RESPONSES = ENDPOINT_RESPONSES,
    MESSAGES = ENDPOINT_MESSAGES,
    TOKENIZER = ENDPOINT_TOKENIZER,
    BOTH = CHAT | COMPLETIONS,
    CONVERSATIONS = CHAT | RESPONSES | MESSAGES,
    ALL = COMPLETIONS | CONVERSATIONS | TOKENIZER,
};

typedef struct {
    const char *name;
    unsigned endpoints;                /* the others take it only as null */
    bool (*allows)(const json *value); /* NULL for any value */
    const char *limit;                 /* completes "is not supported" */
} field_rule;

static bool is_false(const json *value) {
    return json_is(value, JSON_BOOL) && !value->boolean;
}

static bool is_zero(const json *value) {
    return json_is(value, JSON_NUMBER) && value->number == 0;
}

static bool is_one(const json *value) {
    return json_is(value, JSON_NUMBER) && value->number == 1;
}

static bool is_empty(const json *value) {
    return value->kind != JSON_BOOL && value->kind != JSON_NUMBER && value->count == 0;
}

static bool is_text_alone(const json *value) {
    return json_is(value, JSON_ARRAY) && value->count == 1 && json_text_is(value->items, "text");
}

static bool is_disabled(const json *value) {
    return json_text_is(value, "disabled");
}

/* What else may be included belongs to items that no reply of ours has. */
static bool lacks_logprobs(const json *value) {
    JSON_EACH (item, value)
        if (json_text_is(item, "message.output_text.logprobs"))
            return false;
    return json_is(value, JSON_ARRAY);
}

static bool are_functions(const json *value) {
    JSON_EACH (tool, value)
        if (!json_text(json_get(json_get(tool, "function"), "name")))
            return false;
    return json_is(value, JSON_ARRAY);
}

#define STATELESS "here, as nothing is stored; send the whole conversation each time"
#define OLD_GUIDE "here; use \"structured_outputs\""

/* Every endpoint also takes the sampling fields of frontend/request_json.h. */
static const field_rule rules[] = {
    /* Read by protocol.c, or by the chat template. */
    {"model", .endpoints = ALL},
    {"stream", .endpoints = BOTH | CONVERSATIONS},
    {"stream_options", .endpoints = BOTH | RESPONSES},
    {"n", .endpoints = BOTH},
    {"logprobs", .endpoints = BOTH},
    {"top_logprobs", .endpoints = BOTH},
    {"prompt_logprobs", .endpoints = BOTH},
    {"add_special_tokens", .endpoints = BOTH | TOKENIZER},
    {"prompt", .endpoints = COMPLETIONS | TOKENIZER},
    {"echo", .endpoints = COMPLETIONS},
    {"messages", .endpoints = CHAT | MESSAGES | TOKENIZER},
    {"documents", .endpoints = CHAT | TOKENIZER},
    {"add_generation_prompt", .endpoints = CHAT | TOKENIZER},
    {"continue_final_message", .endpoints = CHAT | TOKENIZER},
    {"reasoning_effort", .endpoints = CHAT | TOKENIZER},
    {"chat_template_kwargs", .endpoints = CONVERSATIONS | TOKENIZER},
    {"tools", CHAT, are_functions, "except as a list of named functions"},
    {"tools", .endpoints = RESPONSES | MESSAGES | TOKENIZER},
    {"tool_choice", .endpoints = CONVERSATIONS | TOKENIZER},
    {"parallel_tool_calls", .endpoints = CHAT | RESPONSES},
    {"response_format", .endpoints = BOTH},
    {"structured_outputs", .endpoints = BOTH | CONVERSATIONS},
    {"json_schema", .endpoints = BOTH},
    {"regex", .endpoints = BOTH},
    {"choice", .endpoints = BOTH},

    /* Read by one API's own files. */
    {"input", .endpoints = RESPONSES},
    {"instructions", .endpoints = RESPONSES},
    {"max_output_tokens", .endpoints = RESPONSES},
    {"reasoning", .endpoints = RESPONSES},
    {"text", .endpoints = RESPONSES},
    {"system", .endpoints = MESSAGES},
    {"stop_sequences", .endpoints = MESSAGES},
    {"thinking", .endpoints = MESSAGES},
    {"thread", .endpoints = MESSAGES},
    {"output_config", .endpoints = MESSAGES},
    {"output_format", .endpoints = MESSAGES},
    {"tokens", .endpoints = TOKENIZER},
    {"return_token_strs", .endpoints = TOKENIZER},

    /* They cannot change the answer. */
    {"user", .endpoints = ALL},
    {"metadata", .endpoints = ALL},
    {"store", .endpoints = ALL},
    {"service_tier", .endpoints = ALL},
    {"safety_identifier", .endpoints = ALL},
    {"prompt_cache_key", .endpoints = ALL},
    {"prompt_cache_options", .endpoints = ALL},
    {"prompt_cache_retention", .endpoints = ALL},
    {"cache_prompt", .endpoints = ALL},
    {"keep_alive", .endpoints = ALL},
    {"request_id", .endpoints = ALL},
    {"spaces_between_special_tokens", .endpoints = ALL},
    {"prediction", .endpoints = CHAT},
    {"client_metadata", .endpoints = RESPONSES},
    {"max_tool_calls", .endpoints = RESPONSES},
    {"cache_control", .endpoints = MESSAGES},
    {"diagnostics", .endpoints = MESSAGES},
    {"inference_geo", .endpoints = MESSAGES},
    {"speed", .endpoints = MESSAGES},
    {"context_management",
     .endpoints = MESSAGES}, /* leave to shorten the prompt, which we decline */

    /* Clients send these with the values that ask for nothing. */
    {"best_of", COMPLETIONS, is_one, "except as 1"},
    {"suffix", COMPLETIONS, is_empty, "unless it is empty"},
    {"echo", CHAT, is_false, "in a chat"},
    {"modalities", CHAT, is_text_alone, "except as [\"text\"]"},
    {"functions", CHAT, is_empty, "here; use \"tools\""},
    {"function_call", CHAT, is_empty, "here; use \"tool_choice\""},
    {"priority", ALL, is_zero, "except as 0"},
    {"length_penalty", BOTH, is_one, "except as 1"},
    {"use_beam_search", BOTH, is_false, "except as false"},
    {"include_stop_str_in_output", BOTH, is_false, "except as false"},
    {"return_token_ids", BOTH, is_false, "except as false"},
    {"include_reasoning", CHAT, json_is_true, "except as true"},
    {"bad_words", BOTH, is_empty, "unless it is empty"},
    {"guided_json", BOTH, is_empty, OLD_GUIDE},
    {"guided_regex", BOTH, is_empty, OLD_GUIDE},
    {"guided_choice", BOTH, is_empty, OLD_GUIDE},
    {"top_logprobs", RESPONSES, is_zero, "here; use /v1/chat/completions"},
    {"include", RESPONSES, lacks_logprobs, "except as a list without log-probabilities"},
    {"previous_response_id", RESPONSES, is_empty, STATELESS},
    {"conversation", RESPONSES, is_empty, STATELESS},
    {"prompt", RESPONSES, is_empty, STATELESS},
    {"background", RESPONSES, is_false, "except as false"},
    {"truncation", RESPONSES, is_disabled, "except as \"disabled\""},
    {"context_management", RESPONSES, is_empty, "unless it is empty"},
    {"mcp_servers", MESSAGES, is_empty, "unless it is empty"},
    {"container", .endpoints = 0},
    {"verbosity", .endpoints = 0},
    {"moderation", .endpoints = 0},
    {"audio", .endpoints = 0},
    {"web_search_options", .endpoints = 0},
    {"truncate_prompt_tokens", .endpoints = 0},
};

/* A field that only other endpoints have is refused. */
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

bool fields_check(const json *request, api_endpoint endpoint, api_error *why) {
    const char *names[COUNT_OF(rules) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        names[i] = rules[i].name;
    if (!request_refuse_unknown(request, names, &why->error))
        return false;
    JSON_EACH (field, request)
        if (json_is_set(field) && !check_field(field, endpoint, why))
            return false;
    return true;
}
