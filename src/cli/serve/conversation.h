/* From a chat request to its prompt. */
#pragma once

#include "cli/prompt.h"

#define REQUEST_NAME "request" /* in errors */

bool conversation_encode(pipeline *run, const json *chat, arena *memory, token_list *prompt,
                         infer_error *error);
