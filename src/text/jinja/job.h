/* One parse or one render: its memory, its limits, and its error handling.
 *
 * Nearly every operation on a template's values can fail, and all that they allocate is in one
 * arena. So a failure jumps straight back to jinja_run, and nothing in between checks or frees. */
#pragma once

#include <setjmp.h>

#include "base/arena.h"

typedef struct {
    int line, column; /* from 1; columns count characters */
} position;

/* Set `memory`, `error` and `name`, and zero the rest. */
typedef struct {
    arena *memory;
    infer_error *error;
    const char *name; /* errors start with it, then with `at` if that is not zero */
    position at;
    size_t bytes, steps;
    int depth;
    jmp_buf on_failure;
} job;

/* Runs `work` in the C locale. False if it failed. */
bool jinja_run(job *j, void (*work)(job *j, void *user), void *user);

_Noreturn void jinja_fail(job *j, const char *format, ...) PRINTF_LIKE(2);
/* Fails with INFER_ERROR_UNSUPPORTED. */
_Noreturn void jinja_refuse(job *j, const char *format, ...) PRINTF_LIKE(2);
/* Jumps back to jinja_run, with the error that is already set. */
_Noreturn void jinja_abandon(job *j);

/* Zeroed, and never NULL. */
void *jinja_allocate(job *j, size_t count, size_t size) __attribute__((returns_nonnull));
#define JINJA_NEW(j, type, count) ((type *)jinja_allocate(j, count, sizeof(type)))

/* Counts work against the step limit. Every loop calls one, so that no template runs for long. */
void jinja_spend(job *j, size_t steps);
void jinja_spend_bytes(job *j, size_t bytes);

/* Every recursion goes between these two, so that no template overflows the stack. */
void jinja_enter(job *j);

static inline void jinja_leave(job *j) {
    j->depth--;
}
