/* The lines of a chat that start with a slash. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "cli/console.h"
#include "cli/flags.h"
#include "cli/generate/chat.h"
#include "cli/sampling.h"
#include "frontend/format.h"

#define SPACE " \t\n"

static const char help[] =
    "  /system TEXT      set the system message; \"\" removes it\n"
    "  /set NAME VALUE   change a sampling flag, as in /set temperature 0.7\n"
    "  /set              show them; /set defaults undoes the changes\n"
    "  /reset            start a new conversation\n"
    "  /exit             leave, as Ctrl-D does\n"
    "  Alt-Enter         start a new line\n"
    "  Up, Down          earlier messages\n"
    "  Ctrl-C            stop the reply, or clear the line\n";

/* Takes the first word of `*text`, and the separators after it. */
static size_t take_word(const char **text, const char *separators) {
    size_t length = strcspn(*text, separators);
    *text += length + strspn(*text + length, separators);
    return length;
}

/* Underscores count as dashes. */
static bool word_is(const char *word, size_t length, const char *name) {
    for (size_t i = 0; i < length; i++)
        if ((word[i] == '_' ? '-' : tolower((unsigned char)word[i])) != name[i])
            return false;
    return name[length] == '\0';
}

/* A copy that lasts as long as the chat, without the quotes that may stand around it. */
static const char *keep_text(conversation *chat, const char *text, infer_error *error) {
    size_t length = strlen(text);
    size_t quotes = length >= 2 && *text == '"' && strchr(text + 1, '"') == text + length - 1;
    return arena_copy(&chat->llm->memory, text + quotes, length - 2 * quotes, error);
}

static bool set_system(conversation *chat, const char *text, infer_error *error) {
    const char **system = &chat->llm->encoder.system;
    if (!chat->llm->chat)
        return FAIL(error, INFER_ERROR_ARGUMENT, "a system message needs a chat template");
    if (*text) {
        const char *kept = keep_text(chat, text, error);
        if (!kept)
            return false;
        *system = *kept ? kept : NULL;
    }
    if (*system)
        note("the system message is: %s", *system);
    else
        note("there is no system message, but for any that the template adds");
    return true;
}

static void show_settings(const infer_request_options *now) {
    fprintf(stderr, "  temperature %g\n  top-k %d\n  top-p %g\n  min-p %g\n", now->temperature,
            now->top_k, now->top_p, now->min_p);
    fprintf(stderr, "  repetition-penalty %g\n  presence-penalty %g\n  frequency-penalty %g\n",
            now->repetition_penalty, now->presence_penalty, now->frequency_penalty);
    fprintf(stderr, now->max_tokens < 0 ? "  max-tokens none\n" : "  max-tokens %d\n",
            now->max_tokens);
    fprintf(stderr, now->seed < 0 ? "  seed none\n" : "  seed %" PRId64 "\n", now->seed);
    buffer stops = {0};
    for (size_t i = 0; i < now->stop_count; i++) {
        buffer_append_text(&stops, " ");
        format_json_text(&stops, now->stop[i]);
    }
    fprintf(stderr, "  stop%s\n", stops.length ? stops.data : " none");
    buffer_free(&stops);
}

static const flag *find_setting(const char *word, size_t length) {
    static const char *const names[] = {"--temperature",
                                        "--top-k",
                                        "--top-p",
                                        "--min-p",
                                        "--repetition-penalty",
                                        "--presence-penalty",
                                        "--frequency-penalty",
                                        "--max-tokens",
                                        "--seed",
                                        "--stop"};
    infer_error ignored;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (word_is(word, length, names[i] + strlen("--")))
            return flag_find(names[i], &ignored);
    return NULL;
}

static bool change_setting(conversation *chat, const char *text, infer_error *error) {
    const char *word;
    size_t length;
    do {
        word = text += strspn(text, "-");
        length = take_word(&text, SPACE "=");
    } while (word_is(word, length, "parameter")); /* which Ollama has before the name */
    const flag *option = find_setting(word, length);
    if (!option)
        return FAIL(error, INFER_ERROR_ARGUMENT, "there is no setting \"%.*s\"; /set lists them",
                    (int)length, word);
    const char *value = keep_text(chat, text, error);
    settings changed = chat->args; /* a value that is refused may have been stored */
    bool ok = value && flag_set(&changed, option, value, error);
    chat->args.memory = changed.memory;
    if (ok)
        chat->args = changed;
    return ok;
}

static bool set_sampling(conversation *chat, const char *text, infer_error *error) {
    if (strcasecmp(text, "defaults") == 0) {
        arena_free(&chat->args.memory);
        chat->args = *chat->given;
        chat->args.memory = (arena){0};
    } else if (*text && !change_setting(chat, text, error)) {
        return false;
    }
    chat->defaults = sampling_options(chat->llm);
    if (*text)
        note("set for the replies that follow");
    else
        show_settings(&chat->defaults);
    return true;
}

static void reset(conversation *chat) {
    arena_free(&chat->memory);
    chat->count = 0;
    note("the conversation starts again");
}

static void leave(conversation *chat) {
    chat->ended = true;
}

static void show_help(conversation *chat) {
    (void)chat;
    fputs(help, stderr);
}

static const struct {
    const char *name;
    void (*run)(conversation *chat);
    bool (*run_with)(conversation *chat, const char *text, infer_error *error);
} chat_commands[] = {
    {"/system", .run_with = set_system},
    {"/set", .run_with = set_sampling},
    {"/reset", .run = reset},
    {"/clear", .run = reset},
    {"/exit", .run = leave},
    {"/quit", .run = leave},
    {"/bye", .run = leave},
    {"/help", .run = show_help},
    {"/?", .run = show_help},
};

/* A message may still start with a path, such as /etc/hosts, or with a comment. */
bool chat_is_command(const char *line) {
    return line[0] == '/' && line[1] != '*' && !memchr(line + 1, '/', strcspn(line + 1, SPACE));
}

bool chat_run_command(conversation *chat, const char *line) {
    const char *text = line;
    size_t length = take_word(&text, SPACE);
    infer_error error;
    for (size_t i = 0; i < COUNT_OF(chat_commands); i++) {
        if (!word_is(line, length, chat_commands[i].name))
            continue;
        bool ok = chat_commands[i].run_with
                      ? chat_commands[i].run_with(chat, text, &error)
                      : !*text || FAIL(&error, INFER_ERROR_ARGUMENT, "%s takes nothing after it",
                                       chat_commands[i].name);
        if (!ok)
            note("%s", error.message);
        else if (chat_commands[i].run)
            chat_commands[i].run(chat);
        return ok;
    }
    note("there is no command %.*s; to send it as a message, put a space before it", (int)length,
         line);
    show_help(chat);
    return false;
}
