/* A chat's lines, when standard input is no terminal. Each is read as it comes, since a launcher
 * such as mpirun puts a pipe between a person and the chat. */
#pragma once

#include <stdio.h>

#include "base/buffer.h"

typedef struct {
    FILE *stream;
    buffer decoded; /* all of a UTF-16 input, which `stream` then reads */
} line_pipe;

/* Close it even if this fails. */
bool line_pipe_open(line_pipe *self, infer_error *error);
void line_pipe_close(line_pipe *self);

/* Reads the next line that is not blank, less the space at its end. At the input's end, `line` is
 * left empty. */
bool line_pipe_read(line_pipe *self, buffer *line, infer_error *error);
