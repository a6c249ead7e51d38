#include "cli/values.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define SPACES " \t\r\n"

static bool consists_of(const char *text, const char *characters) {
    return *text && text[strspn(text, characters)] == '\0';
}

bool parse_real(const char *text, double *number) {
    char *end;
    *number = strtod(text, &end);
    return consists_of(text, DIGITS "+-.eE") && *end == '\0' && isfinite(*number);
}

/* 0 for an unknown unit. */
static double unit_bytes(const char *unit) {
    static const char prefixes[] = "kmgt";
    if (*unit == '\0' || strcasecmp(unit, "B") == 0)
        return 1;
    for (int i = 0; prefixes[i]; i++) {
        if (strncasecmp(unit, &prefixes[i], 1) != 0)
            continue;
        bool alone = unit[1] == '\0';
        if (strcasecmp(unit + 1, "B") == 0 || (alone && *unit == prefixes[i]))
            return pow(KILO, i + 1);
        if (strcasecmp(unit + 1, "iB") == 0 || alone)
            return pow(KIBI, i + 1);
    }
    return 0;
}

bool parse_length(const char *text, int64_t *tokens) {
    size_t digits = strspn(text, DIGITS ".");
    const char *unit = text + digits;
    if (!*unit)
        return parse_whole(text, tokens);
    char *end;
    double length = strtod(text, &end) * unit_bytes(unit);
    bool has_unit = !unit[1] && strchr(memchr(text, '.', digits) ? "km" : "kmKM", *unit);
    if (!has_unit || end != unit || !(length >= 1 && length < (double)INT64_MAX))
        return false;
    *tokens = (int64_t)round(length);
    return true;
}

bool parse_size(const char *text, uint64_t *bytes) {
    char *end;
    double number = strtod(text, &end);
    double size = round(number * unit_bytes(end + (*end == ' ')));
    if (end != text + strspn(text, DIGITS ".") || !(size >= 1 && size < (double)INT64_MAX))
        return false;
    *bytes = (uint64_t)size;
    return true;
}

typedef struct {
    size_t item_size;
    bool (*parse)(const char *word, void *item);
    const char *description;
} list_kind;

static char *skip_spaces(char *text) {
    return text + strspn(text, SPACES);
}

static char *strip_brackets(char *text) {
    char *start = skip_spaces(text), *close = strrchr(start, ']');
    if (*start != '[' || !close || *skip_spaces(close + 1))
        return start;
    *close = '\0';
    return skip_spaces(start + 1);
}

static bool parse_list(arena *memory, const char *name, const char *text, const list_kind *kind,
                       value_list *list, infer_error *error) {
    size_t length = strlen(text);
    char *copy = arena_copy(memory, text, length, error);
    char *items = arena_array(memory, length / 2 + 1, kind->item_size, error);
    if (!copy || !items)
        return false;
    *list = (value_list){.items = items};
    for (char *word = strip_brackets(copy), *next; *word; word = next) {
        char *end = word + strcspn(word, "," SPACES);
        next = skip_spaces(end);
        next = skip_spaces(next + (*next == ','));
        *end = '\0';
        if (!kind->parse(word, items + list->count++ * kind->item_size))
            return FAIL(error, INFER_ERROR_ARGUMENT, "%s: item %zu, \"%.40s\", is not %s", name,
                        list->count, word, kind->description);
    }
    return true;
}

static bool parse_id(const char *word, void *item) {
    int64_t number;
    if (!parse_whole(word, &number) || number > INT32_MAX)
        return false;
    *(int32_t *)item = (int32_t)number;
    return true;
}

static bool parse_share(const char *word, void *item) {
    return parse_real(word, item) && *(double *)item > 0;
}

bool parse_ids(arena *memory, const char *name, const char *text, value_list *ids,
               infer_error *error) {
    static const list_kind kind = {sizeof(int32_t), parse_id,
                                   "a whole number from 0 to 2147483647"};
    return parse_list(memory, name, text, &kind, ids, error);
}

bool parse_shares(arena *memory, const char *name, const char *text, value_list *shares,
                  infer_error *error) {
    static const list_kind kind = {sizeof(double), parse_share, "a number above 0"};
    return parse_list(memory, name, text, &kind, shares, error);
}

bool parse_sizes(arena *memory, const char *name, const char *text, value_list *sizes,
                 infer_error *error) {
    char *copy = arena_copy(memory, text, strlen(text), error);
    uint64_t *items = ARENA_NEW(memory, uint64_t, INFER_MAX_RANKS, error);
    if (!copy || !items)
        return false;
    *sizes = (value_list){.items = items};
    for (char *rest = strip_brackets(copy); rest; sizes->count++) {
        if (sizes->count == INFER_MAX_RANKS)
            return FAIL(error, INFER_ERROR_ARGUMENT, "%s takes at most %d sizes", name,
                        INFER_MAX_RANKS);
        char *word = skip_spaces(strsep(&rest, ","));
        for (char *end = word + strlen(word); end > word && strchr(SPACES, end[-1]);)
            *--end = '\0';
        if (!parse_size(word, &items[sizes->count]))
            return FAIL(error, INFER_ERROR_ARGUMENT,
                        "%s takes sizes such as 80GB or 24GB,24GB,12GB, not \"%.40s\"", name, word);
    }
    return true;
}

short_text show_range(infer_range range) {
    short_text shown = {"none"};
    if (range.end > range.first)
        snprintf(shown.text, sizeof shown.text, range.end - range.first == 1 ? "%d" : "%d-%d",
                 range.first, range.end - 1);
    return shown;
}

phrase show_sizes(int tp, int pp, int machines) {
    phrase shown;
    char *end = shown.text + sprintf(shown.text, "--tp %d", tp);
    if (pp > 1)
        end += sprintf(end, " --pp %d", pp);
    if (machines > 1)
        sprintf(end, " --machines %d", machines);
    return shown;
}

phrase show_room(const infer_fit *fit) {
    phrase shown;
    int used = 0;
    if (fit->kv_tokens >= 0)
        used = snprintf(shown.text, sizeof shown.text,
                        "room for %" PRId64 " KV tokens in all, and ", fit->kv_tokens);
    snprintf(shown.text + used, sizeof shown.text - (size_t)used,
             "%sfor %d sequence%s of %d tokens at once", used ? "" : "room ", fit->sequences,
             plural((size_t)fit->sequences), fit->context);
    return shown;
}
