/* The open connections, each with a deadline for its client to send or to read.
 * libmicrohttpd's own timeout will not do: every byte restarts it, so a trickle lasts for ever, and
 * it runs on while the client waits for the model. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

typedef struct connection {
    LIST_ENTRY(connection) link;
    struct connections *all;
    int socket;
    bool over_limit;  /* it came when the limit had been reached */
    atomic_bool busy; /* from a request's headers to the end of its reply */
    _Atomic double deadline;
} connection;

typedef struct connections {
    pthread_mutex_t lock;
    LIST_HEAD(, connection) list;
    int limit, count; /* not counting those over the limit */
    int idle_seconds;
    _Atomic double now; /* advanced by sweeps, so time spent suspended does not count */
} connections;

/* NULL for a lack of memory. Remove a connection before its socket is closed. */
connection *connections_add(connections *self, int socket);
void connections_remove(connection *client);

/* Moves the clock on, closes those past their deadline, and returns how many are busy. */
int connections_sweep(connections *self, double elapsed);

/* The timeout runs only while the server waits for the client. */
void connection_start_timeout(connection *client);
void connection_stop_timeout(connection *client);

bool connection_is_gone(const connection *client);
