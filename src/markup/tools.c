#include "markup/tools.h"

#include <string.h>

#include "base/numbers.h"

#define REFUSE(error, ...) FAIL(error, INFER_ERROR_ARGUMENT, __VA_ARGS__)

enum { MAX_SCHEMA_VISITS = 256 }; /* for one parameter; references may form a cycle */

/* ---- The request ---- */

/* Templates take a function with or without OpenAI's wrapper. */
static const json *function_of(const json *tool) {
    const json *function = json_get(tool, "function");
    return function ? function : tool;
}

static bool read_switch(const json *object, const char *key, bool *on, infer_error *error) {
    const json *field = json_get(object, key);
    if (json_is(field, JSON_BOOL))
        *on = field->boolean;
    return !json_is_set(field) || json_is(field, JSON_BOOL) ||
           REFUSE(error, "\"%s\" must be true or false", key);
}

static bool add_tool(tool_set *self, const json *function, arena *memory, infer_error *error) {
    const json *name = json_get(function, "name"), *schema = json_get(function, "parameters");
    if (!json_is_c_string(name))
        return true; /* only its template knows what it means */
    const char *kept = arena_copy(memory, name->text, name->count, error);
    chat_tool *tool = &self->tools[self->count];
    *tool = (chat_tool){{kept, name->count}, .schema = json_is_set(schema) ? schema : NULL};
    return kept && read_switch(function, "strict", &tool->strict, error) &&
           map_put(&self->by_name, kept, name->count, (int)self->count++, error);
}

static bool allow_tool(tool_set *self, const json *chosen, infer_error *error) {
    const json *name = json_get(function_of(chosen), "name");
    if (!json_text(name))
        return REFUSE(error, "\"tool_choice\" must give the \"name\" of each function in it");
    int index = map_get(&self->by_name, name->text, name->count);
    if (index == MAP_ABSENT)
        return REFUSE(error, "\"tool_choice\" names \"%.80s\", which is not in \"tools\"",
                      name->text);
    self->tools[index].allowed = true;
    return true;
}

static bool read_mode(tool_set *self, const json *mode, infer_error *error) {
    self->required = json_text_is(mode, "required");
    self->offered &= !json_text_is(mode, "none");
    return self->required || !json_is_set(mode) || json_text_is(mode, "auto") ||
           json_text_is(mode, "none") ||
           REFUSE(error, "\"tool_choice\" must be \"auto\", \"none\", \"required\", or an object "
                         "of the type \"function\" or \"allowed_tools\"");
}

static bool read_choice(tool_set *self, const json *choice, infer_error *error) {
    const json *type = json_get(choice, "type"), *subset = json_get(choice, "allowed_tools");
    if (json_text_is(type, "function")) {
        self->required = self->single = true;
        return allow_tool(self, choice, error);
    }
    if (json_text_is(type, "allowed_tools")) {
        self->limited = true;
        JSON_EACH (chosen, json_get(subset, "tools"))
            if (!allow_tool(self, chosen, error))
                return false;
        return read_mode(self, json_get(subset, "mode"), error);
    }
    for (chat_tool *tool = self->tools; tool < self->tools + self->count; tool++)
        tool->allowed = tool == tool_set_find(self, tool->name); /* the last of a name counts */
    return read_mode(self, choice, error);
}

