/* HTTP, on libmicrohttpd: takes requests in, past the guards, and sends replies out. */
#pragma once

#include "server/state.h"

typedef struct MHD_Daemon http_daemon;

/* Answers on threads of its own. The caller must keep sweeping the server's connections. */
http_daemon *http_start(server *service, const listener *listening, infer_error *error);

/* Takes no more connections, and gives the socket back to the listener. */
void http_stop_accepting(http_daemon *daemon);

/* Closes every connection. */
void http_stop(http_daemon *daemon);
