#include "text/reader.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/file.h"

void reader_report(const reader *in, infer_status status, const json *node, const char *format,
                   ...) {
    char cause[sizeof in->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    error_set(in->error, status, "%s:%d: %s", in->path, node->line, cause);
}

bool read_optional_file(json_file *file, const char *folder, const char *name, arena *memory,
                        infer_error *error) {
    const char *path = arena_format(memory, error, "%s/%s", folder, name);
    *file = (json_file){.in = {path, memory, error}};
    if (!path || !file_exists(path))
        return path;
    file->root = json_read(memory, path, MAX_TOKENIZER_FILE_BYTES, error);
    return file->root && (json_is(file->root, JSON_OBJECT) ||
                          FAIL_DAMAGED(&file->in, file->root, "the file must hold an object"));
}

const json *read_member(const reader *in, const json *object, const char *key, json_kind kind) {
    static const char *const kinds[] = {[JSON_BOOL] = "true or false",
                                        [JSON_NUMBER] = "a number",
                                        [JSON_STRING] = "a string",
                                        [JSON_ARRAY] = "a list",
                                        [JSON_OBJECT] = "an object"};
    const json *member = json_get(object, key);
    if (json_is(member, kind))
        return member;
    if (member)
        FAIL_DAMAGED(in, member, "\"%s\" must be %s", key, kinds[kind]);
    else
        FAIL_DAMAGED(in, object, "\"%s\" is missing", key);
    return NULL;
}

bool read_flag(const reader *in, const json *object, const char *key, bool *flag) {
    if (!json_is_set(json_get(object, key)))
        return true;
    const json *member = read_member(in, object, key, JSON_BOOL);
    if (member)
        *flag = member->boolean;
    return member;
}

bool read_text(const reader *in, const json *object, const char *key, span *text) {
    const json *member = read_member(in, object, key, JSON_STRING);
    if (!member)
        return false;
    *text = (span){arena_copy(in->memory, member->text, member->count, in->error), member->count};
    return text->data;
}

bool read_character(const reader *in, const json *object, const char *key, span *character) {
    return read_text(in, object, key, character) &&
           (character->length == character_length(character->data) ||
            FAIL_DAMAGED(in, object, "\"%s\" must be one character", key));
}

bool read_choice(const reader *in, const json *object, const char *key, const char *const *names,
                 int *choice) {
    const json *member = read_member(in, object, key, JSON_STRING);
    if (!member)
        return false;
    for (*choice = 0; names[*choice]; ++*choice)
        if (json_text_is(member, names[*choice]))
            return true;
    return FAIL_UNSUPPORTED(in, member, "the %s \"%s\" is not supported", key, member->text);
}

bool read_steps(const reader *in, const json *component, const char *key, step_list *steps) {
    if (!json_is_set(component))
        return true;
    if (!read_member(in, component, "type", JSON_STRING))
        return false;
    if (!step_is(component, "Sequence")) {
        if (steps->count == MAX_STEPS)
            return FAIL_UNSUPPORTED(in, component, "\"%s\" passes the limit of %d steps", key,
                                    MAX_STEPS);
        steps->nodes[steps->count++] = component;
        return true;
    }
    const json *list = read_member(in, component, key, JSON_ARRAY);
    JSON_EACH (step, list)
        if (!read_steps(in, step, key, steps))
            return false;
    return list;
}

bool step_is(const json *step, const char *type) {
    return json_text_is(json_get(step, "type"), type);
}

bool step_refuse(const reader *in, const json *step, const char *role) {
    return FAIL_UNSUPPORTED(in, step, "the %s \"%s\" is not supported", role,
                            json_text(json_get(step, "type")));
}
