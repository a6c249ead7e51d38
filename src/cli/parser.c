/* Turns the words of the command line into settings. */
#include <float.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/edit_distance.h"
#include "base/file.h"
#include "cli/console.h"
#include "cli/flags.h"
#include "cli/values.h"

#define USAGE(error, ...) FAIL(error, INFER_ERROR_ARGUMENT, __VA_ARGS__)

enum { MAX_COMMAND_TYPOS = 3 };

static void *field_of(settings *args, const flag *option) {
    return (char *)args + option->offset;
}

static void clear_settings(settings *args) {
    *args = (settings){0};
    for (const flag *option = flags; option->help; option++) {
        if (option->kind == FLAG_INT)
            *(int *)field_of(args, option) = UNSET;
        else if (option->kind == FLAG_INT64)
            *(int64_t *)field_of(args, option) = UNSET;
        else if (option->kind == FLAG_REAL && option->least > UNSET)
            *(double *)field_of(args, option) = UNSET;
    }
}

const flag *flag_find(const char *name, infer_error *error) {
    suggestion nearest = {.typed = name};
    for (const flag *option = flags; option->help; option++) {
        for (int i = -1; i < MAX_ALIASES; i++) {
            const char *spelling = i < 0 ? option->name : option->aliases[i];
            if (!spelling || *spelling != '-')
                break;
            if (strcmp(spelling, name) == 0)
                return option;
            suggestion_consider(&nearest, spelling);
        }
    }
    error_set(error, INFER_ERROR_ARGUMENT, "unknown flag %.80s; did you mean %s?", name,
              nearest.word);
    return NULL;
}

static bool set_whole(const flag *option, const char *text, void *field, infer_error *error) {
    int64_t number;
    if (!parse_whole(text, &number) || (double)number < option->least ||
        (double)number > option->most)
        return USAGE(error, "%s takes a whole number from %.0f to %.10g, not \"%.80s\"",
                     option->name, option->least, option->most, text);
    if (option->kind == FLAG_INT)
        *(int *)field = (int)number;
    else
        *(int64_t *)field = number;
    return true;
}

static bool set_real(const flag *option, const char *text, double *field, infer_error *error) {
    if (parse_real(text, field) && *field <= option->most &&
        (option->above_least ? *field > option->least : *field >= option->least))
        return true;
    short_text limit = {""};
    if (option->most < FLT_MAX)
        snprintf(limit.text, sizeof limit.text, " and at most %.10g", option->most);
    return USAGE(error, "%s takes a number %s %g%s, not \"%.80s\"", option->name,
                 option->above_least ? "above" : "of at least", option->least, limit.text, text);
}

static bool set_choice(arena *memory, const flag *option, const char *text, const char **field,
                       infer_error *error) {
    char *choices = arena_format(memory, error, "%s", option->placeholder);
    if (!choices)
        return false;
    while (choices) {
        *field = strsep(&choices, "|");
        if (strcasecmp(*field, text) == 0)
            return true;
    }
    return USAGE(error, "%s takes %s, not \"%.80s\"", option->name, option->placeholder, text);
}

static bool add_text(arena *memory, const char *text, value_list *list, infer_error *error) {
    const char **texts = arena_extend(memory, list->items, list->count, sizeof *texts, error);
    if (!texts)
        return false;
    texts[list->count++] = text;
    list->items = texts;
    return true;
}

bool flag_set(settings *args, const flag *option, const char *text, infer_error *error) {
    void *field = field_of(args, option);
    if (*text == '\0' && option->kind != FLAG_TEXT)
        return USAGE(error, "%s needs a value (%s), and got an empty one", option->name,
                     option->placeholder);
    switch (option->kind) {
    case FLAG_CHOICE:
        return set_choice(&args->memory, option, text, field, error);
    case FLAG_INT:
    case FLAG_INT64:
        return set_whole(option, text, field, error);
    case FLAG_REAL:
        return set_real(option, text, field, error);
    case FLAG_SIZE:
        return parse_size(text, field) ||
               USAGE(error, "%s takes a size such as 80GB or 8GiB, not \"%.80s\"", option->name,
                     text);
    case FLAG_IDS:
        return parse_ids(&args->memory, option->name, text, field, error);
    case FLAG_SHARES:
        return parse_shares(&args->memory, option->name, text, field, error);
    case FLAG_TEXTS:
        return add_text(&args->memory, text, field, error);
    default:
        *(const char **)field = text;
        return true;
    }
}

