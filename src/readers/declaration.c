/* What the schemes share in reading their config files. */
#include <strings.h>

#include "readers/scheme.h"

enum { MAX_GROUPS = 1024 };

int declare_group(declaration *d, module_group group) {
    quantization *q = d->result;
    for (int i = 0; i < q->group_count; i++)
        if (formats_equal(q->groups[i].format, group.format) &&
            q->groups[i].block_rows == group.block_rows)
            return i;
    if (q->group_count == MAX_GROUPS)
        config_refuse(&d->section, INFER_ERROR_UNSUPPORTED, "",
                      "its quantized formats are more than the limit of %d", MAX_GROUPS);
    if (d->section.error->status != INFER_OK)
        return NONE;
    module_group *groups =
        arena_extend(d->memory, q->groups, (size_t)q->group_count, sizeof group, d->section.error);
    if (!groups)
        return NONE;
    q->groups = groups;
    groups[q->group_count] = group;
    return q->group_count++;
}

void declare_usual_group(declaration *d, module_group group) {
    d->result->linears = d->result->experts = declare_group(d, group);
}

int declared_choice(const config *c, const char *key, const char *choices) {
    if (!config_node(c, key))
        return NONE;
    const char *text = config_text(c, key), *at = choices;
    for (int place = 0; *at; place++) {
        size_t length = strcspn(at, ",");
        if (length == strlen(text) && strncasecmp(at, text, length) == 0)
            return place;
        at += length + strspn(at + length, ", ");
    }
    config_refuse(c, INFER_ERROR_UNSUPPORTED, key, "%s \"%s\" is not supported, only %s", key, text,
                  choices);
    return NONE;
}

void declared_refuse_key(const config *c, const char *key, const char *why) {
    const json *node = config_node(c, key);
    if (!node ||
        (node->kind == JSON_BOOL ? !node->boolean : node->kind != JSON_NUMBER && node->count == 0))
        return;
    config_refuse(c, INFER_ERROR_UNSUPPORTED, key, "%s is not supported: %s", key, why);
}

int declared_group_size(const config *c, const char *key, int fallback) {
    int64_t size;
    if (json_integer(config_node(c, key), -1, -1, &size))
        return WHOLE_ROW;
    return config_size_or(c, key, fallback);
}

bool declared_block(const config *c, const char *key, module_group *group) {
    const json *pair = config_node(c, key);
    int64_t rows, columns;
    if (!pair)
        return false;
    if (!json_is(pair, JSON_ARRAY) || pair->count != 2 ||
        !json_integer(&pair->items[0], 1, CONFIG_MAX_SIZE, &rows) ||
        !json_integer(&pair->items[1], 1, CONFIG_MAX_SIZE, &columns)) {
        config_refuse(c, INFER_ERROR_FILE, key, "%s must be two whole numbers above 0", key);
        return false;
    }
    group->block_rows = (int)rows;
    group->format.block = (int)columns;
    return true;
}

config declared_object(const config *c, const char *key) {
    const json *node = config_node(c, key);
    if (node && !json_is(node, JSON_OBJECT))
        config_refuse(c, INFER_ERROR_FILE, key, "%s must be an object", key);
    return config_within(c, json_is(node, JSON_OBJECT) ? node : NULL);
}
