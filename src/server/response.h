/* A completion's output, as OpenAI's JSON. What is written is removed from the completion. */
#pragma once

#include "server/completion.h"

/* For a completion that has finished. */
void response_format(buffer *out, completion *self);

/* Appends a server-sent event for each choice with new output. At the end it adds the usage, if
 * that was asked for, and [DONE]. */
void response_format_events(buffer *out, completion *self);

/* The last event of a stream that failed. */
void response_format_failure(buffer *out, const api_error *why);