/* As flag_set, but `bench` takes a list with commas for some flags. */
static bool set_values(settings *args, const command *chosen, const flag *option, const char *text,
                       infer_error *error) {
    if (chosen->bit != BENCH || !option->sweep)
        return flag_set(args, option, text, error);
    value_list *list = (value_list *)((char *)args + option->sweep);
    *list = (value_list){0};
    const char *separators = option->kind == FLAG_NAME && file_exists(text) ? "" : ",";
    char *rest = arena_format(&args->memory, error, "%s", text);
    bool ok = rest != NULL;
    while (ok && rest) {
        const char *item = strsep(&rest, separators);
        ok = flag_set(args, option, item, error) && add_text(&args->memory, item, list, error);
    }
    return ok;
}

/* Underscores count as dashes, as in vLLM. */
static char *flag_name(arena *memory, const char *word, infer_error *error) {
    char *name = arena_copy(memory, word, strcspn(word, "="), error);
    for (char *c = name; c && *c; c++)
        if (*c == '_')
            *c = '-';
    return name;
}

/* Takes one flag and its value from `*words`. */
static bool take_flag(char ***words, const command *chosen, settings *args, infer_error *error) {
    const char *word = *(*words)++, *equals = strchr(word, '=');
    const char *name = flag_name(&args->memory, word, error);
    const flag *option = name ? flag_find(name, error) : NULL;
    if (!option)
        return false;
    if (option->exclusive && !(option->commands & chosen->bit))
        return USAGE(error, "`infer %s` does not take %s; see `infer %s --help`", chosen->name,
                     option->name, chosen->name);
    /* A script may give every command the same plan and devices. */
    if (!(option->commands & chosen->bit) && (option->commands & RUNNERS) != RUNNERS)
        note("warning: %s has no effect on `infer %s`", option->name, chosen->name);
    if (option->kind == FLAG_SWITCH) {
        *(bool *)field_of(args, option) = true;
        return !equals || USAGE(error, "%s takes no value", option->name);
    }
    if (equals)
        return set_values(args, chosen, option, equals + 1, error);
    const char *text = **words;
    infer_error not_a_flag;
    if (!text || (strncmp(text, "--", 2) == 0 && flag_find(text, &not_a_flag)))
        return USAGE(error, "%s needs a value: %s %s", option->name, option->name,
                     option->placeholder);
    ++*words;
    return set_values(args, chosen, option, text, error);
}

static bool refuse_command(const char *word, infer_error *error) {
    suggestion nearest = {.typed = word};
    for (const command *each = commands; each->name; each++)
        suggestion_consider(&nearest, each->name);
    if (nearest.distance <= MAX_COMMAND_TYPOS)
        return USAGE(error, "unknown command \"%.80s\"; did you mean \"%s\"?", word, nearest.word);
    return USAGE(error, "unknown command \"%.80s\"; give text with --prompt, or see `infer --help`",
                 word);
}

static bool take_operand(const char *word, const command *chosen, settings *args,
                         infer_error *error) {
    for (const flag *option = flags; option->help; option++)
        if (option->commands & chosen->bit && *option->name != '-' &&
            !*(const char **)field_of(args, option))
            return flag_set(args, option, word, error);
    if (command_find(word))
        return USAGE(error, "the command comes first: infer %s ...", word);
    return USAGE(error, "unexpected argument \"%.80s\"; put a value that has spaces in quotes",
                 word);
}

bool parse_command_line(char **words, const command **chosen, settings *args, infer_error *error) {
    clear_settings(args);
    *chosen = &commands[0];
    if (*words && strcmp(*words, "help") == 0) {
        args->help = true;
        words++;
    }
    if (*words && **words != '-') {
        *chosen = command_find(*words);
        if (!*chosen)
            return refuse_command(*words, error);
        words++;
    }
    while (*words) {
        bool is_flag = **words == '-' && strcmp(*words, "-") != 0;
        if (!(is_flag ? take_flag(&words, *chosen, args, error)
                      : take_operand(*words++, *chosen, args, error)))
            return false;
    }
    return true;
}
