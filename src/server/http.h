/* HTTP, on libmicrohttpd: receives requests, applies the guards, and sends responses. */
#pragma once

#include <microhttpd.h>

#include "server/state.h"

/* Starts its own threads. The caller must keep calling connections_sweep. */
struct MHD_Daemon *http_start(server *service, const listener *listening, infer_error *error);
