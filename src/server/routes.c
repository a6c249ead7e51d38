#include "server/routes.h"

#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "frontend/format.h"
#include "server/tokenizer_routes.h"

enum {
    POLL_MS = 100, /* between checks that the client is still connected */
    KEEP_ALIVE_SECONDS =
        5 /* of silence in a stream, before a comment that keeps proxies from timing out */
};

/* ---- Completions ---- */

/* The HTTP library notices a closed connection only when it writes. */
static bool advance(http_exchange *http) {
    if (connection_is_gone(http->client))
        return REFUSE_AS(&http->why, HTTP_CLIENT_LEFT, NULL, "the client closed the connection");
    return completion_advance(&http->completion, POLL_MS, &http->why);
}

static bool complete(http_exchange *http) {
    if (infer_engine_check(http->service->options.engine, &http->why.error) != INFER_OK) {
        http->why.status = HTTP_UNAVAILABLE;
        return false;
    }
    completion *running = &http->completion;
    bool ok = buffer_check(&http->body, &http->why.error) &&
              completion_start(running, http->service, http->route->api,
                               (body_source){.text = &http->body}, http->key_index, &http->why);
    buffer_free(&http->body);
    if (ok && running->request.streamed) {
        http->content_type = "text/event-stream";
        http->streaming = true;
        return true;
    }
    while (ok && running->unfinished > 0)
        ok = advance(http);
    if (ok)
        http->route->api->format_reply(&http->reply, running);
    completion_close(running);
    return ok;
}

bool exchange_continue(http_exchange *http) {
    double quiet_until = clock_seconds() + KEEP_ALIVE_SECONDS;
    while (http->reply.length == 0 && !http->reply.out_of_memory) {
        http->failed = !advance(http);
        if (http->failed)
            http->route->api->format_failure(&http->reply, &http->completion, &http->why);
        else
            http->route->api->format_events(&http->reply, &http->completion);
        if (http->reply.length == 0 && clock_seconds() > quiet_until)
            buffer_append_text(&http->reply, ": waiting\n\n");
    }
    http->streaming = !http->failed && http->completion.unfinished > 0;
    if (!http->streaming)
        completion_close(&http->completion);
    return !http->reply.out_of_memory;
}

void exchange_format_error(http_exchange *http) {
    const http_api *api = http->route ? http->route->api : NULL;
    buffer_free(&http->reply);
    (api ? api->format_error : api_error_format)(&http->reply, &http->why);
}

static bool refuse_stored(http_exchange *http) {
    return REFUSE_AS(&http->why, HTTP_NOT_FOUND, NULL, "stored responses are not supported");
}

/* ---- The server itself ---- */

static void format_model(buffer *out, const server *service, const char *name) {
    buffer_append_text(out, "{\"id\":");
    format_json_text(out, name);
    buffer_format(out, ",\"object\":\"model\",\"created\":%lld,\"owned_by\":\"infer\",",
                  (long long)service->started);
    buffer_format(out, "\"max_model_len\":%d}",
                  infer_engine_describe(service->options.engine)->max_context);
}

static bool list_models(http_exchange *http) {
    buffer_append_text(&http->reply, "{\"object\":\"list\",\"data\":[");
    name_list served = http->service->options.names;
    for (size_t i = 0; i < served.count; i++) {
        buffer_append_text(&http->reply, i ? "," : "");
        format_model(&http->reply, http->service, served.names[i]);
    }
    buffer_append_text(&http->reply, "]}");
    return true;
}

static bool show_model(http_exchange *http) {
    const server_options *options = &http->service->options;
    if (!server_has_name(options, http->rest))
        return REFUSE_AS(&http->why, HTTP_NOT_FOUND, "model_not_found",
                         "there is no such model; this server has %s", options->names.names[0]);
    format_model(&http->reply, http->service, http->rest);
    return true;
}

/* Anyone may ask, so the cause goes only to the log. */
static bool show_health(http_exchange *http) {
    if (infer_engine_check(http->service->options.engine, &http->why.error) != INFER_OK)
        return REFUSE_AS(&http->why, HTTP_UNAVAILABLE, "engine_failed",
                         "a rank has failed; see the server's log, and restart it");
    buffer_append_text(&http->reply, "{\"status\":\"ok\"}");
    return true;
}

static bool show_metrics(http_exchange *http) {
    http->content_type = "text/plain; version=0.0.4; charset=utf-8";
    metrics_format(&http->reply, &http->service->metrics, http->service->options.engine);
    return true;
}

static const route routes[] = {
    {"POST", "/v1/chat/completions", complete, .api = &CHAT_API},
    {"POST", "/v1/completions", complete, .api = &COMPLETIONS_API},
    {"POST", "/v1/responses", complete, .api = &RESPONSES_API},
    {"POST", "/v1/responses/input_tokens", route_count_tokens, .api = &RESPONSES_API},
    {"GET", "/v1/responses/", .handle = refuse_stored},
    {"POST", "/v1/messages", complete, .api = &MESSAGES_API},
    {"POST", "/v1/messages/count_tokens", route_count_tokens, .api = &MESSAGES_API},
    {"POST", "/tokenize", route_tokenize, .api = &TOKENIZER_API},
    {"POST", "/detokenize", route_detokenize, .api = &TOKENIZER_API},
    {"GET", "/tokenizer_info", .handle = route_tokenizer_info},
    {"GET", "/v1/models", .handle = list_models},
    {"GET", "/v1/models/", .handle = show_model},
    {"GET", "/health", .handle = show_health, .needs_no_key = true},
    {"GET", "/metrics", .handle = show_metrics},
};

const route *route_find(const char *path) {
    for (const route *each = routes; each < routes + COUNT_OF(routes); each++) {
        size_t length = strlen(each->path);
        if (strncmp(path, each->path, length) == 0 &&
            (path[length] == '\0' || each->path[length - 1] == '/'))
            return each;
    }
    return NULL;
}

const http_api *route_find_completion_api(const char *path) {
    const route *found = route_find(path);
    return found && found->handle == complete ? found->api : NULL;
}
