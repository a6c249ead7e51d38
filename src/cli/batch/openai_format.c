/* The lines of OpenAI's batch files. Each is an HTTP request, which the server's own code answers.
 */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/strings.h"
#include "cli/batch/line_format.h"
#include "cli/console.h"
#include "server/completion.h"
#include "server/routes.h"

#define ID_PREFIX "batch_req_"
#define VERSION "/v1"

enum { MAX_PATH_BYTES = 64 }; /* more than any route has */

/* Azure's files leave the version out. */
static const http_api *api_at(const char *url) {
    char path[MAX_PATH_BYTES];
    snprintf(path, sizeof path, "%s%s", starts_with(url, VERSION) ? "" : VERSION, url);
    return route_find_completion_api(path);
}

static const http_api *find_api(const json *request, api_error *why) {
    const json *method = json_get(request, "method");
    const char *url = json_text(json_get(request, "url"));
    const http_api *api = url ? api_at(url) : NULL;
    if (!json_is(json_get(request, "custom_id"), JSON_STRING))
        REFUSE(why, "\"custom_id\" must be a string, as this is an OpenAI batch file");
    else if (json_is_set(method) && (!json_text(method) || strcasecmp(method->text, "POST") != 0))
        REFUSE(why, "\"method\" must be \"POST\"");
    else if (!api)
        REFUSE_AS(why, HTTP_NOT_FOUND, "invalid_url",
                  "\"url\" must be /v1/chat/completions, /v1/completions, /v1/responses or "
                  "/v1/messages");
    else if (!json_is(json_get(request, "body"), JSON_OBJECT))
        REFUSE(why, "\"body\" must be an object");
    else
        return api;
    return NULL;
}

/* A file is often written for one model and run on another. Each result names the one that ran. */
static void check_model(batch_context *shared, const json *body) {
    const char *named = json_text(json_get(body, "model"));
    const server_options *options = &shared->service.options;
    if (!named || shared->warned_of_model || server_has_name(options, named))
        return;
    note("warning: the file asks for the model %.200s, and %s answers it", named,
         options->names.names[0]);
    shared->warned_of_model = true;
}

/* A batch runs on any model, and never streams. */
static bool trim_body(const json *body, json *trimmed, arena *memory, infer_error *error) {
    json *members = ARENA_NEW(memory, json, body->count, error);
    *trimmed = (json){.kind = JSON_OBJECT, .items = members};
    JSON_EACH (field, body)
        if (members && strcmp(field->key, "model") != 0 && strcmp(field->key, "stream") != 0)
            members[trimmed->count++] = *field;
    return members;
}

static bool submit(batch_job *job, batch_context *shared, const json *request, arena *scratch) {
    const http_api *api = find_api(request, &job->why);
    if (!api)
        return false;
    completion *running = calloc(1, sizeof *running);
    if (!running)
        return FAIL_MEMORY(&job->why.error);
    job->state = running;
    json body;
    check_model(shared, json_get(request, "body"));
    bool ok = trim_body(json_get(request, "body"), &body, scratch, &job->why.error) &&
              completion_start(running, &shared->service, api, (body_source){.tree = &body}, 0,
                               &job->why);
    job->sequences = running->count;
    return ok;
}

static bool wait_for_completion(batch_job *job, const batch_context *shared) {
    (void)shared;
    completion *running = job->state;
    while (running->unfinished > 0)
        if (!completion_advance(running, -1, &job->why))
            return false;
    job->new_tokens = running->usage.completion;
    return true;
}

/* Some programs look for a failure in the status, and others in "error", so both show it. */
static void format_result(buffer *out, batch_job *job, const batch_context *shared, bool failed) {
    (void)shared;
    completion *running = job->state;
    buffer_format(out, "%s%s\",\"custom_id\":%s,", OPENAI_FORMAT.first_bytes, job->hash.text,
                  job->id.length > 0 ? job->id.data : "null");
    buffer_format(out, "\"response\":{\"status_code\":%d,\"request_id\":\"req_%s\",\"body\":",
                  failed ? api_error_status(&job->why) : HTTP_OK, job->hash.text);
    if (!failed) {
        running->request.api->format_reply(out, running);
        buffer_append_text(out, "},\"error\":null}");
        return;
    }
    api_error_format(out, &job->why);
    buffer_append_text(out, "},");
    api_error_format_member(out, &job->why);
    buffer_append_text(out, "}");
}

static void close_job(batch_job *job) {
    if (job->state)
        completion_close(job->state);
    free(job->state);
}

static bool answers(const json *result, size_t line, line_hash hash) {
    (void)line;
    const char *id = json_text(json_get(result, "id"));
    return id && starts_with(id, ID_PREFIX) && strcmp(id + strlen(ID_PREFIX), hash.text) == 0;
}

const line_format OPENAI_FORMAT = {
    .id_key = "custom_id",
    .first_bytes = "{\"id\":\"" ID_PREFIX,
    .needs_text = true,
    .submit = submit,
    .wait = wait_for_completion,
    .format_result = format_result,
    .close = close_job,
    .answers = answers,
};
