/* An HTTP server with OpenAI's and Anthropic's APIs. Each connection has a thread, on which a
 * request goes through:
 *
 *     http -> guards -> routes -> request_body, and its API's *_request -> protocol (the options)
 *          -> completion (the engine) -> choice -> blocks -> its API's *_reply */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "frontend/prompt_encoder.h"
#include "server/guards.h"
#include "server/listener.h"

typedef struct {
    infer_engine *engine;
    const infer_model *model;
    name_list names; /* that requests may use; replies have the first */
    prompt_encoder encoder;
    const char *template_folder; /* kept out of the errors that clients see */
    infer_request_options defaults;
    guards guards;
    int max_queue, max_connections, idle_seconds;
    infer_callbacks callbacks; /* `log` is called from any thread */
    const atomic_bool *stop;   /* once it is set, the running requests finish and no more start */
    bool stops_on_failure; /* of the engine; otherwise it stays up, so that /health can say so */
} server_options;

static inline bool server_has_name(const server_options *options, const char *name) {
    for (size_t i = 0; i < options->names.count; i++)
        if (strcmp(name, options->names.names[i]) == 0)
            return true;
    return false;
}

/* Serves on an open listener until it is stopped. Fails if the engine failed on the way. */
bool server_run(const server_options *options, const listener *listening, infer_error *error);
