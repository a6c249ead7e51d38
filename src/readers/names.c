#include "readers/names.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/strings.h"

/* The fuzzers lower it. */
#ifndef MAX_NAME_STEPS
#define MAX_NAME_STEPS 200000000
#endif
#define MAX_REGEX_BYTES (64 * MEBIBYTE)
enum { MAX_ENTRY_BYTES = 4096, MAX_HEAP_KIBIBYTES = 1024 };
enum { STEPS_TO_START = 8, REASON_BYTES = 128 };

struct name_rule {
    const char *text;
    size_t length; /* of a name, or of a glob's start before any wildcard */
    const char *glob_of_children;
    const pcre2_code *regex;
    int result;
};

/* ---- PCRE2, with its memory in an arena ---- */

static void *take_memory(size_t bytes, void *memory) {
    infer_error ignored;
    return arena_array(memory, 1, bytes, &ignored);
}

static void keep_memory(void *data, void *memory) {
    (void)data;
    (void)memory;
}

static const pcre2_code *compile(module_list *self, arena *memory, const config *c, const char *key,
                                 const char *text) {
    pcre2_general_context *general = pcre2_general_context_create(take_memory, keep_memory, memory);
    pcre2_compile_context *context = general ? pcre2_compile_context_create(general) : NULL;
    int code = PCRE2_ERROR_HEAP_FAILED;
    size_t offset, bytes = 0;
    pcre2_code *regex =
        context ? pcre2_compile((PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED,
                                PCRE2_ANCHORED | PCRE2_AUTO_CALLOUT, &code, &offset, context)
                : NULL;
    if (regex) {
        pcre2_pattern_info(regex, PCRE2_INFO_SIZE, &bytes);
        self->regex_bytes += bytes;
        if (self->regex_bytes > MAX_REGEX_BYTES)
            config_refuse(c, INFER_ERROR_UNSUPPORTED, key,
                          "the regular expressions in %s pass the limit of 64 MiB", key);
    } else if (code == PCRE2_ERROR_HEAP_FAILED) {
        (void)FAIL_MEMORY(c->error);
    } else {
        PCRE2_UCHAR reason[REASON_BYTES];
        pcre2_get_error_message(code, reason, sizeof reason);
        config_refuse(c, INFER_ERROR_FILE, key, "%s has a bad regular expression (%s): %s", key,
                      (const char *)reason, text);
    }
    return regex;
}

/* ---- Lists ---- */

static void append(name_rule **rules, int *count, name_rule rule, arena *memory,
                   infer_error *error) {
    name_rule *grown = error->status == INFER_OK
                           ? arena_extend(memory, *rules, (size_t)*count, sizeof rule, error)
                           : NULL;
    if (!grown)
        return;
    *rules = grown;
    grown[(*count)++] = rule;
}

static name_rule glob_rule(const char *glob, int result, arena *memory, infer_error *error) {
    if (!glob)
        return (name_rule){0};
    return (name_rule){glob, strcspn(glob, "*?[\\"), arena_format(memory, error, "%s.*", glob),
                       .result = result};
}

void module_list_add(module_list *self, arena *memory, const config *c, const char *key,
                     const char *text, name_syntax syntax, int result) {
    static const char marker[] = "re:";
    infer_error *error = c->error;
    if (strlen(text) > MAX_ENTRY_BYTES)
        config_refuse(c, INFER_ERROR_UNSUPPORTED, key,
                      "an entry of %s is past the limit of %d bytes", key, MAX_ENTRY_BYTES);
    if (error->status != INFER_OK)
        return;
    const char *experts = strstr(text, "experts");
    self->tells_experts_apart |= experts && strpbrk(experts, "0123456789");
    bool marked = starts_with(text, marker);
    bool special = strpbrk(text, syntax == NAMES_OR_GLOBS ? "*?[" : "*?[\\(|+^$");
    name_rule rule = {text, strlen(text), .result = result};
    if (marked || syntax == NAMES_AS_REGEXES ||
        (syntax == NAMES_OR_REGEXES && special && *text != '*'))
        rule.regex = compile(self, memory, c, key, text + (marked ? strlen(marker) : 0));
    else if (syntax == NAMES_IN_PART)
        rule = glob_rule(arena_format(memory, error, "*%s*", text), result, memory, error);
    else if (syntax != NAMES_EXACT && special)
        rule = glob_rule(text, result, memory, error);
    if (rule.regex || rule.glob_of_children)
        append(&self->patterns, &self->pattern_count, rule, memory, error);
    else
        append(&self->names, &self->name_count, rule, memory, error);
}

void module_list_add_all(module_list *self, arena *memory, const config *c, const char *key,
                         name_syntax syntax, int result) {
    const json *list = config_node(c, key);
    bool sound = !list || json_is(list, JSON_ARRAY);
    JSON_EACH (entry, list) {
        sound = sound && json_is(entry, JSON_STRING);
        if (sound && *entry->text)
            module_list_add(self, memory, c, key, entry->text, syntax, result);
    }
    if (!sound)
        config_refuse(c, INFER_ERROR_FILE, key, "%s must be a list of strings", key);
}

static int by_text(const void *left, const void *right) {
    const name_rule *a = left, *b = right;
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return memcmp(a->text, b->text, a->length);
}

void module_list_finish(module_list *self) {
    if (self->name_count > 0)
        qsort(self->names, (size_t)self->name_count, sizeof *self->names, by_text);
}

/* ---- Searching ---- */

static int count_step(pcre2_callout_block *at, void *context) {
    (void)at;
    name_search *search = context;
    return ++search->steps > MAX_NAME_STEPS ? PCRE2_ERROR_MATCHLIMIT : 0;
}

static bool prepare(name_search *search) {
    pcre2_general_context *general =
        pcre2_general_context_create(take_memory, keep_memory, &search->memory);
    search->limits = general ? pcre2_match_context_create(general) : NULL;
    search->match = search->limits ? pcre2_match_data_create(1, general) : NULL;
    if (!search->match)
        return false;
    pcre2_set_callout(search->limits, count_step, search);
    pcre2_set_heap_limit(search->limits, MAX_HEAP_KIBIBYTES);
    return true;
}

/* PCRE2's code: negative for no match, or an error. */
static int try_pattern(const name_rule *rule, name_search *search, const char *name) {
    if (++search->steps > MAX_NAME_STEPS)
        return PCRE2_ERROR_MATCHLIMIT;
    if (rule->regex) {
        search->steps += STEPS_TO_START;
        if (!search->match && !prepare(search))
            return PCRE2_ERROR_NOMEMORY;
        return pcre2_match(rule->regex, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0,
                           search->match, search->limits);
    }
    if (strncmp(rule->text, name, rule->length) != 0)
        return PCRE2_ERROR_NOMATCH;
    search->steps += (int64_t)(strlen(rule->text) + strlen(name));
    bool matches = !fnmatch(rule->text, name, 0) || !fnmatch(rule->glob_of_children, name, 0);
    return matches ? 0 : PCRE2_ERROR_NOMATCH;
}

static const name_rule *find_name(const module_list *self, const char *name) {
    const name_rule *longest = NULL;
    for (const char *start = name; self->name_count > 0 && *start; start++) {
        for (const char *end = start; *end && (start == name || start[-1] == '.');) {
            end += 1 + strcspn(end + 1, ".");
            const name_rule key = {start, .length = (size_t)(end - start)};
            const name_rule *found =
                bsearch(&key, self->names, (size_t)self->name_count, sizeof key, by_text);
            if (found && (!longest || found->length > longest->length))
                longest = found;
        }
    }
    return longest;
}

int module_list_find(const module_list *self, name_search *search, const char *name) {
    const name_rule *named = find_name(self, name);
    if (named)
        return named->result;
    for (int i = 0; i < self->pattern_count && !search->failed; i++) {
        int code = try_pattern(&self->patterns[i], search, name);
        if (code >= 0)
            return self->patterns[i].result;
        search->failed = code != PCRE2_ERROR_NOMATCH;
        if (code == PCRE2_ERROR_NOMEMORY)
            (void)FAIL_MEMORY(search->error);
        else if (search->failed)
            error_set(search->error, INFER_ERROR_UNSUPPORTED,
                      "%s: matching its patterns with the modules' names passes the limit on "
                      "steps, at %s",
                      search->path, self->patterns[i].text);
    }
    return NO_MATCH;
}
