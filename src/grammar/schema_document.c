/* A schema as a document: its draft, its references, and errors that say where. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "grammar/schema.h"

const json SCHEMA_FALSE = {.kind = JSON_BOOL, .boolean = false};

bool same_text(span a, span b) {
    return a.length == b.length && span_starts_with(a, b);
}

const json *schema_get(const json *schema, const char *keyword) {
    const json *node = json_get(schema, keyword);
    return json_is_set(node) ? node : NULL;
}

bool schema_spend_on_keys(schema_compiler *c, const json *node) {
    enum { KEYS_IN_A_STEP = 16 };
    return store_spend(c->store,
                       1 + (json_is(node, JSON_OBJECT) ? node->count / KEYS_IN_A_STEP : 0));
}

const json *schema_member(schema_compiler *c, const json *object, span key) {
    size_t count =
        json_is(object, JSON_OBJECT) && schema_spend_on_keys(c, object) ? object->count : 0;
    while (count-- > 0)
        if (same_text(key_of(&object->items[count]), key))
            return &object->items[count];
    return NULL;
}

/* ---- Memory, which counts as work ---- */

enum { BYTES_IN_A_STEP = 8 };

void *schema_allocate(schema_compiler *c, size_t count, size_t size) {
    if (!store_spend(c->store, (int64_t)(count * size / BYTES_IN_A_STEP)))
        return NULL;
    void *array = arena_array(&c->memory, count, size, c->store->error);
    c->store->failed = !array;
    return array;
}

void *schema_extend(schema_compiler *c, void *array, size_t count, size_t size) {
    if (count & (count - 1))
        return array; /* its room is the next power of two */
    void *larger = schema_allocate(c, MAX(2 * count, 1), size);
    return larger && count > 0 ? memcpy(larger, array, count * size) : larger;
}

void schema_remember(schema_compiler *c, map *table, const void *key, size_t length, int number) {
    char *copy = schema_allocate(c, length + 1, 1);
    if (copy && !map_put(table, memcpy(copy, key, length), length, number, c->store->error))
        c->store->failed = true;
}

/* ---- Errors ---- */

/* Appends the JSON pointer from `from` to the node's parent. */
static bool find_path(const json *from, const json *node, buffer *path) {
    size_t length = path->length;
    JSON_EACH (item, from) {
        if (item == node)
            return true;
        if (!json_begin(item))
            continue;
        if (item->key)
            buffer_format(path, "/%.60s", item->key);
        else
            buffer_format(path, "/%td", item - from->items);
        if (find_path(item, node, path))
            return true;
        buffer_truncate(path, length);
    }
    return false;
}

static term_id fail_at(schema_compiler *c, infer_status status, const json *node, const char *verb,
                       const char *detail) {
    buffer path = {0};
    buffer_append_text(&path, "#");
    if (node == c->root)
        store_fail(c->store, status, "%s %s %s", c->request->name, verb, detail);
    else if (!c->store->failed)
        find_path(c->root, node, &path);
    const char *quote = node->key ? "\"" : "";
    if (store_check(c->store, &path))
        store_fail(c->store, status, "%s: %s%.60s%s at %.500s %s %s", c->request->name, quote,
                   node->key ? node->key : "an item", quote, path.data, verb, detail);
    buffer_free(&path);
    return NOTHING;
}

term_id schema_refuse(schema_compiler *c, const json *node, const char *reason) {
    return fail_at(c, INFER_ERROR_UNSUPPORTED, node, "cannot be enforced:", reason);
}

term_id schema_malformed(schema_compiler *c, const json *node, const char *expected) {
    return fail_at(c, INFER_ERROR_ARGUMENT, node, "must be", expected);
}

term_id schema_pattern(schema_compiler *c, const json *node, span pattern, regex_options options) {
    uintptr_t key[] = {(uintptr_t)pattern.data, options.encoding, options.generous};
    term_id result = map_get(&c->patterns, (const char *)key, sizeof key);
    if (result != MAP_ABSENT)
        return result;
    regex_fault fault;
    result = regex_compile(c->store, pattern, options, &fault);
    if (fault.cause) {
        char reason[sizeof c->store->error->message];
        snprintf(reason, sizeof reason, "%s, at byte %zu of the pattern", fault.cause,
                 fault.offset);
        return fail_at(c, fault.status, node, "cannot be enforced:", reason);
    }
    schema_remember(c, &c->patterns, key, sizeof key, result);
    return result;
}

/* ---- References ---- */

static schema_draft draft_of(const char *address) {
    static const struct {
        const char *mark;
        schema_draft draft;
    } marks[] = {{"draft-03", DRAFT_4},
                 {"draft-04", DRAFT_4},
                 {"draft-06", DRAFT_6},
                 {"draft-07", DRAFT_7},
                 {"2019-09", DRAFT_2019}};
    for (size_t i = 0; address && i < COUNT_OF(marks); i++)
        if (strstr(address, marks[i].mark))
            return marks[i].draft;
    return DRAFT_2020;
}

