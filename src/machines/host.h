/* What a process tells the others of itself when they meet. */
#pragma once

#include "base/error.h"

enum { HOST_NAME_BYTES = 256 };

/* Every version must start with the first three fields, to say that it is another. */
typedef struct {
    char name[HOST_NAME_BYTES];
    char version[32];
    uint64_t build; /* a hash of the linker's build id */
    uint64_t boot;  /* the same for processes under one kernel */
    uint64_t cores; /* a hash of those that it may run on */
    int32_t host_cpus;
    int32_t pinned; /* to one core, though its host has more */
} host_facts;

host_facts host_describe(void);

/* Reads another machine's facts. It fails, with the name filled in, unless the build is ours. */
bool host_read(host_facts *theirs, const void *data, size_t bytes, const host_facts *ours,
               infer_error *error);

/* Whether they share memory and GPUs. Containers with names of their own count as apart. */
bool host_is_same(const host_facts *a, const host_facts *b);
