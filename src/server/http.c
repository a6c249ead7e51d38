#include "server/http.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/numbers.h"
#include "base/thread.h"
#include "server/routes.h"

#define JSON_TYPE "application/json"

enum {
    EXTRA_CONNECTIONS = 64, /* past the limit, that get a 429; any more are just closed */
    OTHER_FILES = 256,      /* that the engine and its drivers may have open */
    BLOCK_BYTES = 1 << 15,
};

typedef struct MHD_Connection mhd_connection;

typedef struct {
    http_exchange http;
    http_status status; /* 0 until the reply has started */
    size_t sent;        /* of `http.reply` */
} request_state;

static const char *header(mhd_connection *mhd, const char *name) {
    return MHD_lookup_connection_value(mhd, MHD_HEADER_KIND, name);
}

/* No reply can say so, since a reply needs memory too. */
static void log_lack_of_memory(const server *service) {
    log_line(&service->options.callbacks, INFER_LOG_NOTE,
             "a connection failed for lack of memory, threads or open files");
}

/* The library's other messages are about clients' mistakes, and may quote a request. */
static void on_library_message(void *user, const char *format, va_list arguments) {
    (void)arguments;
    if (strstr(format, "Error allocating memory") || strstr(format, "Failed to create a") ||
        strstr(format, "system resource"))
        log_lack_of_memory(user);
}

/* ---- Replying ---- */

/* The library asks for more once the client has taken what came before. */
static ssize_t read_reply(void *user, uint64_t position, char *block, size_t room) {
    (void)position;
    request_state *self = user;
    http_exchange *http = &self->http;
    if (self->sent == http->reply.length) {
        if (!http->streaming)
            return MHD_CONTENT_READER_END_OF_STREAM;
        self->sent = 0;
        buffer_truncate(&http->reply, 0);
        connection_stop_timeout(http->client);
        if (!exchange_continue(http)) {
            log_lack_of_memory(http->service);
            return MHD_CONTENT_READER_END_WITH_ERROR;
        }
    }
    size_t length = MIN(room, http->reply.length - self->sent);
    memcpy(block, http->reply.data + self->sent, length);
    self->sent += length;
    connection_start_timeout(http->client);
    return (ssize_t)length;
}

static bool add_header(struct MHD_Response *response, const char *name, const char *value) {
    return !value || !*value || MHD_add_response_header(response, name, value) == MHD_YES;
}

static bool add_origin_headers(struct MHD_Response *response, const request_state *self,
                               mhd_connection *mhd) {
    const char *origin = header(mhd, "Origin");
    if (!origin ||
        !guards_check_origin(&self->http.service->options.guards, origin, &(api_error){0}))
        return true;
    return add_header(response, "Access-Control-Allow-Origin", origin) &&
           (self->status != HTTP_NO_CONTENT ||
            (add_header(response, "Access-Control-Allow-Methods", "GET, POST") &&
             add_header(response, "Access-Control-Allow-Headers",
                        header(mhd, "Access-Control-Request-Headers"))));
}

static bool add_headers(struct MHD_Response *response, const request_state *self,
                        mhd_connection *mhd) {
    const http_exchange *http = &self->http;
    http_status status = self->status;
    bool closes = http->client->over_limit || http->service->stopping;
    return add_header(response, "Content-Type", http->content_type) &&
           add_header(response, "X-Content-Type-Options", "nosniff") &&
           add_header(response, "Cache-Control", "no-store") &&
           (!http->streaming || add_header(response, "X-Accel-Buffering", "no")) &&
           (!closes || add_header(response, "Connection", "close")) &&
           (status != HTTP_TOO_MANY || add_header(response, "Retry-After", "1")) &&
           (status != HTTP_UNAUTHORIZED || add_header(response, "WWW-Authenticate", "Bearer")) &&
           (status != HTTP_WRONG_METHOD || add_header(response, "Allow", http->route->method)) &&
           add_origin_headers(response, self, mhd);
}

static enum MHD_Result start_reply(request_state *self, mhd_connection *mhd) {
    http_exchange *http = &self->http;
    self->status = http->reply.length > 0 || http->streaming ? HTTP_OK : HTTP_NO_CONTENT;
    if (http->failed) {
        self->status = api_error_status(&http->why);
        http->content_type = JSON_TYPE;
        exchange_format_error(http);
    }
    uint64_t size = http->streaming ? MHD_SIZE_UNKNOWN : http->reply.length;
    struct MHD_Response *response =
        MHD_create_response_from_callback(size, BLOCK_BYTES, read_reply, self, NULL);
    bool made = response && !http->reply.out_of_memory && add_headers(response, self, mhd);
    if (!made)
        log_lack_of_memory(http->service);
    bool ok = made && MHD_queue_response(mhd, self->status, response) == MHD_YES;
    MHD_destroy_response(response);
    connection_start_timeout(http->client);
    return ok ? MHD_YES : MHD_NO;
}

/* ---- Receiving ---- */

static bool is_preflight(const char *method) {
    return strcmp(method, "OPTIONS") == 0;
}

