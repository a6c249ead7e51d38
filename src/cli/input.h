/* Text that users hand to a command, in a file or a pipe. */
#pragma once

#include "base/buffer.h"
#include "base/numbers.h"

#define MAX_INPUT_BYTES (64 * MEBIBYTE)

/* Reads the file `given`, or standard input for "-", as its writer meant it: UTF-16 becomes UTF-8,
 * CRLF becomes LF, and a byte order mark is dropped. `text` starts empty; free it in any case. */
bool input_read(const char *given, size_t limit, buffer *text, infer_error *error);

/* What to call it in a message. */
const char *input_name(const char *given);
