/* Reading whole files. */
#pragma once

#include "base/buffer.h"

/* True for a dangling link too, so that reading it reports the fault. */
bool file_exists(const char *path);
/* True for a regular file, or a link to one. */
bool file_is_regular(const char *path);

/* Appends the file's bytes, or standard input's when `path` is NULL. More than `limit` bytes is an
 * error, and so is a Git LFS pointer. */
bool file_read(const char *path, size_t limit, buffer *out, infer_error *error);

/* Fails with "cannot VERB NAME: " and errno's cause. A lack of memory is not the file's fault. */
bool file_fail(const char *verb, const char *name, infer_error *error);

/* Fails if the bytes are what a clone made without Git LFS holds in place of a large file. */
bool file_refuse_lfs_pointer(const char *path, const void *bytes, size_t length,
                             infer_error *error);

/* Some editors start a UTF-8 file with one. */
const char *skip_byte_order_mark(const char *text);
