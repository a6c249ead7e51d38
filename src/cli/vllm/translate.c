/* Turns vLLM's flags into ours, by the table in flags.c. */
#include <string.h>

#include "base/map.h"
#include "cli/console.h"
#include "cli/vllm/flags.h"
#include "frontend/format.h"

/* "--flag.key", or NULL for a lack of memory. */
static const char *join(arena *memory, const char *name, const char *key, infer_error *error) {
    return key ? arena_format(memory, error, "%s.%s", name, key) : name;
}

/* ---- One argument for each setting ---- */

static bool add_member(argument_list *list, argument whole, const char *key, const char *value,
                       infer_error *error) {
    whole.label = join(list->memory, whole.label, key, error);
    whole.key = key;
    whole.value = value;
    return whole.label && value && arguments_add(list, whole, error);
}

/* What vLLM took before JSON: image=0,video=0. */
static bool add_pairs(argument_list *list, const argument *whole, infer_error *error) {
    char *rest = arena_format(list->memory, error, "%s", whole->value);
    bool ok = rest != NULL;
    while (ok && rest) {
        char *value = strsep(&rest, ",");
        const char *key = strsep(&value, "=");
        ok = add_member(list, *whole, key, value ? value : "", error);
    }
    return ok;
}

static bool add_members(argument_list *list, const argument *whole, infer_error *error) {
    const char *text = whole->value;
    if (strchr(text, '=') && !strpbrk(text, "{["))
        return add_pairs(list, whole, error);
    const json *tree = json_parse(list->memory, whole->label, text, strlen(text), error);
    if (!tree)
        return USAGE(error, "%s", error->message);
    if (!json_is(tree, JSON_OBJECT) && !json_is(tree, JSON_ARRAY))
        return USAGE(error, "%s takes a JSON object or list", whole->label);
    JSON_EACH (member, tree)
        if (json_is_set(member) &&
            !add_member(list, *whole, member->key, format_json_value(list->memory, member, error),
                        error))
            return false;
    return true;
}

/* Only the last use of a flag of vLLM's counts, so the command line can undo a file's value. */
static bool flatten(const argument_list *given, argument_list *flat, infer_error *error) {
    const char **settings_named = ARENA_NEW(flat->memory, const char *, given->count, error);
    map last = {0};
    bool ok = settings_named != NULL;
    for (size_t i = 0; ok && i < given->count; i++) {
        const argument *each = &given->items[i];
        if (!each->name || each->continues || !vllm_flag_find(each->name, NULL))
            continue;
        const char *name = settings_named[i] = join(flat->memory, each->name, each->key, error);
        ok = name && map_put(&last, name, strlen(name), (int)i, error);
    }
    for (size_t i = 0; ok && i < given->count; i++) {
        const argument *each = &given->items[i];
        const char *name = settings_named[i];
        if (name ? map_get(&last, name, strlen(name)) != (int)i : !each->own)
            continue;
        bool by_member = name && !each->key && vllm_flag_find(each->name, NULL)->by_member;
        ok = by_member ? add_members(flat, each, error) : arguments_add(flat, *each, error);
    }
    map_free(&last);
    return ok;
}

/* ---- Each argument's row ---- */

/* A key that has a row of its own is used up. */
static bool find_row(arena *memory, argument *given, const vllm_flag **row, infer_error *error) {
    const char *name = join(memory, given->name, given->key, error);
    if (!name)
        return false;
    *row = vllm_flag_find(name, given->value);
    if (*row)
        given->key = NULL;
    else
        *row = vllm_flag_find(given->name, given->value);
    return true;
}

static bool add_meaning(argument_list *own, const argument *given, const char *means,
                        infer_error *error) {
    char *rest = arena_format(own->memory, error, "%s", means);
    bool ok = rest != NULL;
    while (ok && rest) {
        const char *word = strsep(&rest, " "), *equals = strchr(word, '=');
        argument next;
        if (!argument_identify(own->memory, word, &next, error))
            return false;
        next.label = given->label;
        next.value = equals ? equals + 1 : given->value;
        bool keyed = next.key || given->key;
        next.key = next.key ? join(own->memory, next.key, given->key, error) : given->key;
        ok = (next.key || !keyed) && arguments_add(own, next, error);
    }
    return ok;
}

/* A value that no row looks at may be a secret, and is not shown. */
static void explain(const argument *given, const vllm_flag *row, infer_error *refusal) {
    const char *value = row->takes == TAKES_VALUE && !strchr(given->value, '{') ? given->value : "";
    const char *space = *value ? " " : "";
    if (row->note)
        note("%.200s%s%.80s: %s", given->label, space, value, row->note);
    if (!row->lacks)
        return;
    if (refusal->status != INFER_OK)
        note("%s", refusal->message);
    error_set(refusal, INFER_ERROR_ARGUMENT, "%.200s%s%.80s is not supported: %s", given->label,
              space, value, row->lacks);
}

bool vllm_translate(const argument_list *given, argument_list *own, infer_error *error) {
    argument_list flat = {.memory = own->memory};
    if (!flatten(given, &flat, error))
        return false;
    const vllm_flag **rows = ARENA_NEW(own->memory, const vllm_flag *, flat.count, error);
    const char *silenced = "";
    bool ok = rows != NULL;
    for (size_t i = 0; ok && i < flat.count; i++) {
        ok = find_row(own->memory, &flat.items[i], &rows[i], error);
        if (rows[i] && rows[i]->silences)
            silenced = rows[i]->silences;
        if (rows[i] && rows[i]->is_default)
            ok = add_meaning(own, &flat.items[i], rows[i]->means, error);
    }
    infer_error refusal = {INFER_OK};
    for (size_t i = 0; ok && i < flat.count; i++) {
        const argument *each = &flat.items[i];
        const vllm_flag *row = rows[i];
        if (!row) {
            ok = !each->own || arguments_add(own, *each, error);
        } else if (!row->is_default && (row->silences || !vllm_matches(silenced, each->name))) {
            explain(each, row, &refusal);
            ok = !row->means || add_meaning(own, each, row->means, error);
        }
    }
    return ok && (refusal.status == INFER_OK || USAGE(error, "%s", refusal.message));
}
