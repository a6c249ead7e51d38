/* The paths that use the tokenizer and the chat template, and not the engine. */
#pragma once

#include "server/routes.h"

/* As in vLLM. */
bool route_tokenize(http_exchange *http);
bool route_detokenize(http_exchange *http);
bool route_tokenizer_info(http_exchange *http);

/* The length of a prompt of the route's API, even if that is too long to run. */
bool route_count_tokens(http_exchange *http);
