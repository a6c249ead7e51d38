#include "plan/plan_file.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/edit_distance.h"
#include "base/file.h"
#include "base/map.h"
#include "base/numbers.h"
#include "plan/options.h"
#include "plan/yaml_tree.h"

#define MAX_FILE_BYTES MEBIBYTE
/* A key within this many edits of a known one counts as a typo. In TensorRT-LLM's sections, short
 * keys are exempt: its "mode" is no typo of "model". */
enum { TYPO_EDITS = 2, SHORT_KEY_BYTES = 5 };

/* ---- Rules ---- */

static bool names_action(const json *node) {
    action meaning;
    return json_text(node) && action_parse(node->text, &meaning);
}

static bool has_rule_member(const json *node) {
    JSON_EACH (member, node)
        if (member->key && names_action(member))
            return true;
    return false;
}

static bool contains_rules(const json *node) {
    JSON_EACH (member, node)
        if (contains_rules(member))
            return true;
    return has_rule_member(node);
}

static bool add_rule(const reader *r, const json *member) {
    if (r->in_hints)
        return REFUSE(r, member, "rules belong under detect_sharding");
    return rule_list_add(&r->plan->manual, r->memory, r->file, member, r->error);
}

static bool read_tp_plan(reader *r, const json *node) {
    if (!json_is(node, JSON_OBJECT))
        return REFUSE(r, node, "tp_plan must map names to actions, such as \"q_proj: colwise\"");
    if (node->count > 0 && r->plan->manual.count > 0)
        return REFUSE(r, node, "this is a second plan; keep one of them");
    JSON_EACH (member, node)
        if (!add_rule(r, member))
            return false;
    return true;
}

/* ---- Sections ---- */

static bool read_section(reader *r, const json *section, bool foreign);
static bool read_path(reader *r, const char *path);

static const json *member_named(const json *object, const char *key) {
    JSON_EACH (member, json_is(object, JSON_OBJECT) ? object : NULL)
        if (strcasecmp(member->key, key) == 0)
            return member;
    return NULL;
}

static bool read_args(reader *r, const json *node) {
    return read_section(r, node, true);
}

/* A hint that cannot be read leaves the plan as it was. None adds rules, or a demand that could
 * fail. */
static bool read_hint(reader *r, bool (*read)(reader *r, const json *node), const json *node) {
    plan_file tried = *r->plan;
    infer_error fault;
    reader inner = *r;
    inner.plan = &tried;
    inner.error = &fault;
    inner.in_hints = true;
    if (read(&inner, node)) {
        tried.model = r->plan->model;
        tried.needs_every_projection = r->plan->needs_every_projection;
        tried.oneshot &= r->plan->oneshot; /* AUTO takes it wherever it can run */
        *r->plan = tried;
        r->understood = inner.understood;
        return true;
    }
    if (fault.status == INFER_ERROR_MEMORY)
        return FAIL_MEMORY(r->error);
    log_line(r->callbacks, INFER_LOG_WARNING, "%s; skipping \"%s\"", fault.message, node->key);
    r->understood = true;
    return true;
}

static bool read_transform(reader *r, const json *node) {
    r->understood |= node != NULL;
    if (!json_is_set(node))
        return true;
    const json *enabled = member_named(node, "enabled");
    if (!json_is(enabled, JSON_BOOL) || enabled->boolean)
        return read_section(r, node, true);
    if (contains_rules(node))
        log_line(r->callbacks, INFER_LOG_WARNING,
                 "%s:%d: skipping the rules under %s, as enabled is false", r->file, enabled->line,
                 node->key);
    return true;
}

/* The transforms that have sharded models in some version of AutoDeploy. Where two set the same
 * option, the later in the list wins, and the usual one over all. */
static bool read_transforms(reader *r, const json *node) {
    static const char usual[] = "detect_sharding";
    static const char *const others[] = {"detect_column_row_shard", "detect_ep_shard",
                                         "detect_dp_bmm_shard", "apply_sharding_hints"};
    const json *sharding = member_named(node, usual);
    JSON_EACH (member, node)
        if (member != sharding && member->key && edit_distance(member->key, usual) <= TYPO_EDITS)
            return REFUSE(r, member, "unknown transform \"%s\"; did you mean \"%s\"?", member->key,
                          usual);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (!read_hint(r, read_transform, member_named(node, others[i])))
            return false;
    return read_transform(r, sharding);
}

