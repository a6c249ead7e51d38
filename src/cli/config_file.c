/* --config: flags in a YAML file, as vLLM reads them. */
#include <stdlib.h>
#include <string.h>

#include "cli/arguments.h"
#include "cli/input.h"
#include "frontend/format.h"
#include "plan/yaml_tree.h"

#define MAX_FILE_BYTES MEBIBYTE

/* For a map or a list, which a flag takes as JSON. */
static void restore_numbers(json *node) {
    const char *text = json_text(node);
    if (text && *text && json_number_length(text) == node->count) {
        node->kind = JSON_NUMBER;
        node->is_integer = !strpbrk(text, ".eE");
        node->number = strtod(text, NULL);
    }
    JSON_EACH (item, node)
        restore_numbers((json *)item);
}

static bool add_value(argument_list *list, argument next, const json *node, infer_error *error) {
    bool is_choice = next.own && next.own->kind == FLAG_CHOICE;
    if (next.takes == TAKES_NOTHING) {
        if (!json_is(node, JSON_BOOL))
            return USAGE(error, "%s is true or false", next.label);
        next.value = argument_switch(&next, node->boolean);
    } else if (!json_is_set(node)) {
        return USAGE(error, "%s needs a value", next.label);
    } else if (json_is(node, JSON_BOOL) && !next.key) {
        if (!is_choice)
            return USAGE(error, "%s is not a switch; put its value in quotes", next.label);
        next.value = node->boolean ? "on" : "off";
    } else {
        if (!json_text(node))
            restore_numbers((json *)node);
        next.value = format_json_value(list->memory, node, error);
    }
    return next.value && arguments_add(list, next, error);
}

static bool add_member(argument_list *list, const char *path, const json *member,
                       infer_error *error) {
    const char *word = arena_format(list->memory, error, "--%s", member->key);
    argument next;
    if (!word || !argument_identify(list->memory, word, &next, error))
        return FAIL(error, error->status, "%s:%d: %s", path, member->line, error->message);
    next.label = arena_format(list->memory, error, "%s:%d: %.80s", path, member->line, member->key);
    if (!next.label)
        return false;
    if (next.own && next.own->offset == offsetof(settings, config_path))
        return USAGE(error, "%s cannot name another file", next.label);
    bool one_by_one = next.own && (next.own->kind == FLAG_WORDS || next.own->kind == FLAG_TEXTS);
    if (!one_by_one || !json_is(member, JSON_ARRAY))
        return add_value(list, next, member, error);
    JSON_EACH (item, member) {
        if (!add_value(list, next, item, error))
            return false;
        next.continues = true;
    }
    return member->count > 0 || USAGE(error, "%s needs a value", next.label);
}

static bool add_flags(argument_list *list, const char *name, const buffer *text,
                      infer_error *error) {
    const json *root =
        yaml_tree_parse_without_numbers(list->memory, name, text->data, text->length, error);
    if (json_is_set(root) && !json_is(root, JSON_OBJECT))
        return USAGE(error, "%s must have a flag on each line, such as `port: 8080`", name);
    JSON_EACH (member, root)
        if (!add_member(list, name, member, error))
            return false;
    return root;
}

bool arguments_read_file(argument_list *list, const char *path, infer_error *error) {
    buffer text = {0};
    bool ok = input_read(path, MAX_FILE_BYTES, &text, error) &&
              add_flags(list, input_name(path), &text, error);
    if (!ok && text.length > 0)
        yaml_tree_explain(text.data, text.length, error);
    buffer_free(&text);
    return ok;
}
