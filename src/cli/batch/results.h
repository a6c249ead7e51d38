/* Where a batch's results go. Each is written as it comes, so an interrupted run keeps its own. */
#pragma once

#include <stdio.h>

#include "cli/batch/line_format.h"

typedef struct {
    FILE *stream; /* NULL for standard output */
    const char *name;
    size_t count, failures;
} results_file;

/* `path` is NULL or "-" for standard output. A file that is not empty is refused, unless `resume`
 * is set: then it must hold the results of the first `requests`, which this moves past. Close it
 * even if this fails. */
bool results_open(results_file *self, const char *path, bool resume, const line_format *format,
                  line_reader *requests, infer_error *error);

/* Adds the line's end, writes it and frees it. */
bool results_write(results_file *self, buffer *result, bool failed, infer_error *error);

/* Returns `ok`, unless the last writes fail. */
bool results_close(results_file *self, bool ok, infer_error *error);
