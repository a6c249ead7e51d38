/* Collects one request's outputs, and prints them. */
#pragma once

#include "base/buffer.h"
#include "cli/loader.h"

/* Start from zero. */
typedef struct {
    buffer text;
    buffer ids;      /* int32_t */
    buffer logprobs; /* the items of a JSON array */
    bool has_logprobs;
    bool content_only;    /* it has a format, which the whole text should follow */
    infer_markup *markup; /* these two are NULL unless it is a chat's */
    infer_reply *parsed;
    size_t count, prompt_tokens, cached_tokens, draft_tokens, accepted_tokens;
    infer_finish finish; /* NONE after Ctrl-C */
} request_result;

/* Gives a request's options their markup, if the prompt is a chat's. It needs no engine. */
bool result_prepare(request_result *self, const loader *llm, token_list prompt,
                    infer_request_options *options, infer_error *error);

/* Reads a request to its end, or to a Ctrl-C that the console catches. With `streamed`, it prints
 * each token as it comes. */
bool result_collect(request_result *self, const loader *llm, infer_request *request, bool streamed,
                    infer_error *error);

/* Runs a request, and prints its stream or, with --json, its object; then notes on its speed. */
bool result_show(request_result *self, const loader *llm, const infer_request_options *options,
                 infer_error *error);

/* Appends the members of its JSON object, without the braces. */
void result_format_json(const request_result *self, buffer *out);

void result_free(request_result *self);
