/* Gathers the added tokens of all a tokenizer's files into one list, as transformers does. */
#pragma once

#include "text/tokenizer_config.h"

typedef struct {
    /* Each content once, in the order that new ids are given out. `normalized` is decided. */
    token_definition *items;
    size_t count;
    map index;          /* by content */
    bool split_special; /* special tokens are not looked for in text */
} token_list;

/* `file` is tokenizer.json, and `rebuilt` says that the class rebuilds its pipeline. Start from a
 * zeroed list, and free it even after a failure. It lives in the config's memory. */
bool token_list_read(token_list *self, const tokenizer_config *config, const json_file *file,
                     bool rebuilt);
void token_list_free(token_list *self);
