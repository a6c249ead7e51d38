#include "base/markup.h"

#include <string.h>

#include "base/numbers.h"

bool markup_is_tag(const char *text, size_t length) {
    static const char *const tags[] = {REASONING_START, REASONING_END, CALL_START, CALL_END};
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (strlen(tags[i]) == length && memcmp(tags[i], text, length) == 0)
            return true;
    return false;
}

bool markup_is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

bool markup_ends_with(const char *text, size_t length, const char *tag) {
    while (length > 0 && markup_is_space(text[length - 1]))
        length--;
    return length >= strlen(tag) && memcmp(text + length - strlen(tag), tag, strlen(tag)) == 0;
}

void markup_append_special(buffer *marked, const char *spelling, size_t length) {
    buffer_append(marked, &(char){SPECIAL_START}, 1);
    buffer_append(marked, spelling, length);
    buffer_append(marked, &(char){SPECIAL_END}, 1);
}

size_t markup_unit_length(const char *marked) {
    size_t length = 1;
    while (*marked == SPECIAL_START && marked[length - 1] != SPECIAL_END)
        length++;
    return length;
}

void markup_append_output(buffer *out, const infer_output *output) {
    size_t copied = 0;
    for (size_t i = 0; i < output->special_count; i++) {
        infer_special_token special = output->specials[i];
        buffer_append(out, output->text + copied, special.offset - copied);
        copied = special.offset;
        markup_append_special(out, special.text, strlen(special.text));
    }
    buffer_append(out, output->text + copied, output->text_length - copied);
}
