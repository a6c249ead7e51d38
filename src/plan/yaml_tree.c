#include "plan/yaml_tree.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "base/map.h"
#include "base/numbers.h"

/* Counted with aliases expanded, so that a small file cannot stand for a huge tree. A long string
 * counts as several nodes. */
enum { MAX_NODES = 200000, NODE_BYTES = 64 };

/* libyaml compares each %TAG directive with all before it. */
enum { MAX_TAG_DIRECTIVES = 64 };

typedef struct {
    json node;
    int size;
} anchor;

typedef struct {
    arena *memory;
    const char *name;
    yaml_parser_t parser;
    yaml_event_t event;
    anchor *anchors;
    int anchor_count;
    map anchors_by_name;
    int nodes;
    bool reads_numbers;
    infer_error *error;
} reader;

static int line_of(const reader *r) {
    return (int)r->event.start_mark.line + 1;
}

static bool refuse(const reader *r, const char *cause) {
    return FAIL(r->error, INFER_ERROR_FILE, "%s:%d: %s", r->name, line_of(r), cause);
}

#define STAR_HINT "put quotes around a key that starts with *"

static bool advance(reader *r) {
    yaml_event_delete(&r->event);
    if (yaml_parser_parse(&r->parser, &r->event))
        return true;
    const yaml_parser_t *p = &r->parser;
    if (p->error == YAML_MEMORY_ERROR)
        return FAIL_MEMORY(r->error);
    if (p->error == YAML_READER_ERROR)
        return FAIL(r->error, INFER_ERROR_FILE, "%s: %s at byte %zu; save the file as UTF-8",
                    r->name, p->problem, p->problem_offset);
    const char *hint = "";
    if (p->context && strstr(p->context, "alias"))
        hint = "; " STAR_HINT;
    else if (*p->buffer.pointer == '\t')
        hint = "; YAML is indented with spaces, not tabs";
    else if (*p->buffer.pointer == '`')
        hint = "; remove the ``` lines around it";
    return FAIL(r->error, INFER_ERROR_FILE, "%s:%zu: not valid YAML: %s%s", r->name,
                p->problem_mark.line + 1, p->problem, hint);
}

static bool is_one_of(const char *text, const char *a, const char *b, const char *c) {
    return strcasecmp(text, a) == 0 || strcasecmp(text, b) == 0 || strcasecmp(text, c) == 0;
}

static bool read_scalar(reader *r, bool is_key, json *node) {
    const char *text = (const char *)r->event.data.scalar.value;
    size_t length = r->event.data.scalar.length;
    r->nodes += (int)(length / NODE_BYTES);
    bool typed = !is_key && r->event.data.scalar.plain_implicit;
    if (typed && is_one_of(text, "", "~", "null")) {
        node->kind = JSON_NULL;
    } else if (typed &&
               (is_one_of(text, "true", "yes", "on") || is_one_of(text, "false", "no", "off"))) {
        node->kind = JSON_BOOL;
        node->boolean = is_one_of(text, "true", "yes", "on");
    } else if (typed && r->reads_numbers && strspn(text, "0123456789") == length) {
        node->kind = JSON_NUMBER;
        node->number = strtod(text, NULL);
        node->is_integer = true;
    } else {
        node->kind = JSON_STRING;
        node->count = (uint32_t)length;
        node->text = arena_copy(r->memory, text, length, r->error);
        return node->text;
    }
    return true;
}

static bool add_item(reader *r, json *parent, const json *item) {
    json *items =
        arena_extend(r->memory, (json *)parent->items, parent->count, sizeof *item, r->error);
    if (items) {
        items[parent->count++] = *item;
        parent->items = items;
    }
    return items;
}

/* Adds the members of `source`, a map or a list of maps, whose keys are not yet `seen`. */
static bool merge(reader *r, json *object, map *seen, const json *source) {
    if (!json_is(source, JSON_OBJECT) && !json_is(source, JSON_ARRAY))
        return refuse(r, "<< must be followed by a map");
    JSON_EACH (item, source) {
        if (!item->key) {
            if (!merge(r, object, seen, item))
                return false;
        } else if (map_get(seen, item->key, item->key_length) == MAP_ABSENT &&
                   !(map_put(seen, item->key, item->key_length, 0, r->error) &&
                     add_item(r, object, item))) {
            return false;
        }
    }
    return true;
}

/* A map's own members come first, since they override what it inherits. */
static bool inherit(reader *r, json *object, const json *inherited) {
    map seen = {0};
    bool ok = true;
    JSON_EACH (own, object)
        ok = ok && map_put(&seen, own->key, own->key_length, 0, r->error);
    ok = ok && merge(r, object, &seen, inherited);
    map_free(&seen);
    return ok;
}

static bool read_node(reader *r, int depth, bool is_key, json *node);

static bool read_mapping(reader *r, int depth, json *object) {
    object->kind = JSON_OBJECT;
    json inherited = {.kind = JSON_ARRAY};
    while (advance(r)) {
        if (r->event.type == YAML_MAPPING_END_EVENT)
            return inherited.count == 0 || inherit(r, object, &inherited);
        json key, member;
        if (!read_node(r, depth, true, &key))
            return false;
        if (key.kind != JSON_STRING)
            return refuse(r, "a key must be a name");
        if (!advance(r) || !read_node(r, depth, false, &member))
            return false;
        bool inherits = strcmp(key.text, "<<") == 0;
        member.key = inherits ? NULL : key.text;
        member.key_length = key.count;
        member.line = key.line;
        if (!add_item(r, inherits ? &inherited : object, &member))
            return false;
    }
    return false;
}

