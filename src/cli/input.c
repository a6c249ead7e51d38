#include "cli/input.h"

#include <string.h>

#include "base/file.h"
#include "base/utf16.h"

static void tidy_text(buffer *text) {
    char *data = text->data;
    size_t kept = 0, start = (size_t)(skip_byte_order_mark(data) - data);
    for (size_t i = start; i < text->length; i++)
        if (data[i] != '\r' || data[i + 1] != '\n')
            data[kept++] = data[i];
    buffer_truncate(text, kept);
}

static const char *input_path(const char *given) {
    return strcmp(given, "-") == 0 ? NULL : given;
}

const char *input_name(const char *given) {
    return input_path(given) ? given : "standard input";
}

bool input_read(const char *given, size_t limit, buffer *text, infer_error *error) {
    bool ok = file_read(input_path(given), limit, text, error);
    if (ok && utf16_is_marked(text->data, text->length)) {
        buffer wide = *text;
        *text = (buffer){0};
        ok = utf16_decode(text, input_name(given), wide.data, wide.length, error);
        buffer_free(&wide);
    }
    if (ok)
        tidy_text(text);
    return ok;
}
