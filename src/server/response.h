/* A job's results, as OpenAI's JSON. Whatever is written leaves the job. */
#pragma once

#include "server/completion.h"

/* For a job that has finished. */
void response_format(buffer *out, completion *self);

/* Appends a server-sent event for each choice that has news. Once the job has finished, it adds the
 * usage, if that was asked for, and the stream's end. */
void response_format_events(buffer *out, completion *self);

/* The last event of a stream that failed. */
void response_format_failure(buffer *out, const api_error *why);
