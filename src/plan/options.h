/* The options that may stand beside a plan's rules. plan_file.c finds them in a file. */
#pragma once

#include "plan/plan_file.h"

typedef struct {
    plan_file *plan;
    arena *memory;
    const char *file;
    bool included;   /* another file named this one */
    bool understood; /* the file has something that we know */
    bool in_hints;   /* what is wrong here is skipped, not refused */
    const infer_callbacks *callbacks;
    infer_error *error;
} reader;

#define REFUSE(r, node, ...) FAIL_AT((r)->error, (r)->file, node, __VA_ARGS__)

/* A key, and what reads its value, which is not null. */
typedef struct {
    const char *key;
    bool (*read)(reader *r, const json *node);
} setting;

/* Ends with a row that has no key. */
extern const setting PLAN_OPTIONS[], PLAN_HINTS[];

/* From 1 to `most`, perhaps in quotes. */
bool read_count(const reader *r, const json *node, int most, int *count);
/* True or false, perhaps in quotes. */
bool read_switch(const reader *r, const json *node, bool wanted, bool *is_wanted);
bool read_grid(reader *r, const json *node, const char *tp_key, const char *ep_key);
