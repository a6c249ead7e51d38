#include "cli/console.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "cli/tty.h"
#include "cli/values.h"

#define ERASE_LINE "\r\033[K"

enum { BAR_CELLS = 24, USUAL_COLUMNS = 80 };
static const double BAR_SECONDS = 0.1, LOG_SECONDS = 5;

static bool show_details, quiet;
static char quiet_name[HOST_NAME_MAX + sizeof ": "];
static atomic_bool deferring;
static atomic_int deferred_signal;
static double progress_due; /* when to show progress next; 0 between tasks */
static volatile sig_atomic_t bar_drawn, interrupted;
static const char *_Atomic unfinished_file;

/* Downloads resume, and the system takes back threads and devices, so nothing needs to unwind. */
static _Noreturn void end_at_once(int status, const char *message) {
    const char *path = unfinished_file;
    if (path)
        unlink(path);
    if (bar_drawn)
        (void)!write(STDERR_FILENO, "\n", 1);
    tty_give_back(); /* NOLINT(bugprone-signal-handler): it cannot see into tty.c */
    if (*message)
        (void)!write(STDERR_FILENO, message, strlen(message));
    _exit(status);
}

static void end_on_signal(int number) {
    if (!deferring || atomic_exchange(&deferred_signal, number) != 0)
        end_at_once(EXIT_SIGNAL_BASE + number, "");
}

void console_defer_signals(bool on) {
    deferring = on;
}

int console_deferred_signal(void) {
    return deferred_signal;
}

void console_exit(int status) {
    end_at_once(status, "");
}

void console_keep_quiet(const char *name) {
    quiet = true;
    snprintf(quiet_name, sizeof quiet_name, "%s: ", name);
}

/* Weights are read through mappings, so a failed read shows as this, maybe on several ranks. */
static void end_on_bus_error(int number) {
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    (void)number;
    while (atomic_flag_test_and_set(&reported))
        pause();
    end_at_once(EXIT_FAILURE, "infer: a mapped file could not be read (SIGBUS): weights were cut "
                              "short while loading, their disk failed, or /dev/shm is full\n");
}

void console_start(bool verbose) {
    show_details = verbose;
    signal(SIGINT, end_on_signal);
    signal(SIGTERM, end_on_signal);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* as it is under nohup */
        signal(SIGHUP, end_on_signal);
    signal(SIGBUS, end_on_bus_error);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

/* A second Ctrl-C before the first is handled exits: the step may be long or stuck. */
static void flag_interrupt(int number) {
    if (interrupted)
        end_on_signal(number);
    interrupted = true;
}

void console_set_chatting(bool on) {
    signal(SIGINT, on ? flag_interrupt : end_on_signal);
}

bool console_interrupted(void) {
    return interrupted;
}

bool console_take_interrupt(void) {
    bool raised = interrupted;
    interrupted = false;
    return raised;
}

void console_remove_on_signal(const char *path) {
    unfinished_file = path;
}

static void erase_bar(void) {
    if (bar_drawn) {
        fputs(ERASE_LINE, stderr);
        bar_drawn = false;
    }
}

static void print_note(const char *format, va_list arguments) {
    infer_error line;
    vsnprintf(line.message, sizeof line.message, format, arguments);
    error_set(&line, INFER_OK, "%s", line.message); /* takes out control characters */
    erase_bar();
    fprintf(stderr, "infer: %s%s\n", quiet_name, line.message);
}

void note_failure(const infer_error *error) {
    static atomic_flag noted = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&noted))
        return;
    erase_bar();
    fprintf(stderr, "infer: %s\n", error->message);
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!quiet || show_details)
        print_note(format, arguments);
    va_end(arguments);
}

void detail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (show_details)
        print_note(format, arguments);
    va_end(arguments);
}

static void draw_bar(const char *label, const char *amount, double share) {
    char bar[BAR_CELLS + 1] = "";
    memset(bar, '-', BAR_CELLS);
    memset(bar, '#', (size_t)(share * BAR_CELLS));
    infer_error line;
    error_set(&line, INFER_OK, "[%s] %3.0f%%  %s  %s", bar, 100 * share, amount, label);
    /* A line that wraps cannot be drawn over. */
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int columns = window.ws_col ? window.ws_col : USUAL_COLUMNS;
    fprintf(stderr, ERASE_LINE "%.*s", columns - 1, line.message);
    bar_drawn = true;
}

static void show_amount(const char *label, const char *amount, double share) {
    double now = clock_seconds();
    bool terminal = isatty(STDERR_FILENO), first = progress_due == 0;
    if (now < progress_due || quiet)
        return;
    progress_due = now + (terminal ? BAR_SECONDS : LOG_SECONDS);
    if (first)
        return;
    if (terminal)
        draw_bar(label, amount, MIN(share, 1));
    else
        note("%s: %s", label, amount);
}

void progress_show(const char *label, uint64_t done, uint64_t total) {
    char amount[3 * sizeof(short_text)];
    snprintf(amount, sizeof amount, "%s of %s", show_bytes(done).text, show_bytes(total).text);
    if (total > 0)
        show_amount(label, amount, (double)done / (double)total);
}

void progress_count(const char *things, uint64_t done, uint64_t total) {
    char amount[3 * sizeof(short_text)];
    snprintf(amount, sizeof amount, "%" PRIu64 " of %" PRIu64, done, total);
    /* Each thing may take long, so a terminal's bar shows from the start. */
    if (isatty(STDERR_FILENO))
        draw_bar(things, amount, (double)done / (double)total);
    else
        show_amount(things, amount, (double)done / (double)total);
}

void progress_end(void) {
    erase_bar();
    progress_due = 0;
}

static void log_from_library(void *user, infer_log_level level, const char *line) {
    (void)user;
    if (level == INFER_LOG_DETAIL)
        detail("%s", line);
    else
        note("%s%s", level == INFER_LOG_WARNING ? "warning: " : "", line);
}

static bool progress_from_library(void *user, uint64_t done, uint64_t total) {
    (void)user;
    progress_show("loading", done, total);
    return true;
}

infer_callbacks console_callbacks(void) {
    return (infer_callbacks){.log = log_from_library, .progress = progress_from_library};
}

void console_write(const char *text, size_t length) {
    if (!isatty(STDOUT_FILENO)) {
        fwrite(text, 1, length, stdout);
        return;
    }
    erase_bar();
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t i = 0; i < length; i++) {
        bool is_c1 = bytes[i] == 0xc2 && i + 1 < length && bytes[i + 1] < 0xa0;
        if (is_c1 || bytes[i] == 0x7f)
            fputs("\ufffd", stdout);
        else if (bytes[i] >= ' ' || bytes[i] == '\n' || bytes[i] == '\t')
            putchar(bytes[i]);
        else if (bytes[i] != '\r')
            printf("\xe2\x90%c", 0x80 + bytes[i]); /* U+2400 and up picture the controls */
        i += is_c1;
    }
}

bool console_flush(infer_error *error) {
    if (fflush(stdout) != 0 || ferror(stdout))
        return FAIL(error, INFER_ERROR_FILE, "cannot write to standard output: %s",
                    strerror(errno));
    return true;
}

bool console_print(buffer *text, infer_error *error) {
    bool ok = buffer_check(text, error);
    if (ok)
        console_write(text->data, text->length);
    ok = ok && console_flush(error);
    buffer_free(text);
    return ok;
}
