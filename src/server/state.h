/* What the connections of a running server share. */
#pragma once

#include <semaphore.h>

#include "server/connections.h"
#include "server/metrics.h"
#include "server/server.h"

typedef struct {
    server_options options;
    time_t started;
    int capacity; /* sequences, running and waiting */

    sem_t parsers; /* parsed JSON is many times its text's size, so few are made at once */
    pthread_mutex_t admission; /* makes checking the queue's room and joining it atomic */
    connections connections;
    metrics metrics;
    atomic_bool stopping;
} server;

/* After this, completions may start, with or without HTTP. */
void server_init(server *self, const server_options *options);
void server_destroy(server *self);
