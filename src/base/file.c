#include "base/file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/numbers.h"
#include "base/strings.h"

enum { CHUNK_BYTES = 32 << 10 };

bool file_exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0;
}

bool file_is_regular(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool file_fail(const char *verb, const char *name, infer_error *error) {
    infer_status status = errno == ENOMEM ? INFER_ERROR_MEMORY : INFER_ERROR_FILE;
    return FAIL(error, status, "cannot %s %s: %s", verb, name, strerror(errno));
}

static bool read_stream(FILE *file, const char *name, size_t limit, buffer *out,
                        infer_error *error) {
    char chunk[CHUNK_BYTES];
    size_t start = out->length;
    for (size_t got; !out->out_of_memory && (got = fread(chunk, 1, sizeof chunk, file)) > 0;) {
        if (out->length - start + got > limit)
            return FAIL(error, INFER_ERROR_FILE, "%s is larger than the limit of %g MiB", name,
                        (double)limit / (double)MEBIBYTE);
        buffer_append(out, chunk, got);
    }
    if (ferror(file))
        return file_fail("read", name, error);
    return buffer_check(out, error);
}

bool file_read(const char *path, size_t limit, buffer *out, infer_error *error) {
    if (!path)
        return read_stream(stdin, "standard input", limit, out, error);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return file_fail("open", path, error);
    bool ok = read_stream(file, path, limit, out, error);
    fclose(file);
    return ok && file_refuse_lfs_pointer(path, out->data, out->length, error);
}

bool file_refuse_lfs_pointer(const char *path, const void *bytes, size_t length,
                             infer_error *error) {
    static const char start[] = "version https://git-lfs";
    if (length >= strlen(start) && memcmp(bytes, start, strlen(start)) == 0)
        return FAIL(error, INFER_ERROR_FILE,
                    "%s is a Git LFS pointer, not the file itself; run `git lfs pull`", path);
    return true;
}

const char *skip_byte_order_mark(const char *text) {
    static const char mark[] = "\xef\xbb\xbf";
    return starts_with(text, mark) ? text + strlen(mark) : text;
}
