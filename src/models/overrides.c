#include "models/overrides.h"

#include <string.h>

#include "base/json_edit.h"

#define NAME "the overrides" /* in errors */
#define TEXT_CONFIG "text_config"
#define OLD_ROPE "rope_scaling"
#define NEW_ROPE "rope_parameters"
#define FULL_LAYERS "full_attention"

enum { MAX_KEYS = 256 };

static const char *const ROPE_OBJECTS[] = {OLD_ROPE, NEW_ROPE, NULL};
/* These may stand in such an object or beside it. The first two outlast a change of scaling. */
static const char *const ROPE_NUMBERS[] = {"rope_theta", "partial_rotary_factor",
                                           "original_max_position_embeddings", NULL};
enum { LASTING_ROPE_NUMBERS = 2 };
/* These describe a vision model as a whole, and not the text model inside it. */
static const char *const OUTER_KEYS[] = {"model_type", "architectures", NULL};
/* The weights and the tokenizer are found from the folder alone. */
static const char *const FILE_KEYS[] = {"transformers_weights", "tokenizer_class", NULL};

static bool is_among(const json *member, const char *const *keys) {
    while (*keys && strcmp(*keys, member->key) != 0)
        keys++;
    return *keys;
}

/* Returns how many keys the tree has. */
static int clear_lines(json *node) {
    int keys = node->key != NULL;
    node->line = 0;
    JSON_EACH (item, node)
        keys += clear_lines((json *)item);
    return keys;
}

static bool check(const json *overrides, int keys, infer_error *error) {
    if (!json_is(overrides, JSON_OBJECT))
        return FAIL(error, INFER_ERROR_ARGUMENT, NAME " must be a JSON object");
    if (keys > MAX_KEYS)
        return FAIL(error, INFER_ERROR_ARGUMENT, NAME " are past the limit of %d keys", MAX_KEYS);
    JSON_EACH (member, overrides) {
        if (is_among(member, FILE_KEYS))
            return FAIL(error, INFER_ERROR_UNSUPPORTED,
                        "%s cannot be overridden; change it in config.json", member->key);
        if (strcmp(member->key, TEXT_CONFIG) == 0 && !json_is(member, JSON_OBJECT))
            return FAIL(error, INFER_ERROR_ARGUMENT, TEXT_CONFIG " in " NAME " must be an object");
    }
    return true;
}

const json *overrides_parse(arena *memory, const char *text, infer_error *error) {
    const json *overrides = json_parse(memory, NAME, text, strlen(text), error);
    if (!overrides && error->status != INFER_ERROR_MEMORY)
        error->status = INFER_ERROR_ARGUMENT;
    return overrides && check(overrides, clear_lines((json *)overrides), error) ? overrides : NULL;
}

/* ---- Applying them ---- */

/* The whole file, or the text model inside it. `object` is NULL once memory has run out. */
typedef struct {
    const json *object;
    arena *memory;
    infer_error *error;
} level;

static void put(level *at, const json *member) {
    at->object = json_with(at->memory, at->object, member, at->error);
}

static void drop(level *at, const char *key) {
    at->object = json_without(at->memory, at->object, key, at->error);
}

/* `member`, with what it leaves of `old` if both are objects. */
static void put_merged(level *at, const json *old, const json *member) {
    if (!json_is(old, JSON_OBJECT) || !json_is(member, JSON_OBJECT)) {
        put(at, member);
        return;
    }
    json renamed = *member;
    renamed.items = old->items;
    renamed.count = old->count;
    put(at, json_merge(at->memory, &renamed, member, at->error));
}

/* Where rope_parameters has an entry for each type of layer, the keys that name no type mean this.
 */
static const json *rope_of_full_layers(const level *at) {
    const json *full = json_get(json_get(at->object, NEW_ROPE), FULL_LAYERS);
    return json_is(full, JSON_OBJECT) ? full : NULL;
}

static void put_for_full_layers(level *at, const json *rope) {
    put(at, json_with(at->memory, json_get(at->object, NEW_ROPE), rope, at->error));
}

static void put_rope_number(level *at, const json *number) {
    put(at, number);
    for (const char *const *name = ROPE_OBJECTS; *name; name++) {
        const json *rope = json_get(at->object, *name);
        if (json_get(rope, number->key))
            put(at, json_with(at->memory, rope, number, at->error));
    }
    const json *full = rope_of_full_layers(at);
    if (json_get(full, number->key))
        put_for_full_layers(at, json_with(at->memory, full, number, at->error));
}

