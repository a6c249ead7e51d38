/* The fields that ask for structured output. */
#include <string.h>

#include "base/numbers.h"
#include "frontend/format.h"
#include "frontend/request_json.h"

#define REFUSE(reader, name, expected)                                                             \
    FAIL((reader)->error, INFER_ERROR_ARGUMENT, "\"%s\" must be " expected, name)

typedef struct {
    arena *memory;
    infer_constraint_options *options;
    infer_error *error;
} constraint_reader;

static bool take_name(const constraint_reader *r, const char *name) {
    if (r->options->name)
        return FAIL(r->error, INFER_ERROR_ARGUMENT, "\"%s\" cannot go with %s", name,
                    r->options->name);
    r->options->name = arena_format(r->memory, r->error, "\"%s\"", name);
    return r->options->name;
}

/* vLLM's clients may send a schema's text in place of the schema. */
static bool read_schema(const constraint_reader *r, const char *name, const json *schema) {
    if (!json_is(schema, JSON_OBJECT) && !json_is(schema, JSON_BOOL) && !json_text(schema))
        return REFUSE(r, name, "a JSON Schema");
    buffer text = {0};
    if (json_text(schema))
        buffer_append(&text, schema->text, schema->count);
    else
        format_json_tree(&text, schema);
    if (buffer_check(&text, r->error))
        r->options->json_schema = arena_copy(r->memory, text.data, text.length, r->error);
    r->options->json_schema_length = text.length;
    buffer_free(&text);
    return r->options->json_schema;
}

static bool read_json_object(const constraint_reader *r, const char *name, const json *wanted) {
    r->options->json_object = true;
    return json_is(wanted, JSON_BOOL) || REFUSE(r, name, "true or false");
}

static bool read_regex(const constraint_reader *r, const char *name, const json *pattern) {
    r->options->regex = json_text(pattern);
    return json_is_c_string(pattern) || REFUSE(r, name, "a string, not empty or with a NUL");
}

static bool read_choices(const constraint_reader *r, const char *name, const json *list) {
    if (!json_is(list, JSON_ARRAY) || list->count == 0)
        return REFUSE(r, name, "a list of one or more strings");
    const char **texts = ARENA_NEW(r->memory, const char *, list->count, r->error);
    r->options->choices = texts;
    r->options->choice_count = list->count;
    for (size_t i = 0; texts && i < list->count; i++) {
        texts[i] = json_text(&list->items[i]);
        if (!texts[i] || strlen(texts[i]) != list->items[i].count)
            return REFUSE(r, name, "a list of strings, none with a NUL");
    }
    return texts;
}

static const struct {
    const char *own, *key, *path; /* as a request's field, and within "structured_outputs" */
    bool (*read)(const constraint_reader *r, const char *name, const json *field);
} KINDS[] = {
    {"json_schema", "json", "structured_outputs.json", read_schema},
    {"regex", "regex", "structured_outputs.regex", read_regex},
    {"choice", "choice", "structured_outputs.choice", read_choices},
    {NULL, "json_object", "structured_outputs.json_object", read_json_object},
};

static bool asks_for_something(const json *field) {
    return json_is_set(field) && (field->kind != JSON_BOOL || field->boolean);
}

static bool read_structured_outputs(const constraint_reader *r, const json *fields) {
    if (json_is_set(fields) && !json_is(fields, JSON_OBJECT))
        return REFUSE(r, "structured_outputs", "an object");
    JSON_EACH (field, fields) {
        size_t kind = 0;
        while (kind < COUNT_OF(KINDS) && strcmp(field->key, KINDS[kind].key) != 0)
            kind++;
        if (!asks_for_something(field))
            continue;
        if (kind == COUNT_OF(KINDS))
            return FAIL(r->error, INFER_ERROR_ARGUMENT,
                        "\"structured_outputs.%.60s\" is not supported; use json, json_object, "
                        "regex or choice",
                        field->key);
        if (!take_name(r, KINDS[kind].path) || !KINDS[kind].read(r, KINDS[kind].path, field))
            return false;
    }
    return true;
}

static bool read_response_format(const constraint_reader *r, const json *format) {
    const json *type = json_get(format, "type"), *wrapper = json_get(format, "json_schema");
    if (!json_is_set(format) || json_text_is(type, "text"))
        return true;
    if (!json_text_is(type, "json_schema") && !json_text_is(type, "json_object"))
        return REFUSE(r, "response_format.type", "\"text\", \"json_object\" or \"json_schema\"");
    if (!take_name(r, "response_format"))
        return false;
    if (json_text_is(type, "json_schema"))
        return read_schema(r, "response_format.json_schema.schema", json_get(wrapper, "schema"));
    if (json_is_set(json_get(format, "schema"))) /* llama.cpp's clients put it there */
        return read_schema(r, "response_format.schema", json_get(format, "schema"));
    r->options->json_object = true;
    return true;
}

bool request_read_constraint(const json *request, arena *memory, infer_constraint_options *options,
                             infer_error *error) {
    *options = (infer_constraint_options){.size = sizeof *options};
    constraint_reader r = {memory, options, error};
    for (size_t kind = 0; KINDS[kind].own; kind++) {
        const json *field = json_get(request, KINDS[kind].own);
        if (json_is_set(field) &&
            (!take_name(&r, KINDS[kind].own) || !KINDS[kind].read(&r, KINDS[kind].own, field)))
            return false;
    }
    return read_response_format(&r, json_get(request, "response_format")) &&
           read_structured_outputs(&r, json_get(request, "structured_outputs"));
}
