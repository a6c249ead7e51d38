#include "cli/generate/line_pipe.h"

#include <string.h>

#include "base/file.h"
#include "cli/input.h"
#include "cli/values.h"

#define NAME "standard input"

enum { LOWEST_UTF16_MARK_BYTE = 0xfe }; /* UTF-8 has no byte that is as high */

bool line_pipe_open(line_pipe *self, infer_error *error) {
    *self = (line_pipe){.stream = stdin};
    if (ungetc(getc(stdin), stdin) < LOWEST_UTF16_MARK_BYTE)
        return true;
    if (!input_read("-", MAX_INPUT_BYTES, &self->decoded, error))
        return false;
    if (self->decoded.length > 0)
        self->stream = fmemopen(self->decoded.data, self->decoded.length, "r");
    return self->stream || FAIL_MEMORY(error);
}

void line_pipe_close(line_pipe *self) {
    if (self->stream && self->stream != stdin)
        fclose(self->stream);
    buffer_free(&self->decoded);
}

static void tidy_line(buffer *line) {
    size_t start = (size_t)(skip_byte_order_mark(line->data) - line->data), end = line->length;
    while (end > start && (line->data[end - 1] == ' ' || line->data[end - 1] == '\t'))
        end--;
    memmove(line->data, line->data + start, end - start);
    buffer_truncate(line, end - start);
}

bool line_pipe_read(line_pipe *self, buffer *line, infer_error *error) {
    buffer_truncate(line, 0);
    for (int next = 0; next != EOF && line->length == 0;) {
        while ((next = getc(self->stream)) != EOF && next != '\n' && next != '\r') {
            if (line->length == MAX_INPUT_BYTES)
                return FAIL(error, INFER_ERROR_FILE, "a line of " NAME " is longer than %s",
                            show_bytes(MAX_INPUT_BYTES).text);
            buffer_append(line, &(char){(char)next}, 1);
            if (!buffer_check(line, error))
                return false;
        }
        if (line->length > 0)
            tidy_line(line);
    }
    return !ferror(self->stream) || file_fail("read", NAME, error);
}
