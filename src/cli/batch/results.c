#include "cli/batch/results.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "cli/console.h"
#include "cli/values.h"

#define MAX_RESULT_BYTES (256 * MEBIBYTE)

/* ---- Going on from an earlier run ---- */

static bool refuse_line(const results_file *self, size_t number, infer_error *error) {
    return FAIL(error, INFER_ERROR_FILE,
                "cannot go on from %s: its line %zu is not the result of request %zu; give the "
                "same requests as before, or another --output",
                self->name, number, self->count + 1);
}

static bool answers_next(const json *result, const line_format *format, line_reader *requests,
                         arena *scratch) {
    if (!lines_next(requests))
        return false;
    infer_error ignored; /* a request that cannot be read has a result too */
    const json *asked = json_get(lines_parse(requests, scratch, &ignored), format->id_key);
    const json *given = json_get(result, format->id_key);
    return (json_is_set(asked) ? json_same(asked, given) : !json_is_set(given)) &&
           format->answers(result, requests->number, lines_hash(requests));
}

static bool take_result(results_file *self, const buffer *line, size_t number,
                        const line_format *format, line_reader *requests, infer_error *error) {
    arena scratch = {0};
    const json *result = json_parse(&scratch, "JSON", line->data, line->length, error);
    bool ok = result ? answers_next(result, format, requests, &scratch) ||
                           refuse_line(self, number, error)
                     : FAIL(error, error->status, "cannot go on from %s: its line %zu: %s",
                            self->name, number, error->message);
    self->count += ok;
    self->failures += ok && json_is_set(json_get(result, "error"));
    arena_free(&scratch);
    return ok;
}

/* A kill or a full disk may have cut the last line short, and a power cut may have left it as NULs.
 * Anything else is not ours to remove. */
static bool drop_last_line(results_file *self, const char *text, size_t length, size_t number,
                           const line_format *format, infer_error *error) {
    size_t known = MIN(strlen(text), strlen(format->first_bytes));
    if (strncmp(text, format->first_bytes, known) != 0)
        return refuse_line(self, number, error);
    return ftruncate(fileno(self->stream), ftello(self->stream) - (off_t)length) == 0 ||
           file_fail("write", self->name, error);
}

/* With its end, if it has one. It is empty at the end of the file. */
static bool read_line(const results_file *self, size_t number, buffer *line, infer_error *error) {
    buffer_truncate(line, 0);
    for (int next = 0; next != EOF && next != '\n';) {
        char piece[BUFSIZ];
        size_t length = 0;
        while (length < sizeof piece && next != '\n' && (next = getc_unlocked(self->stream)) != EOF)
            piece[length++] = (char)next;
        if (line->length + length > MAX_RESULT_BYTES)
            return FAIL(error, INFER_ERROR_FILE,
                        "cannot go on from %s: its line %zu is longer than %s", self->name, number,
                        show_bytes(MAX_RESULT_BYTES).text);
        buffer_append(line, piece, length);
        if (!buffer_check(line, error))
            return false;
    }
    return !ferror(self->stream) || file_fail("read", self->name, error);
}

static bool read_results(results_file *self, const line_format *format, line_reader *requests,
                         infer_error *error) {
    buffer line = {0};
    bool ok = true;
    for (size_t number = 1; ok && !feof(self->stream); number++) {
        ok = read_line(self, number, &line, error);
        if (!ok || line.length == 0)
            break;
        if (line.data[line.length - 1] != '\n')
            ok = drop_last_line(self, line.data, line.length, number, format, error);
        else if (strspn(line.data, " \t\r\n") < line.length)
            ok = take_result(self, &line, number, format, requests, error);
    }
    buffer_free(&line);
    return ok && (fseeko(self->stream, 0, SEEK_END) == 0 || file_fail("read", self->name, error));
}

/* ---- The file ---- */

bool results_open(results_file *self, const char *path, bool resume, const line_format *format,
                  line_reader *requests, infer_error *error) {
    *self = (results_file){.name = path};
    bool to_console = !path || strcmp(path, "-") == 0;
    if (resume && (to_console || (access(path, F_OK) == 0 && !file_is_regular(path))))
        return FAIL(error, INFER_ERROR_ARGUMENT, "--resume needs a file of results, in --output");
    if (to_console)
        return true;
    struct stat status;
    self->stream = fopen(path, resume ? "a+be" : "abe");
    if (!self->stream || fstat(fileno(self->stream), &status) != 0)
        return file_fail("write", path, error);
    if (!S_ISREG(status.st_mode))
        return true;
    if (flock(fileno(self->stream), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return FAIL(error, INFER_ERROR_FILE, "another run is writing %s", path);
    if (resume)
        return read_results(self, format, requests, error);
    return status.st_size == 0 ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "%s is not empty; add --resume to go on from its results, or remove it", path);
}

bool results_write(results_file *self, buffer *result, bool failed, infer_error *error) {
    self->count++;
    self->failures += failed;
    buffer_append_text(result, "\n");
    if (!self->stream)
        return console_print(result, error);
    bool ok = buffer_check(result, error) &&
              ((fwrite(result->data, result->length, 1, self->stream) == 1 &&
                fflush(self->stream) == 0) ||
               file_fail("write", self->name, error));
    buffer_free(result);
    return ok;
}

bool results_close(results_file *self, bool ok, infer_error *error) {
    bool closed = !self->stream || fclose(self->stream) == 0;
    return ok && (closed || file_fail("write", self->name, error));
}
