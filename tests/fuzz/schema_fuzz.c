/* Input: a JSON Schema. A reply that it allows must be JSON. */
#include "random_reply.h"

void prepare(void) {
    open_vocabulary();
}

void fuzz(span input) {
    infer_constraint_options options = {.json_schema = input.data,
                                        .json_schema_length = input.length};
    buffer text = {0};
    arena memory = {0};
    infer_error error;
    if (random_reply(&options, input, &text))
        require(json_parse_strict(&memory, "a reply", text.data, text.length, &error),
                error.message);
    arena_free(&memory);
    buffer_free(&text);
}
