#include "models/rope.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"

/* Frequencies are rounded to float32 at the same steps as in transformers: at long positions,
 * their last bit shows in the angle. */
typedef struct {
    const config *top;
    config scaling; /* rope_scaling or rope_parameters */
    double theta, factor;
    int pairs;
    float *frequencies;
    float scale;
    int max_context;
} table;

/* The keys that may stand in the scaling or beside it, and those that stand only in it. */
static const char *const LOOSE_KEYS[] = {"rope_theta", "partial_rotary_factor",
                                         "original_max_position_embeddings"};
static const char *const SCALING_KEYS[] = {
    "factor",         "low_freq_factor", "high_freq_factor", "attention_factor", "mscale",
    "mscale_all_dim", "beta_fast",       "beta_slow",        "truncate"};

static const json *kind_of(const config *scaling) {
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

static config find_scaling(const config *c) {
    config old = config_within(c, config_node(c, "rope_scaling"));
    config fresh = config_within(c, config_node(c, "rope_parameters"));
    if (old.root && !json_is(old.root, JSON_OBJECT))
        config_refuse(c, INFER_ERROR_FILE, "rope_scaling", "rope_scaling must be an object");
    if (fresh.root && !json_is(fresh.root, JSON_OBJECT))
        config_refuse(c, INFER_ERROR_FILE, "rope_parameters", "rope_parameters must be an object");
    if (!old.root || old.root->count == 0)
        return fresh;
    check_hidden(c, kind_of(&fresh), kind_of(&old));
    for (size_t i = 0; i < COUNT_OF(SCALING_KEYS); i++)
        check_hidden(c, config_node(&fresh, SCALING_KEYS[i]), config_node(&old, SCALING_KEYS[i]));
    for (size_t i = 0; i < COUNT_OF(LOOSE_KEYS); i++) {
        const json *used = config_node(&old, LOOSE_KEYS[i]);
        check_hidden(c, config_node(&fresh, LOOSE_KEYS[i]),
                     used ? used : json_get(c->root, LOOSE_KEYS[i]));
    }
    return old;
}

/* Finds the object that has a key, which may be inside the scaling or beside it. */
static const config *holder_of(const table *t, const char *key) {
    config_refuse_conflict(t->top, json_get(t->top->root, key), json_get(t->scaling.root, key));
    return config_node(&t->scaling, key) ? &t->scaling : t->top;
}

static int original_context(const table *t) {
    static const char key[] = "original_max_position_embeddings";
    return config_size_or(holder_of(t, key), key, t->max_context);
}

/* The inverse of a pair's unscaled frequency. */
static float period(const table *t, int pair) {
    return powf((float)t->theta, (float)pair / (float)t->pairs);
}

static void stretch_context(table *t, double context) {
    t->max_context = (int)fmin(fmax(t->max_context, context), CONFIG_MAX_SIZE);
}

static void scale_linear(table *t) {
    t->factor = config_positive(&t->scaling, "factor");
    for (int i = 0; i < t->pairs; i++)
        t->frequencies[i] /= (float)t->factor;
    stretch_context(t, t->max_context * t->factor);
}

/* Divides low frequencies by the factor, keeps high ones, and interpolates between. */
static void scale_llama3(table *t) {
    t->factor = config_positive(&t->scaling, "factor");
    float factor = (float)t->factor;
    float low = (float)config_positive(&t->scaling, "low_freq_factor");
    float high = (float)config_positive(&t->scaling, "high_freq_factor");
    float context = (float)original_context(t);
    for (int i = 0; i < t->pairs; i++) {
        float frequency = t->frequencies[i];
        float rotations = context / ((float)(2 * M_PI) / frequency);
        if (rotations < low) {
            t->frequencies[i] = frequency / factor;
        } else if (rotations < high) {
            float kept = (rotations - low) / (high - low);
            t->frequencies[i] = (1 - kept) * frequency / factor + kept * frequency;
        }
    }
}

static double yarn_gain(double factor, double strength) {
    return factor <= 1 ? 1 : 0.1 * strength * log(factor) + 1;
}

static float yarn_scale(const config *scaling, double factor) {
    double strength = config_number_or(scaling, "mscale", 0);
    double overall = config_number_or(scaling, "mscale_all_dim", 0);
    double derived = strength > 0 && overall > 0
                         ? yarn_gain(factor, strength) / yarn_gain(factor, overall)
                         : yarn_gain(factor, 1);
    return (float)config_number_or(scaling, "attention_factor", derived);
}

/* The pair that makes as many rotations over the original context as `key` says. */
static double yarn_pair(const table *t, const char *key, double usual_rotations) {
    double rotations = config_number_or(&t->scaling, key, 0);
    rotations = rotations > 0 ? rotations : usual_rotations;
    return t->pairs * log(original_context(t) / (rotations * 2 * M_PI)) / log(t->theta);
}

static void scale_yarn(table *t) {
    enum { BETA_FAST = 32, BETA_SLOW = 1 };
    double context = original_context(t);
    t->factor = config_node(&t->scaling, "factor") ? config_positive(&t->scaling, "factor")
                                                   : t->max_context / context;
    double low = yarn_pair(t, "beta_fast", BETA_FAST);
    double high = yarn_pair(t, "beta_slow", BETA_SLOW);
    if (!json_get(t->scaling.root, "truncate") || config_flag(&t->scaling, "truncate")) {
        low = floor(low);
        high = ceil(high);
    }
    low = fmax(low, 0);
    high = fmin(high, 2 * t->pairs - 1);
    float span = high == low ? 0.001F : (float)(high - low);
    for (int i = 0; i < t->pairs; i++) {
        float kept = 1 - fminf(fmaxf(((float)i - (float)low) / span, 0), 1);
        float slowed = 1 / ((float)t->factor * period(t, i));
        t->frequencies[i] = slowed * (1 - kept) + t->frequencies[i] * kept;
    }
    t->scale = yarn_scale(&t->scaling, t->factor);
    stretch_context(t, context * t->factor);
}

static const char *read_kind(const table *t, rope_quirks quirks) {
    JSON_EACH (member, t->scaling.root)
        if (json_is(member, JSON_OBJECT))
            config_refuse(&t->scaling, INFER_ERROR_UNSUPPORTED, member->key,
                          "RoPE parameters for each layer type (%s) are not supported",
                          member->key);
    const json *named = kind_of(&t->scaling);
    const char *kind = named ? config_text(&t->scaling, named->key) : "default";
    bool renamed = strcmp(kind, "yarn") == 0 || strcmp(kind, "su") == 0;
    if (quirks.yarn_is_longrope && renamed)
        config_refuse(&t->scaling, INFER_ERROR_UNSUPPORTED, named->key,
                      "RoPE type \"%s\" means \"longrope\" in this family, which is not supported",
                      kind);
    return kind;
}

static int read_pairs(const table *t, int head_size, rope_quirks quirks) {
    static const char key[] = "partial_rotary_factor";
    const config *holder = holder_of(t, key);
    double share = config_number_or(holder, key, 1);
    if (share != 1 && !quirks.partial)
        config_refuse(holder, INFER_ERROR_UNSUPPORTED, key, "this family has no %s", key);
    int channels = (int)(head_size * fmin(share, 1));
    if (share > 1)
        config_refuse(holder, INFER_ERROR_FILE, key, "%s must be at most 1, not %g", key, share);
    else if (channels == 0 || channels % 2 != 0)
        config_refuse(holder, INFER_ERROR_UNSUPPORTED, key,
                      "RoPE needs an even number of a head's channels, not %g of head_dim %d",
                      head_size * share, head_size);
    return channels / 2;
}

rope rope_read(builder *b, const config *c, int head_size, rope_quirks quirks, int *max_context) {
    table t = {.top = c, .factor = 1, .scale = 1, .max_context = *max_context};
    t.scaling = find_scaling(c);
    const char *kind = read_kind(&t, quirks);
    t.theta = config_positive(holder_of(&t, "rope_theta"), "rope_theta");
    t.pairs = read_pairs(&t, head_size, quirks);
    t.frequencies = builder_ok(b) ? ARENA_NEW(b->memory, float, (size_t)t.pairs, b->error) : NULL;
    if (!t.frequencies)
        return (rope){NONE, 1};

    for (int i = 0; i < t.pairs; i++)
        t.frequencies[i] = 1 / period(&t, i);
    if (strcmp(kind, "linear") == 0)
        scale_linear(&t);
    else if (strcmp(kind, "llama3") == 0)
        scale_llama3(&t);
    else if (strcmp(kind, "yarn") == 0)
        scale_yarn(&t);
    else if (strcmp(kind, "default") != 0)
        config_refuse(&t.scaling, INFER_ERROR_UNSUPPORTED, kind_of(&t.scaling)->key,
                      "RoPE type \"%s\" is not supported, only default, linear, llama3 and yarn",
                      kind);
    if (builder_ok(b))
        log_line(c->callbacks, INFER_LOG_DETAIL,
                 "RoPE: %s, theta %.10g, factor %g, %d channels, scale %g", kind, t.theta, t.factor,
                 2 * t.pairs, t.scale);
    *max_context = t.max_context;
    return (rope){constant(b, t.frequencies, t.pairs), t.scale};
}
