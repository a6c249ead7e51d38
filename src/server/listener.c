#include "server/listener.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void write_url(listener *self) {
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getnameinfo(self->address->ai_addr, self->address->ai_addrlen, host, sizeof host, port,
                sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(self->url, sizeof self->url, strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s",
             host, port);
}

bool listener_resolve(listener *self, const char *host, int port, infer_error *error) {
    *self = (listener){.socket = -1};
    char service[NI_MAXSERV];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int failure = getaddrinfo(host, service, &hints, &self->address);
    if (failure)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--host %s: %s", host, gai_strerror(failure));
    write_url(self);
    return true;
}

bool listener_is_loopback(const listener *self) {
    const void *address = self->address->ai_addr;
    if (self->address->ai_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    in_addr_t number = ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr);
    return number >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool listener_open(listener *self, infer_error *error) {
    struct addrinfo *address = self->address;
    self->socket = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (self->socket < 0 ||
        setsockopt(self->socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(self->socket, address->ai_addr, address->ai_addrlen) != 0 ||
        listen(self->socket, SOMAXCONN) != 0 ||
        getsockname(self->socket, address->ai_addr, &address->ai_addrlen) != 0)
        return FAIL(error, INFER_ERROR_FILE, "cannot listen on %s: %s; see --host and --port",
                    self->url, strerror(errno));
    write_url(self);
    return true;
}

void listener_stop(const listener *self) {
    shutdown(self->socket, SHUT_RDWR);
}

void listener_close(listener *self) {
    if (self->address)
        freeaddrinfo(self->address);
    if (self->socket >= 0)
        close(self->socket);
}