static bool names_kind(const json *rope) {
    return json_get(rope, "rope_type") || json_get(rope, "type");
}

/* What `change`, an object or null, makes of `old`. */
static const json *change_rope(const level *at, const json *old, const json *change, bool merges) {
    json emptied = *old;
    emptied.count = 0;
    level rope = {merges && json_is_set(change) ? old : &emptied, at->memory, at->error};
    for (int i = 0; i < LASTING_ROPE_NUMBERS; i++)
        if (json_get(old, ROPE_NUMBERS[i]))
            put(&rope, json_get(old, ROPE_NUMBERS[i]));
    json plain = json_text_member("rope_type", "default", strlen("default"));
    if (names_kind(change)) {
        drop(&rope, "rope_type");
        drop(&rope, "type");
    } else if (!names_kind(rope.object)) {
        put(&rope, &plain); /* an empty object would take the family's default scaling */
    }
    return json_merge(at->memory, rope.object, change, at->error);
}

/* The two names are one setting. */
static void put_rope(level *at, const json *change, bool merges) {
    const json *scaling = json_get(at->object, OLD_ROPE);
    const json *found = names_kind(scaling) ? scaling : json_get(at->object, NEW_ROPE);
    const json *full = rope_of_full_layers(at);
    drop(at, OLD_ROPE);
    if (json_get(change, FULL_LAYERS) || json_get(change, "sliding_attention")) {
        put_merged(at, merges ? found : NULL, change);
    } else if (full) {
        put_for_full_layers(at, change_rope(at, full, change, merges));
    } else {
        /* Under the older name, which families with several types of layer read too. */
        json old = json_is(found, JSON_OBJECT) ? *found : (json){.kind = JSON_OBJECT};
        old.key = OLD_ROPE;
        old.key_length = strlen(OLD_ROPE);
        drop(at, NEW_ROPE);
        put(at, change_rope(at, &old, change, merges));
    }
    for (const char *const *key = ROPE_NUMBERS; *key; key++)
        if (json_is_set(json_get(change, *key)) && json_get(at->object, *key))
            put(at, json_get(change, *key));
}

static void put_override(level *at, const json *member, bool merges) {
    if (is_among(member, ROPE_OBJECTS) && (json_is(member, JSON_OBJECT) || !json_is_set(member)))
        put_rope(at, member, merges);
    else if (is_among(member, ROPE_NUMBERS))
        put_rope_number(at, member);
    else
        put_merged(at, merges ? json_get(at->object, member->key) : NULL, member);
}

const json *overrides_apply(arena *memory, const json *file, const json *overrides,
                            infer_error *error) {
    level whole = {file, memory, error}, inner = {json_get(file, TEXT_CONFIG), memory, error};
    level *text = json_is(inner.object, JSON_OBJECT) ? &inner : &whole;
    JSON_EACH (member, overrides) {
        if (strcmp(member->key, TEXT_CONFIG) == 0)
            continue;
        put_override(&whole, member, false);
        if (text == &inner && !is_among(member, OUTER_KEYS))
            put_override(text, member, false);
    }
    JSON_EACH (member, json_get(overrides, TEXT_CONFIG))
        put_override(text, member, true);
    if (text == &inner)
        put(&whole, inner.object);
    return error->status == INFER_OK ? whole.object : NULL;
}

static void warn_if_new(const config *c, const json *file, const json *member) {
    const char *key = member->key;
    if (!json_get(file, key) && !json_get(json_get(file, TEXT_CONFIG), key) &&
        !json_get(c->defaults, key) && !is_among(member, ROPE_OBJECTS) &&
        !is_among(member, ROPE_NUMBERS) && strcmp(key, TEXT_CONFIG) != 0)
        log_line(c->callbacks, INFER_LOG_WARNING,
                 "%s has no \"%.80s\"; its override has no effect unless the family reads it",
                 c->path, key);
}

void overrides_warn_of_new_keys(const config *c, const json *file, const json *overrides) {
    JSON_EACH (member, overrides)
        warn_if_new(c, file, member);
    JSON_EACH (member, json_get(overrides, TEXT_CONFIG))
        warn_if_new(c, file, member);
}