/* Splits an address at its "#". The fragment is empty if there is none. */
static span base_of(const char *address, const char **fragment) {
    size_t length = strcspn(address, "#");
    *fragment = address + length + (address[length] == '#');
    return (span){address, length};
}

static const char *id_of(const schema_compiler *c, const json *schema) {
    const char *id = json_text(json_get(schema, c->draft == DRAFT_4 ? "id" : "$id"));
    return id ? id : "";
}

static const json *named_at(const schema_compiler *c, size_t index) {
    return ((const json *const *)c->named.data)[index];
}

static void index_node(schema_compiler *c, const json *node, int scope) {
    const char *id = id_of(c, node);
    if (node == c->root || *id || json_text(json_get(node, "$anchor"))) {
        scope = *id && *id != '#' ? (int)(c->named.length / sizeof(void *)) : scope;
        buffer_append(&c->named, (const void *)&node, sizeof(void *));
    }
    const json *reference = json_get(node, "$ref");
    if (reference && scope > 0)
        schema_remember(c, &c->scopes, (const void *)&reference, sizeof(void *), scope);
    JSON_EACH (item, node)
        if (json_begin(item))
            index_node(c, item, scope);
}

void schema_index(schema_compiler *c) {
    const char *address = json_text(json_get(c->root, "$schema"));
    c->draft = draft_of(address);
    /* Validators take any other spelling of the address for the latest draft. */
    c->references_stand_alone = address && c->draft <= DRAFT_7 &&
                                strstr(address, "http://json-schema.org/draft-0") == address &&
                                !strstr(address, "hyper");
    index_node(c, c->root, 0);
    store_check(c->store, &c->named);
}

/* Takes one step of a JSON pointer off `*pointer`, with its escapes undone. */
static void read_step(const char **pointer, buffer *step) {
    const char *c = *pointer + 1;
    buffer_truncate(step, 0);
    for (; *c && *c != '/'; c++) {
        char byte = *c;
        if (byte == '~' && (c[1] == '0' || c[1] == '1')) {
            byte = *++c == '0' ? '~' : '/';
        } else if (byte == '%' && strspn(c + 1, "0123456789abcdefABCDEF") >= 2) {
            byte = (char)strtol((char[]){c[1], c[2], '\0'}, NULL, 16);
            c += 2;
        }
        buffer_append(step, &byte, 1);
    }
    *pointer = c;
}

static const json *follow_pointer(schema_compiler *c, const json *node, const char *pointer) {
    buffer step = {0};
    while (node && *pointer) {
        read_step(&pointer, &step);
        if (json_is(node, JSON_ARRAY) && step.length > 0) {
            char *end;
            unsigned long index = strtoul(step.data, &end, 10);
            node = !*end && index < node->count ? &node->items[index] : NULL;
        } else {
            node = schema_member(c, node, span_of_buffer(&step));
        }
    }
    store_check(c->store, &step);
    buffer_free(&step);
    return node;
}

/* Whether an address, which may be relative, names the schema with this id. */
static bool names(span address, span id) {
    span longer = address.length > id.length ? address : id;
    span shorter = address.length > id.length ? id : address;
    size_t extra = longer.length - shorter.length;
    return shorter.length > 0 && same_text(span_part(longer, extra, longer.length), shorter) &&
           (extra == 0 || longer.data[extra - 1] == '/' || shorter.data[0] == '/');
}

/* NULL unless exactly one schema has that anchor or, with no anchor, that address. */
static const json *find_named(schema_compiler *c, span address, const char *anchor) {
    const json *found = NULL;
    for (size_t i = 0; i < c->named.length / sizeof(void *); i++) {
        const json *schema = named_at(c, i);
        if (!schema_spend_on_keys(c, schema))
            return NULL;
        const char *fragment;
        span id = base_of(id_of(c, schema), &fragment);
        if (anchor ? !strcmp(fragment, anchor) || json_text_is(json_get(schema, "$anchor"), anchor)
                   : !*fragment && names(address, id)) {
            if (found)
                return NULL;
            found = schema;
        }
    }
    return found;
}

const json *schema_resolve(schema_compiler *c, const json *reference) {
    if (!json_is(reference, JSON_STRING))
        schema_malformed(c, reference, "a string");
    if (c->store->failed || !store_spend(c->store, reference->count / BYTES_IN_A_STEP))
        return NULL;
    const char *fragment;
    span address = base_of(reference->text, &fragment);
    int scope = map_get(&c->scopes, (const char *)&reference, sizeof(void *));
    const json *base =
        address.length > 0 ? find_named(c, address, NULL) : named_at(c, (size_t)MAX(scope, 0));
    if (!base) {
        schema_refuse(c, reference, "it refers to another document; copy that into \"$defs\"");
        return NULL;
    }
    bool is_anchor = *fragment && *fragment != '/';
    const json *target =
        is_anchor ? find_named(c, address, fragment) : follow_pointer(c, base, fragment);
    if (!target && !is_anchor && address.length == 0) /* many ids were meant only as labels */
        target = follow_pointer(c, c->root, fragment);
    if (!target)
        schema_malformed(c, reference, "the path or the name of one part of the schema");
    return c->store->failed ? NULL : target;
}
