#include "cli/arguments.h"

#include "base/strings.h"
#include "cli/vllm/flags.h"

bool arguments_add(argument_list *list, argument next, infer_error *error) {
    argument *items = arena_extend(list->memory, list->items, list->count, sizeof next, error);
    if (!items)
        return false;
    items[list->count++] = next;
    list->items = items;
    return true;
}

/* ---- Names ---- */

/* Passes over each name and alias. With no `nearest`, it stops at the one that is `name`. */
static const flag *scan_flags(const char *name, suggestion *nearest) {
    for (const flag *option = flags; option->help; option++) {
        for (int i = 0; flag_spelling(option, i); i++) {
            if (nearest)
                suggestion_consider(nearest, flag_spelling(option, i));
            else if (strcmp(flag_spelling(option, i), name) == 0)
                return option;
        }
    }
    return NULL;
}

static bool refuse_name(const char *name, infer_error *error) {
    suggestion nearest = {.typed = name, .may_be_cut = true};
    scan_flags(name, &nearest);
    char word[MAX_WORD_BYTES];
    vllm_flag_suggest(&nearest, word);
    if (suggestion_is_near(&nearest))
        return USAGE(error, "unknown flag %.80s; did you mean %s?", name, nearest.word);
    return USAGE(error, "unknown flag %.80s; see --help", name);
}

const flag *flag_find(const char *name, infer_error *error) {
    const flag *option = scan_flags(name, NULL);
    if (!option)
        refuse_name(name, error);
    return option;
}

static bool look_up(const char *name, argument *found) {
    const vllm_flag *foreign = vllm_flag_find(name, NULL);
    found->name = name;
    found->own = scan_flags(name, NULL);
    if (found->own)
        found->takes = found->own->kind == FLAG_SWITCH  ? TAKES_NOTHING
                       : found->own->kind == FLAG_WORDS ? TAKES_VALUES
                                                        : TAKES_VALUE;
    else if (foreign)
        found->takes = foreign->takes;
    return found->own || foreign;
}

bool argument_identify(arena *memory, const char *word, argument *found, infer_error *error) {
    static const char no[] = "--no-", dashes[] = "--";
    char *label = arena_copy(memory, word, strcspn(word, "="), error);
    char *name = label ? arena_copy(memory, label, strcspn(label, "."), error) : NULL;
    if (!name)
        return false;
    const char *dot = strchr(label, '.');
    *found = (argument){label, .key = dot ? dot + 1 : NULL};
    for (char *underscore; (underscore = strchr(name, '_'));)
        *underscore = '-';
    if (look_up(name, found))
        return true;
    if (!starts_with(name, dashes))
        return refuse_name(name, error);
    const char *opposite = starts_with(name, no)
                               ? arena_format(memory, error, "%s%s", dashes, name + strlen(no))
                               : arena_format(memory, error, "%s%s", no, name + strlen(dashes));
    found->negated = true;
    return opposite && ((look_up(opposite, found) && found->takes == TAKES_NOTHING) ||
                        refuse_name(name, error));
}

/* ---- Words ---- */

static bool is_operand(const char *word) {
    return *word != '-' || strcmp(word, "-") == 0;
}

/* An empty variable in a script leaves the next flag where a value should be. Text is given more
 * leeway than a key or a name, as it may start in any way. */
static bool lacks_value(arena *memory, const argument *of, const char *next) {
    argument found;
    infer_error unknown;
    bool is_text = of->own && (of->own->kind == FLAG_TEXT || of->own->kind == FLAG_TEXTS);
    if (!next || is_operand(next) || (of->takes != TAKES_VALUES && !starts_with(next, "--")))
        return !next;
    return is_text ? scan_flags(next, NULL) != NULL
                   : argument_identify(memory, next, &found, &unknown);
}

/* Takes one flag and its values from `*words`. */
static bool take_flag(argument_list *list, char ***words, infer_error *error) {
    const char *word = *(*words)++, *equals = strchr(word, '=');
    argument next;
    if (!argument_identify(list->memory, word, &next, error))
        return false;
    if (next.takes == TAKES_NOTHING) {
        next.value = argument_switch(&next, true);
        return equals ? USAGE(error, "%.80s takes no value", next.label)
                      : arguments_add(list, next, error);
    }
    if (equals)
        next.value = equals + 1;
    else if (!lacks_value(list->memory, &next, **words))
        next.value = *(*words)++;
    else if (!next.own && next.takes == TAKES_VALUES)
        next.value = "";
    else
        return USAGE(error, "%.80s needs a value: %.80s %s", next.label, next.label,
                     next.own && !next.key ? next.own->placeholder : "VALUE");
    bool ok = arguments_add(list, next, error);
    next.continues = true;
    while (ok && !equals && next.takes == TAKES_VALUES && **words && ***words != '-') {
        next.value = *(*words)++;
        ok = arguments_add(list, next, error);
    }
    return ok;
}

bool arguments_split(argument_list *list, char **words, infer_error *error) {
    bool ok = true;
    while (ok && *words)
        ok = is_operand(*words) ? arguments_add(list, (argument){.value = *words++}, error)
                                : take_flag(list, &words, error);
    return ok;
}
