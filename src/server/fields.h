/* The fields that a request may have. None that would change the answer is ever ignored. */
#pragma once

#include "base/json.h"
#include "server/api_error.h"

/* Refuses a field that is unknown, or has a value that is not supported. Null counts as absent. */
bool fields_check(const json *request, bool is_chat, api_error *why);
