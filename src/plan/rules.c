#include "plan/rules.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/edit_distance.h"
#include "base/numbers.h"
#include "plan/pattern.h"

enum { MAX_NAME_BYTES = 256 };

/* What follows the key's part `experts`, or NULL if it has no such part. */
static const char *after_experts(const char *key) {
    static const char part[] = "experts";
    for (const char *at = key; (at = strstr(at, part)); at += strlen(part))
        if ((at == key || strchr(".*", at[-1])) && strchr(".*", at[strlen(part)]))
            return at + strlen(part);
    return NULL;
}

/* Whether the key ends in the name's last two parts, with or without ".weight". */
static bool ends_like(const char *key, const char *name) {
    const char *tail = strrchr(name, '.');
    while (tail > name && tail[-1] != '.')
        tail--;
    const char *at = strstr(key, tail);
    return at && (!at[strlen(tail)] || strcmp(at + strlen(tail), ".weight") == 0);
}

static bool may_reach(const char *key, module_kind kind, const char *name) {
    if (kind == MODULE_EMBEDDING)
        return strstr(key, "embed");
    if (kind == MODULE_EXPERT)
        return after_experts(key);
    return kind != MODULE_ROUTER || ends_like(key, name);
}

static bool reaches_name(const char *key, module_kind kind, const char *name) {
    if (!may_reach(key, kind, name))
        return false;
    char tensor[MAX_NAME_BYTES];
    const char *star = strchr(name, '*');
    if (star) {
        /* A key for one expert reaches them all, as they share a layout. */
        const char *expert = after_experts(key);
        snprintf(tensor, sizeof tensor, "%.*s%lu%s.weight", (int)(star - name), name,
                 expert && *expert == '.' ? strtoul(expert + 1, NULL, 10) : 0, star + 1);
    } else {
        stpcpy(stpcpy(tensor, name), ".weight");
    }
    return pattern_matches(key, tensor);
}

static bool reaches(const rule *r, const module *m) {
    return reaches_name(r->pattern, m->kind, m->name) ||
           (m->other_name && reaches_name(r->pattern, m->kind, m->other_name));
}

static bool fits(action wanted, const module *m) {
    return wanted <= ACTION_GATHER || (wanted == ACTION_MAMBA && m->kind == MODULE_MIXER_INPUT) ||
           (wanted == ACTION_DELTA && m->kind == MODULE_DELTA_INPUT) ||
           (wanted == ACTION_EXPERT && m->kind == MODULE_EXPERT) ||
           (wanted == ACTION_MLA && m->in_mla) ||
           (wanted == ACTION_REPLICATE_ROUTER && m->kind == MODULE_ROUTER);
}

const rule *rules_find(const rule_list *list, const module *m) {
    for (int i = 0; i < list->count; i++)
        if (fits(list->rules[i].action, m) && reaches(&list->rules[i], m))
            return &list->rules[i];
    return NULL;
}

/* ---- Warnings ---- */

/* A key may be a name from any dotted part on, with or without a suffix like _proj. */
static int distance_to_name(const char *key, const char *name) {
    int least = INT_MAX;
    for (const char *tail = name; tail; tail = strchr(tail, '.')) {
        tail += *tail == '.';
        char stem[MAX_WORD_BYTES + 1];
        const char *suffix = strrchr(tail, '_');
        snprintf(stem, sizeof stem, "%.*s", suffix ? (int)(suffix - tail) : MAX_WORD_BYTES, tail);
        int whole = edit_distance(key, tail), cut = edit_distance(key, stem);
        least = MIN(least, MIN(whole, cut));
    }
    return least;
}

/* Layers repeat, so the first few hundred modules have every kind of name. */
static const module *nearest_module(const program *p, const char *key) {
    enum { LEADING_MODULES = 256 };
    int least = INT_MAX;
    const module *nearest = p->modules;
    for (const module *m = p->modules; m < p->modules + p->module_count; m++) {
        if (m - p->modules >= LEADING_MODULES && m->layer != NONE)
            continue;
        int distance = distance_to_name(key, m->name);
        if (distance < least) {
            least = distance;
            nearest = m;
        }
    }
    return nearest;
}

static void warn_of_no_match(const rule *r, const char *file, const program *p,
                             const infer_callbacks *callbacks) {
    static const char *const needs[] = {
        [MODULE_EMBEDDING] = ", whose key must contain \"embed\"",
        [MODULE_ROUTER] = ", whose key must end in its last two parts",
        [MODULE_EXPERT] = ", whose key must have the part \"experts\"",
    };
    const module *m = nearest_module(p, r->key);
    log_line(callbacks, INFER_LOG_WARNING, "%s:%d: \"%s\" matches no module; the nearest is %s%s",
             file, r->line, r->key, m->name,
             may_reach(r->pattern, m->kind, m->name) ? "" : needs[m->kind]);
}

static bool matches_follower(const program *p, const rule *r) {
    for (const weight *w = p->weights; w < p->weights + p->weight_count; w++)
        if (!weight_is_matrix(w) && pattern_matches(r->pattern, w->published.tensor))
            return true;
    return false;
}

/* Warns of a rule that fits but never wins, unless it is a catch-all "*". */
static bool warn_if_hidden(const rule *r, const rule *winner, const char *file,
                           const infer_callbacks *callbacks) {
    if (winner->action == r->action || strcmp(r->key, "*") == 0)
        return false;
    log_line(callbacks, INFER_LOG_WARNING,
             "%s:%d: \"%s\" is unused: \"%s: %s\" (line %d) comes first, and the first match wins",
             file, r->line, r->key, winner->key, winner->word, winner->line);
    return true;
}

/* Returns whether it warned. */
static bool warn_if_idle(const rule *r, const char *file, const rule *const *winners,
                         const program *p, const infer_callbacks *callbacks) {
    for (module_id id = 0; id < p->module_count; id++)
        if (winners[id] == r)
            return false;
    const module *reached = NULL;
    for (const module *m = p->modules; m < p->modules + p->module_count; m++) {
        reached = reaches(r, m) ? m : reached;
        if (reached == m && fits(r->action, m))
            return warn_if_hidden(r, winners[m - p->modules], file, callbacks);
    }
    if (reached)
        log_line(callbacks, INFER_LOG_WARNING, "%s:%d: \"%s\" does not fit %s, so \"%s\" is unused",
                 file, r->line, r->word, reached->name, r->key);
    else if (!matches_follower(p, r))
        warn_of_no_match(r, file, p, callbacks);
    else if (r->action != ACTION_REPLICATE)
        log_line(callbacks, INFER_LOG_WARNING,
                 "%s:%d: \"%s\" is unused: norms and biases follow what they belong to", file,
                 r->line, r->key);
    else
        return false;
    return true;
}

void rules_warn_of_idle(const rule_list *list, const rule *const *winners, const program *p,
                        const infer_callbacks *callbacks) {
    int warnings = 0;
    for (int i = 0; i < list->count && warnings < MAX_RULE_WARNINGS; i++)
        if (list->rules[i].action != ACTION_IMPLIED)
            warnings += warn_if_idle(&list->rules[i], list->file, winners, p, callbacks);
    if (warnings == MAX_RULE_WARNINGS)
        log_line(callbacks, INFER_LOG_WARNING, "%s: later rules may be unused too", list->file);
}