static bool check_headers(http_exchange *http, mhd_connection *mhd, const char *method) {
    const guards *rules = &http->service->options.guards;
    const route *found = http->route;
    api_error *why = &http->why;
    if (http->service->stopping)
        return REFUSE_AS(why, HTTP_UNAVAILABLE, "shutting_down", "the server is shutting down");
    if (http->client->over_limit)
        return REFUSE_AS(why, HTTP_TOO_MANY, "too_many_connections",
                         "the server has too many connections; try again shortly");
    if (!guards_check_host(rules, header(mhd, "Host"), why) ||
        !guards_check_origin(rules, header(mhd, "Origin"), why))
        return false;
    if (!found)
        return REFUSE_AS(why, HTTP_NOT_FOUND, "unknown_url",
                         "there is no such path; the base URL ends with /v1 for OpenAI's clients, "
                         "and has no path for Anthropic's");
    if (is_preflight(method))
        return true;
    if (!found->needs_no_key && !guards_check_key(rules, header(mhd, "Authorization"),
                                                  header(mhd, "x-api-key"), &http->key_index, why))
        return false;
    if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, found->method) != 0)
        return REFUSE_AS(why, HTTP_WRONG_METHOD, NULL, "%s takes %s", found->path, found->method);
    return strcmp(method, "POST") != 0 ||
           guards_check_content_type(header(mhd, "Content-Type"), why);
}

/* A body that is too large is refused at once, which closes the connection. Other refusals wait for
 * the body, and drop it: a client that is still sending might miss the reply. */
static enum MHD_Result begin(server *service, mhd_connection *mhd, const char *path,
                             const char *method, void **state) {
    connection *client =
        MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    request_state *self = client ? calloc(1, sizeof *self) : NULL;
    if (!self) {
        log_lack_of_memory(service);
        return MHD_NO;
    }
    *state = self;
    client->busy = true;
    connection_start_timeout(client);
    http_exchange *http = &self->http;
    *http = (http_exchange){service, client, route_find(path), .content_type = JSON_TYPE};
    bool fits =
        guards_check_length(&service->options.guards, header(mhd, "Content-Length"), &http->why);
    http->failed = !fits || !check_headers(http, mhd, method);
    return fits ? MHD_YES : start_reply(self, mhd);
}

static void receive_body(http_exchange *http, const char *piece, size_t length) {
    http->failed = http->failed || !guards_check_size(&http->service->options.guards,
                                                      http->body.length + length, &http->why);
    if (!http->failed)
        buffer_append(&http->body, piece, length);
}

/* Called with the headers, with each piece of the body, and once more at its end. */
static enum MHD_Result on_request(void *user, mhd_connection *mhd, const char *path,
                                  const char *method, const char *version, const char *piece,
                                  size_t *length, void **state) {
    (void)version;
    request_state *self = *state;
    if (!self)
        return begin(user, mhd, path, method, state);
    http_exchange *http = &self->http;
    if (*length > 0) {
        receive_body(http, piece, *length);
        *length = 0;
        return MHD_YES;
    }
    connection_stop_timeout(http->client);
    if (!http->failed && !is_preflight(method)) {
        http->rest = path + strlen(http->route->path);
        http->failed = !http->route->handle(http);
    }
    return start_reply(self, mhd);
}

/* The log names only the route: a raw path or an error message could hold a prompt or a key. */
static void on_request_end(void *user, mhd_connection *mhd, void **state,
                           enum MHD_RequestTerminationCode ending) {
    (void)mhd;
    server *service = user;
    request_state *self = *state;
    if (!self)
        return;
    http_exchange *http = &self->http;
    completion_close(&http->completion);
    http_status status = http->failed ? api_error_status(&http->why) : self->status;
    if (!http->failed && ending != MHD_REQUEST_TERMINATED_COMPLETED_OK)
        status = HTTP_CLIENT_LEFT;
    metrics_count_request(&service->metrics, status);
    const infer_callbacks *log = &service->options.callbacks;
    log_line(log, INFER_LOG_DETAIL, "%d %s", status,
             http->route ? http->route->path : "(unknown path)");
    if (status == HTTP_SERVER_ERROR)
        log_line(log, INFER_LOG_NOTE, "a request failed: %s", http->why.error.message);
    connection_start_timeout(http->client);
    http->client->busy = false;
    buffer_free(&http->body);
    buffer_free(&http->reply);
    free(self);
    *state = NULL;
}

static void on_connection(void *user, mhd_connection *mhd, void **state,
                          enum MHD_ConnectionNotificationCode event) {
    server *service = user;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        connections_remove(*state);
        return;
    }
    int socket = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    *state = connections_add(&service->connections, socket);
    if (!*state) {
        log_lack_of_memory(service);
        shutdown(socket, SHUT_RDWR);
    }
}

/* ---- The daemon ---- */

static bool allow_open_files(unsigned sockets, infer_error *error) {
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = MAX(files.rlim_cur, sockets + OTHER_FILES);
    return setrlimit(RLIMIT_NOFILE, &files) == 0 ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "--max-connections needs %ju open files, and the limit is %ju; see ulimit -Hn",
                (uintmax_t)files.rlim_cur, (uintmax_t)files.rlim_max);
}

struct MHD_Daemon *http_start(server *service, const listener *listening, infer_error *error) {
    unsigned sockets = (unsigned)service->connections.limit + EXTRA_CONNECTIONS;
    if (!allow_open_files(sockets, error))
        return NULL;
    // clang-format off
    struct MHD_Daemon *daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
            MHD_USE_ERROR_LOG,
        0, NULL, NULL, on_request, service,
        MHD_OPTION_EXTERNAL_LOGGER, on_library_message, service,
        MHD_OPTION_LISTEN_SOCKET, listening->socket,
        MHD_OPTION_CONNECTION_LIMIT, sockets,
        MHD_OPTION_THREAD_STACK_SIZE, (size_t)LARGE_STACK,
        MHD_OPTION_NOTIFY_COMPLETED, on_request_end, service,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, service,
        MHD_OPTION_END);
    // clang-format on
    if (!daemon)
        error_set(error, INFER_ERROR_MEMORY, "cannot start the HTTP server on %s", listening->url);
    return daemon;
}
