/* Reads the fields of a tokenizer's files. Each error names the file, the line and the field. */
#pragma once

#include "base/json.h"
#include "base/numbers.h"
#include "text/characters.h"

#define MAX_TOKENIZER_FILE_BYTES (128 * MEBIBYTE)

/* The most steps in a normalizer, a pre-tokenizer, a post-processor or a decoder. */
enum { MAX_STEPS = 32 };

typedef struct {
    const char *path;
    arena *memory; /* for what is copied out of the JSON */
    infer_error *error;
} reader;

/* A file of the model's folder. `root` is NULL if the file is absent, or does not count. */
typedef struct {
    reader in;
    const json *root;
} json_file;

void reader_report(const reader *in, infer_status status, const json *node, const char *format, ...)
    PRINTF_LIKE(4);
#define FAIL_DAMAGED(in, ...) (reader_report(in, INFER_ERROR_FILE, __VA_ARGS__), failed())
#define FAIL_UNSUPPORTED(in, ...)                                                                  \
    (reader_report(in, INFER_ERROR_UNSUPPORTED, __VA_ARGS__), failed())

/* Reads the folder's file of this name, which must hold an object, if there is one. */
bool read_optional_file(json_file *file, const char *folder, const char *name, arena *memory,
                        infer_error *error);

/* A member that must be there, and of this kind. */
const json *read_member(const reader *in, const json *object, const char *key, json_kind kind);

/* Leaves `*flag` as it is when the member is absent or null. */
bool read_flag(const reader *in, const json *object, const char *key, bool *flag);

/* Both copy the string into the reader's memory. */
bool read_text(const reader *in, const json *object, const char *key, span *text);
bool read_character(const reader *in, const json *object, const char *key, span *character);

/* Gives the index of the member's string in `names`, which ends with NULL. */
bool read_choice(const reader *in, const json *object, const char *key, const char *const *names,
                 int *choice);

typedef struct {
    const json *nodes[MAX_STEPS]; /* objects with a "type" string */
    size_t count;
} step_list;

/* Appends the steps of a component, which may be absent. A Sequence lists its own under `key`. */
bool read_steps(const reader *in, const json *component, const char *key, step_list *steps);

bool step_is(const json *step, const char *type);
/* Fails, with the step's type in the message. `role` is "normalizer", "decoder" and so on. */
bool step_refuse(const reader *in, const json *step, const char *role);
