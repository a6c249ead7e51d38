/* One request's outputs, collected, and the ways to show them. */
#pragma once

#include "base/buffer.h"
#include "cli/pipeline.h"

/* Start from zero. */
typedef struct {
    buffer text;
    buffer ids;      /* int32_t */
    buffer logprobs; /* the items of a JSON array */
    bool has_logprobs, is_chat;
    size_t count, prompt_tokens, cached_tokens;
    infer_finish finish; /* NONE after Ctrl-C */
} answer;

/* Reads a request to its end, or to a Ctrl-C that the console catches. With `streamed`, it prints
 * each token as it comes. */
bool answer_collect(answer *self, const pipeline *run, infer_request *request, bool streamed,
                    infer_error *error);

/* Runs a request, and prints its stream or, with --json, its object; then notes on its speed. */
bool answer_show(answer *self, const pipeline *run, const infer_request_options *options,
                 infer_error *error);

/* Appends the members of its JSON object, without the braces. */
void answer_format_json(const answer *self, buffer *out);

void answer_free(answer *self);