/* A relative path is looked for beside the file that names it, then in the working folder. */
static bool read_included(reader *r, const json *node) {
    if (r->included)
        return REFUSE(r, node, "a plan file that another one names cannot name a third");
    const char *slash = strrchr(r->file, '/');
    int folder_length = slash && node->text[0] != '/' ? (int)(slash + 1 - r->file) : 0;
    const char *beside =
        arena_format(r->memory, r->error, "%.*s%s", folder_length, r->file, node->text);
    reader inner = *r;
    inner.included = true;
    inner.understood = false;
    if (beside && read_path(&inner, file_exists(beside) ? beside : node->text))
        return true;
    return FAIL(r->error, r->error->status, "%s (named at %s:%d)", r->error->message, r->file,
                node->line);
}

static bool read_manual(reader *r, const json *node) {
    if (!json_text(node))
        return read_section(r, node, false);
    return node->count == 0 || read_included(r, node);
}

static const setting SECTIONS[] = {
    {"tp_plan", read_tp_plan},
    {"args", read_args},
    {"transforms", read_transforms},
    {"detect_sharding", read_args},
    {"manual_config", read_manual},
    {"custom_sharding_config", read_manual},
    {NULL, NULL},
};

static const setting *const SETTINGS[] = {SECTIONS, PLAN_OPTIONS, PLAN_HINTS};

static const setting *find_in(const setting *table, const char *key) {
    while (table->key && strcasecmp(key, table->key) != 0)
        table++;
    return table->key ? table : NULL;
}

static const setting *find_setting(const json *member) {
    const setting *known = NULL;
    for (size_t i = 0; !known && i < COUNT_OF(SETTINGS); i++)
        known = find_in(SETTINGS[i], member->key);
    return known;
}

static bool is_hint(const char *key) {
    return find_in(PLAN_HINTS, key);
}

static bool read_setting(reader *r, const setting *known, const json *member) {
    return !json_is_set(member) ||
           (is_hint(known->key) ? read_hint(r, known->read, member) : known->read(r, member));
}

/* The key of ours that the member has, or was meant to have; or NULL. */
static const char *nearest_setting(const json *member, bool foreign) {
    suggestion best = {.typed = member->key};
    for (size_t i = 0; i < COUNT_OF(SETTINGS); i++)
        for (const setting *known = SETTINGS[i]; known->key; known++)
            if (!foreign || strlen(known->key) > SHORT_KEY_BYTES)
                suggestion_consider(&best, known->key);
    return best.distance <= TYPO_EDITS ? best.word : NULL;
}

/* Rules under an unknown key would be lost, so they get an error or a warning. */
static bool skip_unknown(const reader *r, const json *member, bool foreign) {
    const char *meant = nearest_setting(member, foreign);
    if (!foreign && names_action(member))
        return REFUSE(r, member, "the rule \"%s\" is outside tp_plan; indent it", member->key);
    if ((!foreign || (meant && !is_hint(meant))) && contains_rules(member))
        return REFUSE(r, member, "unknown section \"%s\"; did you mean \"%s\"?", member->key,
                      meant ? meant : "tp_plan");
    if (meant)
        log_line(r->callbacks, INFER_LOG_WARNING, "%s:%d: skipping \"%s\"; did you mean \"%s\"?",
                 r->file, member->line, member->key, meant);
    else if (!foreign)
        log_line(r->callbacks, INFER_LOG_WARNING, "%s:%d: skipping the unknown key \"%s\"", r->file,
                 member->line, member->key);
    else if (names_action(member) || has_rule_member(member) || member_named(member, "tp_plan"))
        log_line(r->callbacks, INFER_LOG_WARNING,
                 "%s:%d: skipping \"%s\"; rules belong under manual_config and tp_plan", r->file,
                 member->line, member->key);
    return true;
}

static bool resembles_action(const char *word) {
    return edit_distance(word, action_nearest(word)) <= TYPO_EDITS;
}

/* A transformers plan has rules with no tp_plan above them. */
static bool is_bare_plan(const json *section) {
    bool only_words = true, mistyped = false;
    JSON_EACH (member, section) {
        bool is_word = json_text(member) && !nearest_setting(member, false);
        only_words &= is_word;
        mistyped |= is_word && resembles_action(member->text);
    }
    return !member_named(section, "tp_plan") &&
           (only_words || mistyped || has_rule_member(section));
}

