/* Where the hub client sends its messages and the progress of a download. */
#pragma once

#include "base/error.h"

typedef struct {
    infer_callbacks callbacks; /* only `log` is used */
    void (*show_progress)(const char *label, uint64_t done, uint64_t total);
    void (*end_progress)(void);
} hub_reporter;
