/* The terminal: results go to standard output, and everything else to standard error. */
#pragma once

#include <stdlib.h>

#include "base/buffer.h"

enum { EXIT_USAGE = 2, EXIT_SIGNAL_BASE = 128 };

/* From here on, Ctrl-C ends the process at once, and a closed pipe is a failed write. */
void console_start(bool verbose);

/* From here on, notes are details, and start with this name. Progress is not shown. */
void console_keep_quiet(const char *name);

/* While it is on, the first signal that would end the process is only noted. A second ends it. */
void console_defer_signals(bool on);
/* The number of that signal, or 0. */
int console_deferred_signal(void);
/* Ends the process as a signal would, from any thread. */
_Noreturn void console_exit(int status);

/* While chatting, Ctrl-C only raises a flag. */
void console_set_chatting(bool on);
bool console_interrupted(void);
/* The same, and lowers the flag. */
bool console_take_interrupt(void);

/* Names a file to remove if a signal ends the process; NULL for none. */
void console_remove_on_signal(const char *path);

/* One line, as "infer: ...". Details are shown only with --verbose. */
void note(const char *format, ...) PRINTF_LIKE(1);
void detail(const char *format, ...) PRINTF_LIKE(1);

/* Why the command failed. It is always shown, and only the first is. */
void note_failure(const infer_error *error);

static inline int exit_status_of(const infer_error *error) {
    return error->status == INFER_ERROR_ARGUMENT ? EXIT_USAGE : EXIT_FAILURE;
}

/* Draws a bar on a terminal. Elsewhere it prints a line every few seconds. */
void progress_show(const char *label, uint64_t done, uint64_t total);
/* The same, for a count of things. */
void progress_count(const char *things, uint64_t done, uint64_t total);
void progress_end(void);

/* Passes the library's logs and progress on to the functions above. */
infer_callbacks console_callbacks(void);

/* Writes whole UTF-8 characters to standard output. A terminal gets a picture of each control
 * character but tabs and line ends, so that a model's text cannot command it. */
void console_write(const char *text, size_t length);

/* Flushes standard output, and fails if any write to it has. */
bool console_flush(infer_error *error);

/* Writes the text in that way, flushes, and frees it. */
bool console_print(buffer *text, infer_error *error);
