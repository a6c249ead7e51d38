/* What the Python package needs in C. It reads a request's fields with the command's own code, and
 * gathers a reply's tokens without the GIL, so that no Python runs for each token or on a thread of
 * the engine. The package calls infer.h itself for all the rest. */
#pragma once

#include "infer.h"

/* Closes `*handle` and clears it. No Python signal handler can run between the two. */
void glue_release(void (*close)(void *handle), void **handle);

/* Reads bytes, or else tokens, as the command's flags do. */
bool glue_parse_quantity(const char *text, bool is_size, uint64_t *number);

/* Compiles what the JSON object `fields` asks for, and gives NULL if that is nothing. */
infer_status glue_constraint_create(const char *fields, size_t length,
                                    infer_constraint **constraint, infer_error *error);

typedef struct {
    infer_engine *engine;
    const infer_model *model;
    const infer_tokenizer *tokenizer; /* needed for a text */
    const infer_chat *chat;           /* needed for a conversation */
} glue_source;

/* A request and its reply so far. The pointers last until the next glue_request_read. */
typedef struct {
    int choice_count; /* its "n" */
    const int32_t *prompt, *tokens;
    size_t prompt_count, token_count;
    const char *text; /* as the command prints it */
    size_t text_length;
    /* For each token: itself, and then the likeliest. A width of 0 means that none were wanted. */
    const infer_choice *scores, *prompt_scores;
    int score_width, prompt_score_width;
    const int32_t *prompt_ranks;
    const infer_output *last;      /* NULL before the first */
    const infer_reply_info *reply; /* NULL unless it is a chat's */
    const char *warning;           /* or NULL */
} glue_request;

/* `fields` is a line of `infer --prompts`, except that its "prompt" is always text to continue, and
 * that it may have "system" and "do_sample". This submits choice `index` of its "n". `constraint`
 * may be NULL. So may `logits`, which otherwise gets [prompt tokens][vocabulary] before the reply
 * ends. */
infer_status glue_request_submit(const glue_source *source, const char *fields, size_t length,
                                 const infer_constraint *constraint, int index, float *logits,
                                 glue_request **request, infer_error *error);

/* Reads one output, or with `whole` all of them. Gives INFER_TIMEOUT if `timeout_ms` pass first. */
infer_status glue_request_read(glue_request *request, bool whole, int timeout_ms,
                               infer_error *error);

/* Both take NULL. */
void glue_request_cancel(glue_request *request);
void glue_request_close(glue_request *request);

/* Gives the ids that glue_request_submit would send. Release them with infer_free. */
infer_status glue_tokens_encode(const glue_source *source, const char *fields, size_t length,
                                int32_t **tokens, size_t *count, infer_error *error);
