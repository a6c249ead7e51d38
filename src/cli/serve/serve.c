/* `infer serve`: starts the server, watches over it, and stops it. */
#include <ctype.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/sampling.h"
#include "cli/serve/http.h"

#define DEFAULT_HOST "127.0.0.1"
#define DEFAULT_MAX_BODY (4 * MEBIBYTE)
#define SWEEP_SECONDS 0.05

enum {
    DEFAULT_PORT = 8000,
    DEFAULT_SEQUENCES = 32,
    DEFAULT_QUEUE = 256,
    DEFAULT_CONNECTIONS = 512,
    DEFAULT_IDLE_SECONDS = 60,
    PARSERS = 4,
};

static const struct timespec SWEEP_PERIOD = {.tv_nsec = (long)(SWEEP_SECONDS * 1e9)};

static atomic_bool terminated;

static void on_terminate(int number) {
    (void)number;
    terminated = true;
}

static guards choose_guards(const settings *asked) {
    const char *key = asked->api_key ? asked->api_key : getenv("INFER_API_KEY");
    return (guards){.key = key,
                    .host = asked->host ? asked->host : DEFAULT_HOST,
                    .hosts = asked->allowed_hosts,
                    .origins = asked->allowed_origins,
                    .max_body = asked->max_body ? asked->max_body : DEFAULT_MAX_BODY};
}

/* A key that was read from a file may have kept its line end, and then no client could send it. */
static bool check_key(const char *key, infer_error *error) {
    if (key && !*key) /* as a script leaves it when the secret is missing */
        return FAIL(
            error, INFER_ERROR_ARGUMENT,
            "INFER_API_KEY or --api-key is empty; give a key, or unset it to serve with none");
    while (key && isgraph((unsigned char)*key))
        key++;
    return !key || !*key ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "INFER_API_KEY or --api-key must be one ASCII word, with no space or line end");
}

/* A browser sends no path, so an origin with one, or with no scheme, would match nothing. */
static bool check_origins(value_list allowed, infer_error *error) {
    const char *const *origins = allowed.items;
    for (size_t i = 0; i < allowed.count; i++) {
        const char *host = strstr(origins[i], "://");
        bool is_word = strcmp(origins[i], "*") == 0 || strcmp(origins[i], "null") == 0;
        if (host ? strchr(host + strlen("://"), '/') != NULL : !is_word)
            return FAIL(error, INFER_ERROR_ARGUMENT,
                        "--allow-origin takes a scheme and a host with no slash after it, such as "
                        "https://app.example, not \"%.200s\"",
                        origins[i]);
    }
    return true;
}

static bool check_exposure(const server *self, const listener *door, infer_error *error) {
    if (self->guards.key || listener_is_loopback(door))
        return true;
    if (!self->run->asked->no_api_key)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "other machines can reach --host %s; set INFER_API_KEY or --api-key, or let "
                    "anyone in with --no-api-key",
                    self->guards.host);
    note("warning: anyone who can reach --host %s may use the model", self->guards.host);
    return true;
}

/* The socket comes before the weights, so that a port in use does not cost a load. */
static bool prepare(server *self, listener *door, infer_error *error) {
    pipeline *run = self->run;
    const settings *asked = run->asked;
    if (!listener_resolve(door, self->guards.host, given_or(asked->port, DEFAULT_PORT), error) ||
        !check_key(self->guards.key, error) || !check_origins(self->guards.origins, error) ||
        !check_exposure(self, door, error) || !pipeline_open_plan(run, error) ||
        !pipeline_open_chat(run, false, error) || !listener_open(door, error))
        return false;
    infer_engine_options options = pipeline_engine_options(run);
    options.max_sequences = given_or(asked->max_sequences, DEFAULT_SEQUENCES);
    if (!pipeline_open_engine(run, &options, ANY_CONTEXT, error))
        return false;
    self->defaults = sampling_defaults(run);
    self->defaults.logprobs = -1; /* they change the shape of a reply, so only a client can ask */
    self->model_name = asked->served_name ? asked->served_name : run->name;
    self->capacity = infer_engine_describe(run->engine)->max_sequences +
                     given_or(asked->max_queue, DEFAULT_QUEUE);
    return true;
}

/* After a rank has failed the server stays up, so that /health can say so. */
static void watch(server *self) {
    bool healthy = true;
    while (!terminated) {
        nanosleep(&SWEEP_PERIOD, NULL);
        connections_sweep(&self->connections, SWEEP_SECONDS);
        infer_error failure;
        if (healthy && infer_engine_check(self->run->engine, &failure) != INFER_OK) {
            note("no request can run until a restart: %s", failure.message);
            healthy = false;
        }
    }
}

static bool serve(server *self, const listener *door, infer_error *error) {
    http_daemon *daemon = http_start(self, door, error);
    if (!daemon)
        return false;
    /* A second signal finds the default action, and ends the process. */
    struct sigaction once = {.sa_handler = on_terminate, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGTERM, &once, NULL);
    pipeline_note_load(self->run);
    note("serving %s at %s/v1", self->model_name, door->url);
    watch(self);

    self->stopping = true;
    http_stop_accepting(daemon);
    listener_stop(door);
    note("stopping once the running requests have finished");
    while (connections_sweep(&self->connections, SWEEP_SECONDS) > 0)
        nanosleep(&SWEEP_PERIOD, NULL);
    http_stop(daemon);
    return infer_engine_check(self->run->engine, error) == INFER_OK;
}

bool run_serve(const settings *asked, infer_error *error) {
    /* Connections are threads that come and go. Given many heaps, each would in time grow to hold
     * the busiest moment. */
    mallopt(M_ARENA_MAX, 1);
    pipeline run = {.asked = asked, .samples = true};
    server self = {
        .run = &run,
        .started = time(NULL),
        .guards = choose_guards(asked),
        .admission = PTHREAD_MUTEX_INITIALIZER,
        .connections = {.lock = PTHREAD_MUTEX_INITIALIZER,
                        .limit = given_or(asked->max_connections, DEFAULT_CONNECTIONS),
                        .idle_seconds = given_or(asked->idle_seconds, DEFAULT_IDLE_SECONDS)},
        .metrics = {.lock = PTHREAD_MUTEX_INITIALIZER},
    };
    sem_init(&self.parsers, 0, PARSERS);
    listener door;
    bool ok = prepare(&self, &door, error) && serve(&self, &door, error);
    listener_close(&door);
    sem_destroy(&self.parsers);
    pipeline_close(&run);
    return ok;
}