/* A foreign section is TensorRT-LLM's, and has many keys that do not concern us. */
static bool read_section(reader *r, const json *section, bool foreign) {
    if (!json_is(section, JSON_OBJECT))
        return REFUSE(r, section, "expected a map, such as tp_plan with its rules");
    foreign |= member_named(section, "transforms") || member_named(section, "args");
    bool bare = !foreign && is_bare_plan(section);
    JSON_EACH (member, section) {
        const setting *known = find_setting(member);
        bool is_rule = bare && (names_action(member) || !nearest_setting(member, false));
        if (known && !is_hint(known->key) && member != member_named(section, member->key))
            return REFUSE(r, member, "the key \"%s\" is repeated", member->key);
        r->understood |=
            is_rule || (known && known->read != read_args && known->read != read_transforms);
        bool ok = is_rule ? add_rule(r, member)
                  : known ? read_setting(r, known, member)
                          : skip_unknown(r, member, foreign);
        if (!ok)
            return false;
    }
    return true;
}

/* ---- Files ---- */

static bool refuse_repeats(const reader *r, const json *node, int depth) {
    if (depth > JSON_MAX_DEPTH)
        return REFUSE(r, node, "the plan nests deeper than the limit of %d levels", JSON_MAX_DEPTH);
    map lines = {0};
    bool ok = true;
    JSON_EACH (item, node) {
        int first = item->key ? map_get(&lines, item->key, item->key_length) : MAP_ABSENT;
        if (ok && first != MAP_ABSENT)
            ok = REFUSE(r, item, "the key \"%s\" is repeated from line %d", item->key, first);
        ok = ok &&
             (!item->key || map_put(&lines, item->key, item->key_length, item->line, r->error)) &&
             refuse_repeats(r, item, depth + 1);
    }
    map_free(&lines);
    return ok;
}

static bool read_text(reader *r, const char *text, size_t length, bool is_json) {
    if (length > MAX_FILE_BYTES)
        return FAIL(r->error, INFER_ERROR_FILE, "%s is larger than the limit of 1 MiB", r->file);
    const json *root =
        (is_json ? json_parse : yaml_tree_parse)(r->memory, r->file, text, length, r->error);
    if (!root || !refuse_repeats(r, root, 0) ||
        (json_is_set(root) && !read_section(r, root, false))) {
        yaml_tree_explain(text, length, r->error);
        return false;
    }
    return r->understood ||
           FAIL(r->error, INFER_ERROR_FILE,
                "%s has no tp_plan, no transforms.detect_sharding and no option that we know",
                r->file);
}

/* The command may read a plan more than once, and a pipe is empty the second time. */
static bool refuse_empty(const char *path, infer_error *error) {
    struct stat status;
    bool is_pipe = stat(path, &status) == 0 && S_ISFIFO(status.st_mode);
    return FAIL(error, INFER_ERROR_FILE, "%s is empty%s", path,
                is_pipe ? ", or was read already: save the plan in a file, not a pipe" : "");
}

static bool read_path(reader *r, const char *path) {
    const char *extension = strrchr(path, '.');
    buffer text = {0};
    r->file = arena_copy(r->memory, path, strlen(path), r->error);
    bool ok = r->file && file_read(path, MAX_FILE_BYTES, &text, r->error) &&
              (text.length > 0 || refuse_empty(path, r->error)) &&
              read_text(r, text.data, text.length, extension && !strcasecmp(extension, ".json"));
    buffer_free(&text);
    return ok;
}

bool plan_file_read(plan_file *self, arena *memory, const char *path, const char *text,
                    const infer_callbacks *callbacks, infer_error *error) {
    reader r = {
        .plan = self, .memory = memory, .file = "plan", .callbacks = callbacks, .error = error};
    if (path && text)
        return FAIL(error, INFER_ERROR_ARGUMENT, "give a plan as a path or as text, not both");
    if (!text)
        return !path || read_path(&r, path);
    /* YAML reads nearly all JSON, but not all of its tabs. */
    char quote;
    bool is_json = sscanf(text, " { %c", &quote) == 1 && quote == '"' && strchr(text, '\t');
    return read_text(&r, text, strlen(text), is_json);
}
