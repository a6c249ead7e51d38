#include "base/json_edit.h"

#include <string.h>

static const json *replace(arena *memory, const json *object, const char *key, size_t length,
                           const json *member, infer_error *error) {
    /* The copy itself, and then its items. */
    json *copy = object ? ARENA_NEW(memory, json, (size_t)object->count + 2, error) : NULL;
    if (!copy)
        return NULL;
    json *items = copy + 1;
    *copy = *object;
    copy->items = items;
    copy->count = 0;
    JSON_EACH (old, object)
        if (old->key_length != length || memcmp(old->key, key, length) != 0)
            items[copy->count++] = *old;
    if (member)
        items[copy->count++] = *member;
    return copy;
}

const json *json_with(arena *memory, const json *object, const json *member, infer_error *error) {
    return member ? replace(memory, object, member->key, member->key_length, member, error) : NULL;
}

const json *json_without(arena *memory, const json *object, const char *key, infer_error *error) {
    return replace(memory, object, key, strlen(key), NULL, error);
}

const json *json_merge(arena *memory, const json *object, const json *changes, infer_error *error) {
    JSON_EACH (change, changes) {
        const json *old = json_get(object, change->key);
        bool both = json_is(old, JSON_OBJECT) && json_is(change, JSON_OBJECT);
        const json *fresh = both ? json_merge(memory, old, change, error) : change;
        object = json_with(memory, object, fresh, error);
    }
    return object;
}
