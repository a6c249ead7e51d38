/* Input: a regular expression. */
#include "random_reply.h"

void prepare(void) {
    open_vocabulary();
}

void fuzz(span input) {
    buffer pattern = {0}, text = {0};
    buffer_append(&pattern, input.data, input.length);
    random_reply(&(infer_constraint_options){.regex = pattern.data}, input, &text);
    buffer_free(&pattern);
    buffer_free(&text);
}
