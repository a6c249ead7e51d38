/* One request's outputs, collected, and the ways to show them. */
#pragma once

#include "base/buffer.h"
#include "cli/loader.h"

/* Start from zero. */
typedef struct {
    buffer text;
    buffer ids;      /* int32_t */
    buffer logprobs; /* the items of a JSON array */
    bool has_logprobs, is_chat;
    size_t count, prompt_tokens, cached_tokens;
    infer_finish finish; /* NONE after Ctrl-C */
} request_output;

/* Reads a request to its end, or to a Ctrl-C that the console catches. With `streamed`, it prints
 * each token as it comes. */
bool output_collect(request_output *self, const loader *llm, infer_request *request, bool streamed,
                    infer_error *error);

/* Runs a request, and prints its stream or, with --json, its object; then notes on its speed. */
bool output_show(request_output *self, const loader *llm, const infer_request_options *options,
                 infer_error *error);

/* Appends the members of its JSON object, without the braces. */
void output_format_json(const request_output *self, buffer *out);

void output_free(request_output *self);
