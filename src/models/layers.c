#include "models/layers.h"

#include <string.h>

#include "base/numbers.h"

int layers_count(const config *c) {
    return config_integer(c, "num_hidden_layers", 1, MAX_LAYERS);
}

void layers_mark_each(bool *marked, int layers, int period) {
    for (int layer = 0; layer < layers; layer++)
        marked[layer] = (layer + 1) % period == 0;
}

void layers_mark_all_but_each(bool *marked, int layers, int period) {
    for (int layer = 0; layer < layers; layer++)
        marked[layer] = (layer + 1) % period != 0;
}

static const char *present_spelling(const json *entry) {
    if (json_text_is(entry, "mamba") || json_text_is(entry, "conv"))
        return "linear_attention";
    return json_text_is(entry, "attention") ? "full_attention" : json_text(entry);
}

int layers_find_word(const config *c, const char *key, const json *entry, const char *const *words,
                     int count) {
    const char *word = present_spelling(entry);
    for (int i = 0; word && i < count; i++)
        if (strcmp(word, words[i]) == 0)
            return i;
    config_refuse(c, INFER_ERROR_UNSUPPORTED, key, "%s has \"%s\", which is not supported", key,
                  word ? entry->text : "");
    return 0;
}

/* The list or string `key`, or NULL unless it has from `layers` to `most` entries. */
static const json *find_list(const config *c, const char *key, json_kind kind, int layers,
                             int most) {
    const json *list = config_node(c, key);
    if (!list ||
        (json_is(list, kind) && list->count >= (uint32_t)layers && list->count <= (uint32_t)most))
        return list;
    config_refuse(c, INFER_ERROR_FILE, key, "%s must list all %d layers", key, layers);
    return NULL;
}

static bool mark_words(bool *marked, int layers, const config *c, const json *list, const char *yes,
                       const char *no) {
    const char *const words[] = {[false] = no, [true] = yes};
    for (int layer = 0; list && layer < layers; layer++)
        marked[layer] = layers_find_word(c, list->key, &list->items[layer], words, COUNT_OF(words));
    return list;
}

bool layers_read_words(bool *marked, int layers, const config *c, const char *key, const char *yes,
                       const char *no) {
    return mark_words(marked, layers, c, find_list(c, key, JSON_ARRAY, layers, INT32_MAX), yes, no);
}

bool layers_read_types(bool *marked, int layers, const config *c, const char *type) {
    const json *list = find_list(c, "layer_types", JSON_ARRAY, layers, layers);
    return mark_words(marked, layers, c, list, type, "full_attention");
}

bool layers_read_flags(bool *marked, int layers, const config *c, const char *key) {
    const json *list = config_node(c, key);
    if (json_is(list, JSON_ARRAY) && list->count == 0)
        return false;
    list = find_list(c, key, JSON_ARRAY, layers, INT32_MAX);
    for (int layer = 0; list && layer < layers; layer++) {
        int64_t flag = 0;
        if (!json_integer(&list->items[layer], 0, 1, &flag))
            config_refuse(c, INFER_ERROR_FILE, key, "%s must have a 0 or a 1 for each layer", key);
        marked[layer] = flag;
    }
    return list;
}

bool layers_read_letters(bool *marked, int layers, const config *c, const char *key, char yes,
                         char no) {
    const json *letters = find_list(c, key, JSON_STRING, layers, INT32_MAX);
    for (int layer = 0; letters && layer < layers; layer++) {
        marked[layer] = letters->text[layer] == yes;
        if (!marked[layer] && letters->text[layer] != no)
            config_refuse(c, INFER_ERROR_FILE, key, "%s must have %c or %c for each layer", key,
                          yes, no);
    }
    return letters;
}

bool layers_read_numbers(bool *marked, int layers, const config *c, const char *key) {
    const json *numbers = config_node(c, key);
    if (!numbers)
        return false;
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
    return true;
}

void layers_leave_unused(builder *b, int first, int count) {
    for (int layer = first; layer < first + count; layer++) {
        enter_layer(b, "model.layers", layer);
        leave_unused(b, b->scope);
    }
    leave_layers(b);
}
