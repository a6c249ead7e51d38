/* Turns the words of the command line into settings. */
#include <float.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/json_edit.h"
#include "cli/console.h"
#include "cli/operands.h"
#include "cli/values.h"
#include "cli/vllm/flags.h"
#include "frontend/format.h"

enum { MAX_DOTTED_FLAGS = 256 };

static void *field_of(settings *args, const flag *option) {
    return (char *)args + option->offset;
}

static void clear_settings(settings *args) {
    *args = (settings){0};
    for (const flag *option = flags; option->help; option++) {
        if (option->kind == FLAG_INT || option->kind == FLAG_LENGTH)
            *(int *)field_of(args, option) = UNSET;
        else if (option->kind == FLAG_INT64)
            *(int64_t *)field_of(args, option) = UNSET;
        else if (option->kind == FLAG_REAL && option->least > UNSET)
            *(double *)field_of(args, option) = UNSET;
    }
}

static bool set_whole(const flag *option, const char *text, void *field, infer_error *error) {
    int64_t number = AUTOMATIC;
    bool is_automatic = option->automatic && strcasecmp(text, "auto") == 0;
    if (!is_automatic && (!parse_whole(text, &number) || (double)number < option->least ||
                          (double)number > option->most))
        return USAGE(error, "%s takes %sa whole number from %.0f to %.10g, not \"%.80s\"",
                     option->name, option->automatic ? "auto or " : "", option->least, option->most,
                     text);
    if (option->kind == FLAG_INT)
        *(int *)field = (int)number;
    else
        *(int64_t *)field = number;
    return true;
}

static bool set_length(const flag *option, const char *text, int *field, infer_error *error) {
    int64_t number = UNSET;
    bool is_auto = strcasecmp(text, "auto") == 0 || strcmp(text, "-1") == 0;
    if (!is_auto && (!parse_length(text, &number) || (double)number < option->least ||
                     (double)number > option->most))
        return USAGE(error,
                     "%s takes auto, or from %.0f to %.10g tokens, such as 4096, 25.6k or 32K, not "
                     "\"%.80s\"",
                     option->name, option->least, option->most, text);
    *field = (int)number;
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

static const json *read_object(arena *memory, const char *name, const char *text,
                               infer_error *error) {
    const json *object = json_parse(memory, name, text, strlen(text), error);
    if (json_is(object, JSON_OBJECT))
        return object;
    if (object)
        error_set(error, INFER_ERROR_ARGUMENT, "%s takes a JSON object, in braces", name);
    else if (error->status != INFER_ERROR_MEMORY)
        error->status = INFER_ERROR_ARGUMENT;
    return NULL;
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
    case FLAG_LENGTH:
        return set_length(option, text, field, error);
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
    case FLAG_SIZES:
        return parse_sizes(&args->memory, option->name, text, field, error);
    case FLAG_TEXTS:
    case FLAG_WORDS:
        return add_text(&args->memory, text, field, error);
    case FLAG_JSON:
        *(const char **)field = text;
        return read_object(&args->memory, option->name, text, error);
    default:
        *(const char **)field = text;
        return true;
    }
}

