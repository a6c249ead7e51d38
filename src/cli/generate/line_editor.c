#include "cli/generate/line_editor.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

#include "cli/console.h"
#include "cli/tty.h"

#define ERASE_BELOW "\033[J"

enum { HISTORY_LINES = 1000, CONTROL_C = 3, ESCAPE = 27 };

/* libedit would take the keyboard only after the prompt shows, too late for a quick Ctrl-C. */
static char *prompt_text(EditLine *input) {
    el_set(input, EL_PREP_TERM, 1);
    return "> ";
}

static void await_key(EditLine *input) {
    struct pollfd keyboard = {.fd = STDIN_FILENO, .events = POLLIN};
    while (poll(&keyboard, 1, -1) < 0 && errno == EINTR)
        el_set(input, EL_REFRESH); /* the job was suspended */
    el_resize(input);
}

/* libedit's own reader, except that Ctrl-C fails each read until the line is given up. A key
 * binding would not do: a search, a paste or an escape sequence would swallow the key. */
static int read_key(EditLine *input, wchar_t *key) {
    line_editor *editor;
    el_get(input, EL_CLIENTDATA, &editor);
    if (editor->line_dropped)
        return -1;
    await_key(input);
    el_set(input, EL_GETCFN, EL_BUILTIN_GETCFN);
    int count = el_wgetc(input, key);
    el_set(input, EL_GETCFN, read_key);
    editor->line_dropped = count == 1 && *key == CONTROL_C;
    return editor->line_dropped ? -1 : count;
}

/* libedit's own signal handlers are not used: they cover only the prompt, and send each signal on
 * to the whole process group. */
static void take_terminal(line_editor *editor) {
    EditLine *input = editor->input;
    tty_borrow();
    /* At the prompt Ctrl-C is a key, as a signal would be lost between two reads. "intr=" unsets
     * it, and "-intr" keeps it so when libedit copies the terminal's keys. */
    el_set(input, EL_SETTY, "-d", "intr=", "-intr", NULL);
    /* During a reply, keys wait unedited: the terminal would cut a pasted line at 4 KiB. */
    el_set(input, EL_SETTY, "-x", "-icanon", "-echo", NULL);
    el_set(input, EL_CLIENTDATA, editor);
    el_set(input, EL_GETCFN, read_key);
}

static void insert(EditLine *input, wchar_t letter) {
    el_winsertstr(input, (const wchar_t[]){letter, 0});
}

/* Reads the rest of an escape sequence, and tells whether it is the mark that ends a paste. */
static bool ends_paste(EditLine *input) {
    wchar_t letter;
    for (const wchar_t *wanted = L"[201~"; *wanted; wanted++) {
        if (el_wgetc(input, &letter) != 1)
            return true;
        if (letter != *wanted) {
            el_wpush(input, (const wchar_t[]){letter, 0});
            return false;
        }
    }
    return true;
}

/* Takes what lies between the terminal's paste marks as text, never as keys. */
static unsigned char take_paste(EditLine *input, int key) {
    (void)key;
    wchar_t letter;
    while (el_wgetc(input, &letter) == 1 && !(letter == ESCAPE && ends_paste(input)))
        if (letter == L'\n' || letter == L'\t' || !iswcntrl((wint_t)letter))
            insert(input, letter);
    return CC_REFRESH;
}

static unsigned char break_line(EditLine *input, int key) {
    (void)key;
    insert(input, L'\n');
    return CC_REFRESH;
}

bool line_editor_open(line_editor *editor, infer_error *error) {
    /* Prompts are UTF-8 whatever the locale, and in the "C" locale libedit drops all but ASCII. */
    setlocale(LC_CTYPE, "C.UTF-8");
    *editor =
        (line_editor){.input = el_init("infer", stdin, stderr, stderr), .history = history_init()};
    EditLine *input = editor->input;
    if (!input || !editor->history)
        return FAIL_MEMORY(error);
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_LINES);
    history(editor->history, &event, H_SETUNIQUE, 1);
    el_set(input, EL_HIST, history, editor->history);
    el_set(input, EL_PROMPT, prompt_text);
    el_set(input, EL_EDITOR, "emacs");
    el_set(input, EL_ADDFN, "take-paste", "Insert pasted text", take_paste);
    el_set(input, EL_ADDFN, "break-line", "Start a new line", break_line);
    el_set(input, EL_BIND, "\\e[200~", "take-paste", NULL);
    el_set(input, EL_BIND, "\\e\\n", "break-line", NULL);
    el_set(input, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
    el_set(input, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(input, EL_BIND, "^R", "em-inc-search-prev", NULL);
    int edits;
    el_get(input, EL_EDITMODE, &edits);
    if (edits && isatty(STDERR_FILENO)) /* otherwise libedit leaves the editing to the terminal */
        take_terminal(editor);
    console_set_chatting(true);
    return true;
}

void line_editor_close(line_editor *editor) {
    console_set_chatting(false);
    if (editor->input)
        el_end(editor->input);
    tty_give_back();
    if (editor->history)
        history_end(editor->history);
}

bool line_editor_read(line_editor *editor, buffer *line) {
    console_take_interrupt(); /* the Ctrl-C that stopped the last reply */
    fputc('\n', stderr);
    for (;;) {
        int count;
        editor->line_dropped = false;
        const char *text = el_gets(editor->input, &count);
        console_take_interrupt(); /* an earlier Ctrl-C must not stop this reply */
        if (editor->line_dropped) {
            fputs(ERASE_BELOW "\n", stderr);
            continue;
        }
        if (!text) {
            fputc('\n', stderr);
            return false;
        }
        size_t length = strlen(text);
        while (length > 0 && strchr(" \t\n", text[length - 1]))
            length--;
        if (length == 0)
            continue;
        buffer_truncate(line, 0);
        buffer_append(line, text, length);
        HistEvent event;
        if (!line->out_of_memory)
            history(editor->history, &event, H_ENTER, line->data);
        return true;
    }
}
