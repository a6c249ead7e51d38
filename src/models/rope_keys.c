#include "models/rope_keys.h"

#include <string.h>

#include "base/numbers.h"

/* The keys that may stand in the scaling or beside it, and those that stand only in it. */
static const char *const LOOSE_KEYS[] = {"rope_theta", "partial_rotary_factor",
                                         "original_max_position_embeddings"};
static const char *const SCALING_KEYS[] = {
    "factor",   "low_freq_factor", "high_freq_factor", "attention_factor",
    "mscale",   "mscale_all_dim",  "beta_fast",        "beta_slow",
    "truncate", "short_factor",    "long_factor",      "llama_4_scaling_beta"};

const json *rope_find_kind(const config *scaling) {
    return config_node(scaling, config_either(scaling, "rope_type", "type"));
}

/* transformers ignores rope_parameters beside rope_scaling, so refuse a key that is lost. */
static void check_hidden(const config *c, const json *hidden, const json *used) {
    config_refuse_conflict(c, used, hidden);
    if (hidden && !json_is_set(used))
        config_refuse(c, INFER_ERROR_FILE, "rope_scaling",
                      "rope_scaling hides rope_parameters and its %s; keep one of them",
                      hidden->key);
}

/* A null counts as absent, and takes the family's default. */
static config object_at(const config *c, const char *key) {
    const json *node = config_node(c, key);
    if (node && !json_is(node, JSON_OBJECT))
        config_refuse(c, INFER_ERROR_FILE, key, "%s must be an object", key);
    return config_within(c, node ? node : json_get(c->defaults, key));
}

static bool is_empty(const config *object) {
    return !object->root || object->root->count == 0;
}

config rope_find_scaling(const config *c) {
    config old = object_at(c, "rope_scaling");
    if (!is_empty(&old) && !json_is_set(json_get(c->root, "rope_parameters")))
        return old;
    config fresh = object_at(c, "rope_parameters");
    if (is_empty(&old))
        return fresh;
    check_hidden(c, rope_find_kind(&fresh), rope_find_kind(&old));
    for (size_t i = 0; i < COUNT_OF(SCALING_KEYS); i++)
        check_hidden(c, config_node(&fresh, SCALING_KEYS[i]), config_node(&old, SCALING_KEYS[i]));
    for (size_t i = 0; i < COUNT_OF(LOOSE_KEYS); i++) {
        const json *used = config_node(&old, LOOSE_KEYS[i]);
        check_hidden(c, config_node(&fresh, LOOSE_KEYS[i]),
                     used ? used : json_get(c->root, LOOSE_KEYS[i]));
    }
    return old;
}

const config *rope_find_holder(const config *c, const config *scaling, const char *key) {
    const json *beside = json_get(c->root, key), *usual = json_get(c->defaults, key);
    /* transformers saves the family's default share beside the one that it uses. */
    bool is_leftover =
        strcmp(key, "partial_rotary_factor") == 0 && beside && usual && json_same(beside, usual);
    if (!is_leftover)
        config_refuse_conflict(c, beside, json_get(scaling->root, key));
    return config_node(scaling, key) ? scaling : c;
}

/* transformers lays rope_scaling over a layer type's parameters, which may then give only theta. */
static config overlay_scaling(const config *c, const config *own) {
    config old = object_at(c, "rope_scaling");
    if (is_empty(&old))
        return *own;
    if (!json_text_is(rope_find_kind(own), "default"))
        config_refuse_conflict(c, rope_find_kind(own), rope_find_kind(&old));
    config_refuse_conflict(c, config_node(own, "rope_theta"), config_node(&old, "rope_theta"));
    for (size_t i = 0; i < COUNT_OF(SCALING_KEYS); i++)
        check_hidden(c, config_node(own, SCALING_KEYS[i]), config_node(&old, SCALING_KEYS[i]));
    return old;
}

config rope_find_layer_scaling(const config *c, rope_layer_type type, double *theta) {
    config all = object_at(c, "rope_parameters");
    JSON_EACH (member, all.root)
        if (json_is_set(member) && !json_is(member, JSON_OBJECT))
            config_refuse(&all, INFER_ERROR_FILE, member->key,
                          "this family's rope_parameters must be keyed by layer type, such as %s",
                          type.name);
    config own = object_at(&all, type.name);
    config scaling = type.has_scaling ? overlay_scaling(c, &own) : own;
    const config *holder = config_node(&own, "rope_theta") ? &own : &scaling;
    const json *given = config_node(holder, "rope_theta");
    config_refuse_conflict(c, given, json_get(c->root, type.theta_key));
    *theta = given ? config_positive(holder, "rope_theta") : config_positive(c, type.theta_key);
    return scaling;
}