/* As flag_set, but `bench` and `plan` take a list with commas for some flags. */
static bool set_values(settings *args, const command *chosen, const flag *option, const char *text,
                       infer_error *error) {
    if (!(chosen->bit & (BENCH | PLAN) & option->commands) || !option->sweep)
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

/* --flag.a.b VALUE stands for {"a": {"b": VALUE}}. A value that is not JSON is a string. */
static const json *read_dotted(arena *memory, const argument *given, infer_error *error) {
    const char *value = given->value;
    bool is_json = json_parse(memory, given->label, value, strlen(value), error) != NULL;
    if (!is_json && (*value == '{' || *value == '[')) {
        error->status = INFER_ERROR_ARGUMENT;
        return NULL;
    }
    buffer text = {0};
    int depth = 0;
    for (const char *key = given->key; depth == 0 || *key++ == '.'; depth++) {
        size_t length = strcspn(key, ".");
        buffer_append_text(&text, "{");
        json_quote(&text, key, length);
        buffer_append_text(&text, ":");
        key += length;
    }
    if (is_json)
        buffer_append_text(&text, value);
    else
        json_quote(&text, value, strlen(value));
    while (depth-- > 0)
        buffer_append_text(&text, "}");
    const json *object =
        buffer_check(&text, error) ? read_object(memory, given->label, text.data, error) : NULL;
    buffer_free(&text);
    return object;
}

static bool set_member(settings *args, const argument *given, infer_error *error) {
    if (given->own->kind != FLAG_JSON)
        return USAGE(error, "%s: %s takes no JSON, so it has no keys", given->label, given->name);
    arena *memory = &args->memory;
    const char **field = field_of(args, given->own);
    const json *change = read_dotted(memory, given, error);
    const json *old =
        change ? read_object(memory, given->name, *field ? *field : "{}", error) : NULL;
    const json *merged = json_merge(memory, old, change, error);
    *field = merged ? format_json_value(memory, merged, error) : NULL;
    return *field;
}

static bool set_argument(settings *args, const command *chosen, const argument *given,
                         infer_error *error) {
    flag option = *given->own;
    option.name = given->label;
    if (option.exclusive && !(option.commands & chosen->bit))
        return USAGE(error, "`infer %s` does not take %s; see `infer %s --help`", chosen->name,
                     option.name, chosen->name);
    /* A script may give every command the same plan and devices. */
    if (!(option.commands & chosen->bit) && (option.commands & RUNNERS) != RUNNERS &&
        !given->continues)
        note("warning: %s has no effect on `infer %s`", option.name, chosen->name);
    if (given->key)
        return set_member(args, given, error);
    if (option.kind == FLAG_SWITCH) {
        *(bool *)field_of(args, &option) = strcmp(given->value, SWITCH_ON) == 0;
        return true;
    }
    if (option.kind == FLAG_WORDS && !given->continues)
        *(value_list *)field_of(args, &option) = (value_list){0};
    return set_values(args, chosen, &option, given->value, error);
}

/* Dotted keys come last, so that they add to a whole object wherever that stands. */
static bool set_arguments(settings *args, const command *chosen, const argument_list *own,
                          infer_error *error) {
    for (size_t i = 0; i < own->count; i++)
        if (!own->items[i].key && !set_argument(args, chosen, &own->items[i], error))
            return false;
    int dotted = 0;
    for (size_t i = 0; i < own->count; i++) {
        if (own->items[i].key && ++dotted > MAX_DOTTED_FLAGS)
            return USAGE(error, "past the limit of %d flags with dotted keys", MAX_DOTTED_FLAGS);
        if (own->items[i].key && !set_argument(args, chosen, &own->items[i], error))
            return false;
    }
    return true;
}

/* The file's flags come first, so that the command line's win. */
static bool gather(const argument_list *typed, argument_list *all, infer_error *error) {
    const char *path = NULL;
    for (size_t i = 0; i < typed->count; i++) {
        const argument *each = &typed->items[i];
        if (!each->own || each->own->offset != offsetof(settings, config_path))
            continue;
        if (path)
            return USAGE(error, "give --config only once");
        path = each->value;
    }
    bool ok = !path || !*path || arguments_read_file(all, path, error);
    for (size_t i = 0; ok && i < typed->count; i++)
        ok = arguments_add(all, typed->items[i], error);
    return ok;
}

/* Any user of the machine can read a process's command line, so keys move out of it. */
static bool hide_keys(const argument_list *typed, infer_error *error) {
    for (size_t i = 0; i < typed->count; i++) {
        argument *each = &typed->items[i];
        if (!each->own || each->own->offset != offsetof(settings, api_keys))
            continue;
        char *word = (char *)each->value;
        each->value = arena_format(typed->memory, error, "%s", word);
        if (!each->value)
            return false;
        memset(word, '*', strlen(word));
    }
    return true;
}

static bool refuse_command(const char *word, infer_error *error) {
    suggestion nearest = {.typed = word, .may_be_cut = true};
    for (const command *each = commands; each->name; each++)
        suggestion_consider(&nearest, each->name);
    if (suggestion_is_near(&nearest))
        return USAGE(error, "unknown command \"%.80s\"; did you mean \"%s\"?", word, nearest.word);
    return USAGE(error, "unknown command \"%.80s\"; give text with --prompt, or see `infer --help`",
                 word);
}

bool parse_command_line(char **words, const command **chosen, settings *args, infer_error *error) {
    clear_settings(args);
    *chosen = &commands[0];
    if (*words && strcmp(*words, "help") == 0) {
        args->help = true;
        words++;
    }
    if (*words && command_find(*words))
        *chosen = command_find(*words++);
    else if (*words && **words != '-' && !operand_is_model(*words))
        return refuse_command(*words, error);
    argument_list typed = {.memory = &args->memory}, all = typed, own = typed;
    return arguments_split(&typed, words, error) && hide_keys(&typed, error) &&
           gather(&typed, &all, error) && vllm_translate(&all, &own, error) &&
           set_arguments(args, *chosen, &own, error) && operands_take(&typed, *chosen, args, error);
}
