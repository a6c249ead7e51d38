/* Numbers as text: read from flags and headers, and shown in messages and tables. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { KILO = 1000, KIBI = 1024 };

typedef struct {
    char text[32];
} short_text;

/* True if the whole text is decimal digits. */
bool parse_whole(const char *text, int64_t *number);

/* "1.25 GiB". */
short_text show_bytes(uint64_t bytes);
/* As a flag takes it, with no rounding: "24GB", "1536MiB" or "1000001". */
short_text show_exact_bytes(uint64_t bytes);
/* "135M" or "70.6B". */
short_text show_parameters(uint64_t count);
