/* The fields that a request may have. None that would change the answer is ever ignored. */
#pragma once

#include "base/json.h"
#include "server/api_error.h"

typedef enum {
    ENDPOINT_CHAT = 1,
    ENDPOINT_COMPLETIONS = 2,
    ENDPOINT_RESPONSES = 4,
    ENDPOINT_MESSAGES = 8,
    ENDPOINT_TOKENIZER = 16,
} api_endpoint;

/* Refuses a field that is unknown, or has a value that is not supported. Null counts as absent. */
bool fields_check(const json *request, api_endpoint endpoint, api_error *why);
