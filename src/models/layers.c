#include "models/layers.h"

#include <string.h>

void layers_read_types(bool *marked, int layers, const config *c, const char *key, const char *type,
                       const char *other_type) {
    const json *types = config_node(c, key);
    if (!types)
        return;
    if (!json_is(types, JSON_ARRAY) || types->count != (uint32_t)layers) {
        config_refuse(c, INFER_ERROR_FILE, key, "%s must list all %d layers", key, layers);
        return;
    }
    for (int layer = 0; layer < layers; layer++) {
        const json *entry = &types->items[layer];
        marked[layer] = json_text_is(entry, type);
        if (!marked[layer] && !json_text_is(entry, other_type))
            config_refuse(c, INFER_ERROR_UNSUPPORTED, key, "%s has \"%s\", which is not supported",
                          key, json_text(entry) ? entry->text : "");
    }
}

void layers_read_numbers(bool *marked, int layers, const config *c, const char *key) {
    const json *numbers = config_node(c, key);
    if (!numbers)
        return;
    memset(marked, 0, (size_t)layers * sizeof *marked);
    bool valid = json_is(numbers, JSON_ARRAY);
    JSON_EACH (entry, numbers) {
        int64_t layer = 0;
        valid &= json_integer(entry, 0, INT64_MAX, &layer);
        if (layer < layers)
            marked[layer] = true;
    }
    if (!valid)
        config_refuse(c, INFER_ERROR_FILE, key, "%s must be a list of layer numbers", key);
}

void layers_leave_unused(builder *b, int first, int count) {
    for (int layer = first; layer < first + count; layer++) {
        enter_layer(b, "model.layers", layer);
        leave_unused(b, b->scope);
    }
    leave_layers(b);
}
