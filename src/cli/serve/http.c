#include "cli/serve/http.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/numbers.h"
#include "cli/console.h"
#include "cli/serve/routes.h"

#define JSON_TYPE "application/json"

enum {
    SURPLUS_CONNECTIONS = 64, /* past the limit, that get a 429; any more are just closed */
    OTHER_FILES = 256,        /* that the engine and its drivers may have open */
    BLOCK_BYTES = 1 << 15,
};

typedef struct MHD_Connection wire;

typedef struct {
    exchange call;
    http_status status; /* 0 until the reply has started */
    size_t sent;        /* of `call.reply` */
} transfer;

static const char *header(wire *line, const char *name) {
    return MHD_lookup_connection_value(line, MHD_HEADER_KIND, name);
}

/* No reply can say so, since a reply needs memory too. */
static void log_lack_of_memory(void) {
    note("a connection was closed for lack of memory");
}

/* The library's other messages are about clients' mistakes, and may quote a request. */
static void on_library_message(void *user, const char *format, va_list arguments) {
    (void)user, (void)arguments;
    static const char *const signs[] = {"Error allocating memory", "Failed to create a",
                                        "system resource"};
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (strstr(format, signs[i])) {
            note("a connection failed for lack of memory, threads or open files");
            return;
        }
    }
}

/* ---- Replying ---- */

/* The library asks for more once the client has taken what came before. */
static ssize_t read_reply(void *user, uint64_t position, char *block, size_t room) {
    (void)position;
    transfer *self = user;
    exchange *call = &self->call;
    if (self->sent == call->reply.length) {
        if (!call->streaming)
            return MHD_CONTENT_READER_END_OF_STREAM;
        self->sent = 0;
        buffer_truncate(&call->reply, 0);
        connection_stop_clock(call->client);
        if (!exchange_continue(call)) {
            log_lack_of_memory();
            return MHD_CONTENT_READER_END_WITH_ERROR;
        }
    }
    size_t length = MIN(room, call->reply.length - self->sent);
    memcpy(block, call->reply.data + self->sent, length);
    self->sent += length;
    connection_start_clock(call->client);
    return (ssize_t)length;
}

static bool add_header(struct MHD_Response *response, const char *name, const char *value) {
    return !value || !*value || MHD_add_response_header(response, name, value) == MHD_YES;
}

static bool add_origin_headers(struct MHD_Response *response, const transfer *self, wire *line) {
    const char *origin = header(line, "Origin");
    if (!origin || !guards_check_origin(&self->call.service->guards, origin, &(fault){0}))
        return true;
    return add_header(response, "Access-Control-Allow-Origin", origin) &&
           (self->status != HTTP_NO_CONTENT ||
            (add_header(response, "Access-Control-Allow-Methods", "GET, POST") &&
             add_header(response, "Access-Control-Allow-Headers",
                        header(line, "Access-Control-Request-Headers"))));
}

static bool add_headers(struct MHD_Response *response, const transfer *self, wire *line) {
    const exchange *call = &self->call;
    http_status status = self->status;
    bool closes = call->client->surplus || call->service->stopping;
    return add_header(response, "Content-Type", call->content_type) &&
           add_header(response, "X-Content-Type-Options", "nosniff") &&
           add_header(response, "Cache-Control", "no-store") &&
           (!call->streaming || add_header(response, "X-Accel-Buffering", "no")) &&
           (!closes || add_header(response, "Connection", "close")) &&
           (status != HTTP_TOO_MANY || add_header(response, "Retry-After", "1")) &&
           (status != HTTP_UNAUTHORIZED || add_header(response, "WWW-Authenticate", "Bearer")) &&
           (status != HTTP_WRONG_METHOD || add_header(response, "Allow", call->route->method)) &&
           add_origin_headers(response, self, line);
}

static enum MHD_Result start_reply(transfer *self, wire *line) {
    exchange *call = &self->call;
    self->status = call->reply.length > 0 || call->streaming ? HTTP_OK : HTTP_NO_CONTENT;
    if (call->failed) {
        self->status = fault_status(&call->why);
        call->content_type = JSON_TYPE;
        buffer_free(&call->reply);
        fault_format(&call->reply, &call->why);
    }
    uint64_t size = call->streaming ? MHD_SIZE_UNKNOWN : call->reply.length;
    struct MHD_Response *response =
        MHD_create_response_from_callback(size, BLOCK_BYTES, read_reply, self, NULL);
    bool made = response && !call->reply.out_of_memory && add_headers(response, self, line);
    if (!made)
        log_lack_of_memory();
    bool ok = made && MHD_queue_response(line, self->status, response) == MHD_YES;
    MHD_destroy_response(response);
    connection_start_clock(call->client);
    return ok ? MHD_YES : MHD_NO;
}

/* ---- Receiving ---- */

static bool is_preflight(const char *method) {
    return strcmp(method, "OPTIONS") == 0;
}

