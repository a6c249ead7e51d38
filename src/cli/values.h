/* Values as people write and read them. The parsers take the whole text or nothing. */
#pragma once

#include "base/quantity.h"
#include "cli/settings.h"

/* A finite decimal number. */
bool parse_real(const char *text, double *number);
/* As in vLLM: "32k" is 32,000, "32K" is 32,768, and only the first kind may have a fraction. */
bool parse_length(const char *text, int64_t *tokens);
/* "80GB", "1.5 GiB" or a count of bytes, above zero. As in vLLM, "8g" is 8 GB and "8G" is 8 GiB. */
bool parse_size(const char *text, uint64_t *bytes);

/* Lists have commas or spaces between items, and may stand in brackets. Errors start with `name`.
 * An empty list has items too, to tell it from one that was not given. */
bool parse_ids(arena *memory, const char *name, const char *text, value_list *ids,
               infer_error *error);
bool parse_shares(arena *memory, const char *name, const char *text, value_list *shares,
                  infer_error *error);
/* A size may have a space in it, so only commas part these. There is at least one. */
bool parse_sizes(arena *memory, const char *name, const char *text, value_list *sizes,
                 infer_error *error);

/* "0-4" for [0, 5), "7" for [7, 8), and "none". */
short_text show_range(infer_range range);
typedef struct {
    char text[128];
} phrase;

/* "--tp 2 --pp 2 --machines 2", without the last two unless they are above 1. */
phrase show_sizes(int tp, int pp, int machines);
/* "room for 4096 KV tokens in all, and for 2 sequences of 2048 tokens at once". */
phrase show_room(const infer_fit *fit);

static inline const char *plural(size_t count) {
    return count == 1 ? "" : "s";
}
