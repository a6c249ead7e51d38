#include "text/jinja/job.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/numbers.h"

/* The fuzzers lower this, so that a template that runs to the limit does not look like a hang. */
#ifndef JINJA_MAX_STEPS
#define JINJA_MAX_STEPS 50000000
#endif

enum { MAX_MEBIBYTES = 512, BYTES_PER_STEP = 32, MAX_DEPTH = 400 };

static bool attempt(job *j, void (*work)(job *, void *), void *user) {
    if (setjmp(j->on_failure))
        return false;
    work(j, user);
    return true;
}

bool jinja_run(job *j, void (*work)(job *, void *), void *user) {
    locale_t neutral = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!neutral)
        return FAIL_MEMORY(j->error);
    locale_t previous = uselocale(neutral);
    bool ok = attempt(j, work, user);
    uselocale(previous);
    freelocale(neutral);
    return ok;
}

void jinja_abandon(job *j) {
    longjmp(j->on_failure, 1);
}

static void set_error(job *j, infer_status status, const char *format, va_list arguments) {
    char cause[sizeof j->error->message];
    vsnprintf(cause, sizeof cause, format, arguments);
    if (j->at.line)
        error_set(j->error, status, "%s:%d:%d: %s", j->name, j->at.line, j->at.column, cause);
    else
        error_set(j->error, status, "%s: %s", j->name, cause);
}

void jinja_fail(job *j, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_error(j, INFER_ERROR_ARGUMENT, format, arguments);
    va_end(arguments);
    jinja_abandon(j);
}

void jinja_refuse(job *j, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_error(j, INFER_ERROR_UNSUPPORTED, format, arguments);
    va_end(arguments);
    jinja_abandon(j);
}

void *jinja_allocate(job *j, size_t count, size_t size) {
    if (count > (MAX_MEBIBYTES * MEBIBYTE - j->bytes) / size)
        jinja_fail(j, "the template needs more memory than the limit of %d MiB", MAX_MEBIBYTES);
    j->bytes += count * size;
    void *memory = arena_array(j->memory, count, size, j->error);
    if (!memory)
        jinja_abandon(j);
    return memory;
}

void jinja_spend(job *j, size_t steps) {
    if (steps > JINJA_MAX_STEPS - j->steps)
        jinja_fail(j, "the template runs longer than the limit of %d steps", JINJA_MAX_STEPS);
    j->steps += steps;
}

void jinja_spend_bytes(job *j, size_t bytes) {
    jinja_spend(j, bytes / BYTES_PER_STEP);
}

void jinja_enter(job *j) {
    jinja_spend(j, 1);
    if (++j->depth > MAX_DEPTH)
        jinja_fail(j, "the template nests deeper than the limit of %d levels", MAX_DEPTH);
}
