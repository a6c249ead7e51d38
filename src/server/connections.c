#include "server/connections.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

connection *connections_add(connections *self, int socket) {
    connection *client = calloc(1, sizeof *client);
    if (!client)
        return NULL;
    client->all = self;
    client->socket = socket;
    connection_start_timeout(client);
    pthread_mutex_lock(&self->lock);
    client->over_limit = self->count == self->limit;
    self->count += !client->over_limit;
    LIST_INSERT_HEAD(&self->list, client, link);
    pthread_mutex_unlock(&self->lock);
    return client;
}

void connections_remove(connection *client) {
    if (!client)
        return;
    connections *self = client->all;
    pthread_mutex_lock(&self->lock);
    self->count -= !client->over_limit;
    LIST_REMOVE(client, link);
    pthread_mutex_unlock(&self->lock);
    free(client);
}

int connections_sweep(connections *self, double elapsed) {
    int busy = 0;
    self->now = self->now + elapsed;
    pthread_mutex_lock(&self->lock);
    for (connection *client = LIST_FIRST(&self->list); client; client = LIST_NEXT(client, link)) {
        if (self->now > client->deadline)
            shutdown(client->socket, SHUT_RDWR);
        busy += client->busy;
    }
    pthread_mutex_unlock(&self->lock);
    return busy;
}

void connection_start_timeout(connection *client) {
    client->deadline = client->all->now + client->all->idle_seconds;
}

void connection_stop_timeout(connection *client) {
    client->deadline = INFINITY;
}

bool connection_is_gone(const connection *client) {
    return poll(&(struct pollfd){.fd = client->socket, .events = POLLRDHUP}, 1, 0) > 0;
}