static bool read_sequence(reader *r, int depth, json *list) {
    list->kind = JSON_ARRAY;
    while (advance(r)) {
        json item;
        if (r->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        if (!read_node(r, depth, false, &item) || !add_item(r, list, &item))
            return false;
    }
    return false;
}

static bool read_alias(reader *r, json *node) {
    const char *name = (const char *)r->event.data.alias.anchor;
    int index = map_get(&r->anchors_by_name, name, strlen(name));
    if (index == MAP_ABSENT)
        return refuse(r, "this alias has no anchor before it; " STAR_HINT);
    *node = r->anchors[index].node;
    node->line = line_of(r);
    r->nodes += r->anchors[index].size;
    return true;
}

/* Only a finished node gets its name, so an alias cannot form a cycle. */
static bool add_anchor(reader *r, const char *name, anchor named) {
    r->anchors =
        arena_extend(r->memory, r->anchors, (size_t)r->anchor_count, sizeof named, r->error);
    if (!r->anchors)
        return false;
    r->anchors[r->anchor_count] = named;
    return map_put(&r->anchors_by_name, name, strlen(name), r->anchor_count++, r->error);
}

/* Starts at the node's first event, and stops at its last. */
static bool read_node(reader *r, int depth, bool is_key, json *node) {
    *node = (json){.line = line_of(r)};
    int nodes_before = r->nodes++;
    if (r->nodes > MAX_NODES)
        return refuse(r, "with its aliases expanded, the file is past the limit of 200000 entries");
    if (depth > JSON_MAX_DEPTH)
        return refuse(r, "YAML nests deeper than the limit of 64 levels");
    yaml_event_type_t type = r->event.type;
    if (type == YAML_ALIAS_EVENT)
        return read_alias(r, node);

    /* Scalars, sequences and mappings all start with their anchor. */
    const char *name = (const char *)r->event.data.scalar.anchor;
    const char *kept = name ? arena_copy(r->memory, name, strlen(name), r->error) : NULL;
    if (name && !kept)
        return false;
    bool ok = type == YAML_SCALAR_EVENT          ? read_scalar(r, is_key, node)
              : type == YAML_MAPPING_START_EVENT ? read_mapping(r, depth + 1, node)
                                                 : read_sequence(r, depth + 1, node);
    return ok && (!kept || add_anchor(r, kept, (anchor){*node, r->nodes - nodes_before}));
}

static bool read_stream(reader *r, json *root) {
    while (advance(r)) {
        if (r->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (r->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        json document;
        if (!advance(r) || !read_node(r, 0, false, &document))
            return false;
        if (json_is_set(&document) && json_is_set(root))
            return FAIL(r->error, INFER_ERROR_FILE, "%s:%d: a second YAML document starts here",
                        r->name, document.line);
        if (json_is_set(&document))
            *root = document;
    }
    return false;
}

static int count_bytes(const char *text, size_t length, const char *part, size_t part_length) {
    int count = 0;
    for (const char *at = text; (at = memmem(at, (size_t)(text + length - at), part, part_length));
         at++)
        count++;
    return count;
}

static bool check_directives(const char *name, const char *text, size_t length,
                             infer_error *error) {
    static const char narrow[] = "%TAG", wide[] = "%\0T\0A\0G"; /* UTF-16, in either byte order */
    int count = count_bytes(text, length, narrow, sizeof narrow - 1) +
                count_bytes(text, length, wide, sizeof wide - 1);
    return count <= MAX_TAG_DIRECTIVES ||
           FAIL(error, INFER_ERROR_FILE, "%s has more than the limit of %d %%TAG directives", name,
                MAX_TAG_DIRECTIVES);
}

static const json *parse(arena *memory, const char *name, const char *text, size_t length,
                         bool reads_numbers, infer_error *error) {
    if (!check_directives(name, text, length, error))
        return NULL;
    reader r = {.memory = memory, .name = name, .reads_numbers = reads_numbers, .error = error};
    json *root = ARENA_NEW(memory, json, 1, error);
    if (!root || !yaml_parser_initialize(&r.parser)) {
        FAIL_MEMORY(error);
        return NULL;
    }
    yaml_parser_set_input_string(&r.parser, (const unsigned char *)text, length);
    bool ok = read_stream(&r, root);
    yaml_event_delete(&r.event);
    yaml_parser_delete(&r.parser);
    map_free(&r.anchors_by_name);
    return ok ? root : NULL;
}

void yaml_tree_explain(const char *text, size_t length, infer_error *error) {
    static const char no_break_space[] = "\xc2\xa0";
    if (memmem(text, length, no_break_space, strlen(no_break_space)))
        error_set(error, error->status,
                  "%s (the file has no-break spaces; retype them as plain ones)", error->message);
}

const json *yaml_tree_parse(arena *memory, const char *name, const char *text, size_t length,
                            infer_error *error) {
    return parse(memory, name, text, length, true, error);
}

const json *yaml_tree_parse_without_numbers(arena *memory, const char *name, const char *text,
                                            size_t length, infer_error *error) {
    return parse(memory, name, text, length, false, error);
}
