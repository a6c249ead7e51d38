/* One memory-mapped safetensors file. */
#pragma once

#include <sys/stat.h>

#include "base/arena.h"
#include "base/dtype.h"

/* The format's own limit. */
enum { MAX_HEADER_BYTES = 100000000 };

typedef struct {
    const char *name;
    const char *path;      /* of its file */
    const char *type_name; /* as the header spells it */
    bool is_float;         /* whether `type` applies */
    dtype type;
    int dimensions;
    const int64_t *sizes;
    const char *data; /* not aligned */
    size_t bytes;
} tensor;

typedef struct {
    const char *path;
    struct stat opened; /* its status when it was mapped */
    void *mapping;
    size_t bytes, header_bytes;
    tensor *tensors;
    int count;
} safetensors;

/* Checks that the tensors fill the file exactly. `file` must be zeroed, and closed even after a
 * failure. */
bool safetensors_open(safetensors *file, arena *memory, const char *path, infer_error *error);
void safetensors_close(safetensors *file);

/* Fails if the file has been written to, replaced or removed since it was opened. */
bool safetensors_check_unchanged(const safetensors *file, infer_error *error);

/* Starts to read mapped bytes from their file, without waiting for them. */
void safetensors_prefetch(const void *data, size_t bytes);
/* Takes mapped bytes out of this process's resident memory. They can still be read. */
void safetensors_release(const void *data, size_t bytes);
