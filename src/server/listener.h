/* The address and the socket that the server listens on. */
#pragma once

#include <netdb.h>

#include "base/error.h"

typedef struct {
    struct addrinfo *address;
    int socket; /* -1 until it listens */
    char url[NI_MAXHOST + NI_MAXSERV + sizeof "http://[]:"];
} listener;

/* Takes the host's first address. Close the listener whether or not this fails. */
bool listener_resolve(listener *self, const char *host, int port, infer_error *error);
bool listener_is_loopback(const listener *self);

/* With port 0 the system chooses one, which `url` then shows. */
bool listener_open(listener *self, infer_error *error);

/* Refuses new connections, and keeps the socket's number for whoever still polls it. */
void listener_stop(const listener *self);
void listener_close(listener *self);
