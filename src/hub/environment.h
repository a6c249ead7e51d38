/* The environment variables that huggingface_hub reads, with the meanings that it gives them. */
#pragma once

#include "base/arena.h"
#include "hub/http.h"

bool hub_is_offline(void);
bool hub_may_link(void);

/* The folder that holds every cached model, or NULL. */
const char *hub_cache_folder(arena *memory, infer_error *error);

/* Sets the endpoint, the token, the certificates and the time-outs. */
bool hub_configure_client(arena *memory, http_client *client, infer_error *error);