static bool check_headers(exchange *call, wire *line, const char *method) {
    const guards *rules = &call->service->guards;
    const route *found = call->route;
    fault *why = &call->why;
    if (call->service->stopping)
        return REFUSE_AS(why, HTTP_UNAVAILABLE, "shutting_down", "the server is shutting down");
    if (call->client->surplus)
        return REFUSE_AS(why, HTTP_TOO_MANY, "too_many_connections",
                         "the server has too many connections; try again shortly");
    if (!guards_check_host(rules, header(line, "Host"), why) ||
        !guards_check_origin(rules, header(line, "Origin"), why))
        return false;
    if (!found)
        return REFUSE_AS(why, HTTP_NOT_FOUND, "unknown_url",
                         "there is no such path; the base URL for a client ends with /v1");
    if (is_preflight(method))
        return true;
    if (!found->needs_no_key && !guards_check_key(rules, header(line, "Authorization"), why))
        return false;
    if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, found->method) != 0)
        return REFUSE_AS(why, HTTP_WRONG_METHOD, NULL, "%s takes %s", found->path, found->method);
    return strcmp(method, "POST") != 0 ||
           guards_check_content_type(header(line, "Content-Type"), why);
}

/* A body that is too large is refused at once, which closes the connection. Other refusals wait for
 * the body, and drop it: a client that is still sending might miss the reply. */
static enum MHD_Result begin(server *service, wire *line, const char *path, const char *method,
                             void **state) {
    connection *client =
        MHD_get_connection_info(line, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    transfer *self = client ? calloc(1, sizeof *self) : NULL;
    if (!self) {
        log_lack_of_memory();
        return MHD_NO;
    }
    *state = self;
    client->busy = true;
    connection_start_clock(client);
    exchange *call = &self->call;
    *call = (exchange){service, client, route_find(path), .content_type = JSON_TYPE};
    bool fits = guards_check_length(&service->guards, header(line, "Content-Length"), &call->why);
    call->failed = !fits || !check_headers(call, line, method);
    return fits ? MHD_YES : start_reply(self, line);
}

static void take_piece(exchange *call, const char *piece, size_t length) {
    call->failed = call->failed || !guards_check_size(&call->service->guards,
                                                      call->body.length + length, &call->why);
    if (!call->failed)
        buffer_append(&call->body, piece, length);
}

/* Called with the headers, with each piece of the body, and once more at its end. */
static enum MHD_Result on_request(void *user, wire *line, const char *path, const char *method,
                                  const char *version, const char *piece, size_t *length,
                                  void **state) {
    (void)version;
    transfer *self = *state;
    if (!self)
        return begin(user, line, path, method, state);
    exchange *call = &self->call;
    if (*length > 0) {
        take_piece(call, piece, *length);
        *length = 0;
        return MHD_YES;
    }
    connection_stop_clock(call->client);
    if (!call->failed && !is_preflight(method)) {
        call->rest = path + strlen(call->route->path);
        call->failed = !call->route->handle(call);
    }
    return start_reply(self, line);
}

/* The log has only what the server chose: a path or a refusal could hold a prompt or a key. */
static void on_request_end(void *user, wire *line, void **state,
                           enum MHD_RequestTerminationCode ending) {
    (void)line;
    server *service = user;
    transfer *self = *state;
    if (!self)
        return;
    exchange *call = &self->call;
    job_close(&call->work);
    http_status status = call->failed ? fault_status(&call->why) : self->status;
    if (!call->failed && ending != MHD_REQUEST_TERMINATED_COMPLETED_OK)
        status = HTTP_CLIENT_LEFT;
    metrics_count_request(&service->metrics, status);
    detail("%d %s", status, call->route ? call->route->path : "(unknown path)");
    if (status == HTTP_SERVER_ERROR)
        note("a request failed: %s", call->why.error.message);
    connection_start_clock(call->client);
    call->client->busy = false;
    buffer_free(&call->body);
    buffer_free(&call->reply);
    free(self);
    *state = NULL;
}

static void on_connection(void *user, wire *line, void **state,
                          enum MHD_ConnectionNotificationCode event) {
    server *service = user;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        connections_remove(*state);
        return;
    }
    int socket = MHD_get_connection_info(line, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    *state = connections_add(&service->connections, socket);
    if (!*state) {
        log_lack_of_memory();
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

http_daemon *http_start(server *service, const listener *door, infer_error *error) {
    unsigned sockets = (unsigned)service->connections.limit + SURPLUS_CONNECTIONS;
    if (!allow_open_files(sockets, error))
        return NULL;
    // clang-format off
    http_daemon *daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
            MHD_USE_ERROR_LOG,
        0, NULL, NULL, on_request, service,
        MHD_OPTION_EXTERNAL_LOGGER, on_library_message, NULL,
        MHD_OPTION_LISTEN_SOCKET, door->socket,
        MHD_OPTION_CONNECTION_LIMIT, sockets,
        MHD_OPTION_NOTIFY_COMPLETED, on_request_end, service,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, service,
        MHD_OPTION_END);
    // clang-format on
    if (!daemon)
        error_set(error, INFER_ERROR_MEMORY, "cannot start the HTTP server on %s", door->url);
    return daemon;
}

void http_stop_accepting(http_daemon *daemon) {
    MHD_quiesce_daemon(daemon);
}

void http_stop(http_daemon *daemon) {
    MHD_stop_daemon(daemon);
}
