/* Each token's text and id. */
#pragma once

#include "base/map.h"
#include "text/reader.h"

enum { NO_TOKEN = MAP_ABSENT, MAX_TOKEN_ID = (1 << 22) - 1 };

typedef struct {
    const char *text; /* NULL for an id that has no token */
    uint32_t length;
    bool special, added;
} token_entry;

typedef struct {
    map ids;              /* of the model's own tokens, not the added ones */
    token_entry *entries; /* by id */
    size_t entry_count;
} token_table;

/* Reads the model's "vocab", and leaves room for `added_count` more tokens. */
bool token_table_read(token_table *self, const reader *in, const json *model, size_t added_count);
void token_table_free(token_table *self);

static inline int32_t token_table_find(const token_table *self, span text) {
    return map_get(&self->ids, text.data, text.length);
}

bool read_token_id(const reader *in, const json *node, int32_t *id);
