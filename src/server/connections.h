/* The open connections, each with a deadline for whatever the server awaits from its client.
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
    int limit, count; /* not counting surplus ones */
    int idle_seconds;
    _Atomic double now; /* counted in sweeps, so no client is blamed for a suspended server */
} connections;

/* NULL for a lack of memory. Remove a connection before its socket is closed. */
connection *connections_add(connections *self, int socket);
void connections_remove(connection *client);

/* Moves the clock on, cuts off those past their deadline, and returns how many are busy. */
int connections_sweep(connections *self, double elapsed);

/* It is the client's turn, to send or to read; or it is the server's. */
void connection_start_timeout(connection *client);
void connection_stop_timeout(connection *client);

bool connection_is_gone(const connection *client);
