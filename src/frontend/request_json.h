/* Requests as JSON objects, with OpenAI's field names and vLLM's for what OpenAI lacks.
 * A bad field is an INFER_ERROR_ARGUMENT whose message starts with the field's name in quotes.
 * The options borrow from `memory`. */
#pragma once

#include "frontend/prompt_encoder.h"

/* Overrides `options` with these fields, unless they are null:
 *
 *     max_tokens, max_completion_tokens, temperature, top_k, top_p, min_p, repetition_penalty,
 *     presence_penalty, frequency_penalty, logit_bias, seed, stop, ignore_eos, logprobs,
 *     top_logprobs, min_tokens, stop_token_ids, skip_special_tokens, cache_salt
 *
 * `logprobs` is a count, or a boolean with the count in `top_logprobs`. */
bool request_read_options(const json *request, arena *memory, infer_request_options *options,
                          infer_error *error);

/* Reads "prompt_logprobs", which gives -1 if it is absent. */
bool request_read_prompt_logprobs(const json *request, int *likeliest, infer_error *error);

enum { MAX_COMPLETIONS = 128 }; /* of one request: `n` times its prompts */

/* Reads "n", which gives 1 if it is absent or wrong. */
bool request_read_choice_count(const json *request, int *count, infer_error *error);
/* Each of a seeded request's choices has a seed of its own. */
int64_t request_choice_seed(int64_t seed, int index);

/* Refuses any field but those above and `others`, which ends with NULL. A null field is absent. */
bool request_refuse_unknown(const json *request, const char *const *others, infer_error *error);

/* Takes a field that lists token ids as the prompt. */
bool request_read_tokens(const json *field, arena *memory, token_list *prompt, infer_error *error);

/* The options for one prompt of the command or of Python. A max_tokens of -1 takes their default.
 */
infer_request_options request_for_prompt(const infer_request_options *defaults, token_list prompt);
/* Whether a chat's text is its content alone, as all of the text should follow its constraint. */
bool request_shows_only_content(const infer_request_options *options, token_list prompt);

/* Reads whichever one of these is set: OpenAI's response_format, vLLM's structured_outputs, and
 * json_schema, regex and choice, which are named after the flags. The options also borrow from the
 * request. Their `name` is the field in quotes, or NULL if none asks for a constraint. */
bool request_read_constraint(const json *request, arena *memory, infer_constraint_options *options,
                             infer_error *error);