bool tool_set_read(tool_set *self, const json *request, arena *memory, infer_error *error) {
    const json *tools = json_get(request, "tools");
    size_t count = json_is(tools, JSON_ARRAY) ? tools->count : 0;
    bool parallel = true;
    self->tools = ARENA_NEW(memory, chat_tool, count, error);
    if (!self->tools || !read_switch(request, "parallel_tool_calls", &parallel, error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!add_tool(self, function_of(&tools->items[i]), memory, error))
            return false;
    self->offered = count > 0;
    self->single = !parallel;
    if (!read_choice(self, json_get(request, "tool_choice"), error))
        return false;
    bool any = false;
    for (const chat_tool *tool = self->tools; tool < self->tools + self->count; tool++) {
        any |= tool->allowed;
        self->limited |= tool->allowed && tool->strict;
    }
    if (self->required && !any)
        return REFUSE(error, "\"tool_choice\" requires a call, and there are no \"tools\" to call");
    self->offered &= any || !self->limited;
    self->limited = self->offered && any && (self->limited || self->required || self->single);
    return true;
}

void tool_set_free(tool_set *self) {
    map_free(&self->by_name);
}

const chat_tool *tool_set_find(const tool_set *self, span name) {
    int index = map_get(&self->by_name, name.data, name.length);
    return index == MAP_ABSENT ? NULL : &self->tools[index];
}

/* ---- The types of parameters ---- */

typedef struct {
    const json *root;
    int visits;
} schema_walk;

static const json *member_of(const json *object, span key) {
    const json *found = NULL;
    JSON_EACH (member, object)
        if (member->key && member->key_length == key.length &&
            memcmp(member->key, key.data, key.length) == 0)
            found = member;
    return found;
}

/* What a schema's "$ref", such as "#/$defs/City", leads to; or NULL. */
static const json *referred(const schema_walk *walk, const json *schema) {
    const char *path = json_text(json_get(schema, "$ref"));
    if (!path || *path++ != '#')
        return NULL;
    const json *node = walk->root;
    for (size_t length; *path == '/'; path += length) {
        length = strcspn(++path, "/");
        node = member_of(node, (span){path, length});
    }
    return *path ? NULL : node;
}

static unsigned kinds_named(const json *type) {
    static const struct {
        const char *name;
        json_kind kind;
    } types[] = {{"null", JSON_NULL},      {"boolean", JSON_BOOL},  {"number", JSON_NUMBER},
                 {"integer", JSON_NUMBER}, {"string", JSON_STRING}, {"array", JSON_ARRAY},
                 {"object", JSON_OBJECT}};
    for (size_t i = 0; json_text(type) && i < COUNT_OF(types); i++)
        if (strcasecmp(type->text, types[i].name) == 0)
            return KIND_BIT(types[i].kind);
    unsigned kinds = 0;
    JSON_EACH (item, type)
        kinds |= kinds_named(item);
    return kinds ? kinds : ANY_KIND;
}

static unsigned kinds_of(schema_walk *walk, const json *schema);

static unsigned kinds_of_any(schema_walk *walk, const json *list, bool are_values) {
    unsigned kinds = 0;
    JSON_EACH (item, list)
        kinds |= are_values ? KIND_BIT(item->kind) : kinds_of(walk, item);
    return kinds ? kinds : ANY_KIND;
}

static unsigned kinds_of(schema_walk *walk, const json *schema) {
    if (!schema || ++walk->visits > MAX_SCHEMA_VISITS)
        return ANY_KIND;
    const json *constant = json_get(schema, "const"), *nullable = json_get(schema, "nullable");
    unsigned kinds = kinds_named(json_get(schema, "type"));
    kinds &= constant ? KIND_BIT(constant->kind) : ANY_KIND;
    kinds &= kinds_of_any(walk, json_get(schema, "enum"), true);
    kinds &= kinds_of_any(walk, json_get(schema, "anyOf"), false);
    kinds &= kinds_of_any(walk, json_get(schema, "oneOf"), false);
    kinds &= kinds_of(walk, referred(walk, schema));
    JSON_EACH (part, json_get(schema, "allOf"))
        kinds &= kinds_of(walk, part);
    return kinds | (json_is(nullable, JSON_BOOL) && nullable->boolean ? KIND_BIT(JSON_NULL) : 0);
}

static const json *find_property(schema_walk *walk, const json *schema, span key) {
    static const char *const lists[] = {"allOf", "anyOf", "oneOf"};
    if (!schema || ++walk->visits > MAX_SCHEMA_VISITS)
        return NULL;
    const json *found = member_of(json_get(schema, "properties"), key);
    found = found ? found : find_property(walk, referred(walk, schema), key);
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        JSON_EACH (part, json_get(schema, lists[i]))
            found = found ? found : find_property(walk, part, key);
    return found ? found : json_get(schema, "additionalProperties");
}

unsigned tool_parameter_kinds(const chat_tool *tool, span key) {
    if (!tool)
        return ANY_KIND;
    schema_walk walk = {.root = tool->schema};
    const json *property = find_property(&walk, tool->schema, key);
    walk.visits = 0;
    return kinds_of(&walk, property);
}
