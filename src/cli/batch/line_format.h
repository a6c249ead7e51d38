/* What tells one format of requests and results from another. */
#pragma once

#include "cli/batch/lines.h"
#include "cli/loader.h"
#include "server/api_error.h"
#include "server/state.h"

/* What the lines of a file share. */
typedef struct {
    loader *llm;
    server service; /* for OpenAI's lines; all take its default options */
    bool to_file;
    bool warned_of_model;
} batch_context;

/* One line, from its submission to its result. */
typedef struct {
    size_t line;
    line_hash hash;
    buffer id; /* as JSON; empty if the line has none */
    bool submitted;
    int sequences;
    size_t new_tokens;
    api_error why;
    void *state; /* the format's own; may be NULL */
} batch_job;

typedef struct {
    const char *id_key;      /* the field that a result repeats from its request */
    const char *first_bytes; /* of every result */
    bool needs_text;         /* every result has some, so the tokenizer is required */

    /* `scratch` holds the request, and lasts only for the call. */
    bool (*submit)(batch_job *job, batch_context *shared, const json *request, arena *scratch);
    /* Waits for a job that was submitted. */
    bool (*wait)(batch_job *job, const batch_context *shared);
    void (*format_result)(buffer *out, batch_job *job, const batch_context *shared, bool failed);
    /* Stops whatever still runs, and frees the state. */
    void (*close)(batch_job *job);

    /* Whether a stored result may be that of this line. The ids are compared already. */
    bool (*answers)(const json *result, size_t line, line_hash hash);
} line_format;

extern const line_format OWN_FORMAT, OPENAI_FORMAT;
