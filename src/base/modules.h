/* Modules are loaded on demand, and lie beside the library or program that holds this code. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* If the module was not built, the error says that building it takes `needs`. */
bool module_find(const char *file, const char *needs, char path[PATH_MAX], infer_error *error);
