#include "server/http.h"

#define SWEEP_SECONDS 0.05

enum { PARSERS = 4 };

static const struct timespec SWEEP_PERIOD = {.tv_nsec = (long)(SWEEP_SECONDS * 1e9)};

static void wait_for_stop(server *self) {
    bool healthy = true;
    while (!*self->options.stop) {
        nanosleep(&SWEEP_PERIOD, NULL);
        connections_sweep(&self->connections, SWEEP_SECONDS);
        infer_error failure;
        if (healthy && infer_engine_check(self->options.engine, &failure) != INFER_OK) {
            if (self->options.stops_on_failure)
                return;
            log_line(&self->options.callbacks, INFER_LOG_NOTE,
                     "no request can run until a restart: %s", failure.message);
            healthy = false;
        }
    }
}

static bool serve(server *self, const listener *listening, infer_error *error) {
    const infer_callbacks *log = &self->options.callbacks;
    struct MHD_Daemon *daemon = http_start(self, listening, error);
    if (!daemon)
        return false;
    log_line(log, INFER_LOG_NOTE, "serving %s at %s/v1", self->options.names.names[0],
             listening->url);
    wait_for_stop(self);
    self->stopping = true;
    MHD_quiesce_daemon(daemon); /* accepts no more, and leaves the socket to the listener */
    listener_stop(listening);
    log_line(log, INFER_LOG_NOTE, "stopping once the running requests have finished");
    while (connections_sweep(&self->connections, SWEEP_SECONDS) > 0)
        nanosleep(&SWEEP_PERIOD, NULL);
    MHD_stop_daemon(daemon);
    return infer_engine_check(self->options.engine, error) == INFER_OK;
}

void server_init(server *self, const server_options *options) {
    *self = (server){
        .options = *options,
        .started = time(NULL),
        .capacity = infer_engine_describe(options->engine)->max_sequences + options->max_queue,
        .admission = PTHREAD_MUTEX_INITIALIZER,
        .connections = {.lock = PTHREAD_MUTEX_INITIALIZER,
                        .limit = options->max_connections,
                        .idle_seconds = options->idle_seconds},
        .metrics = {.lock = PTHREAD_MUTEX_INITIALIZER},
    };
    sem_init(&self->parsers, 0, PARSERS);
}

void server_destroy(server *self) {
    sem_destroy(&self->parsers);
}

bool server_run(const server_options *options, const listener *listening, infer_error *error) {
    server self;
    server_init(&self, options);
    bool ok = serve(&self, listening, error);
    server_destroy(&self);
    return ok;
}
