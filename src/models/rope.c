#include "models/rope.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"

/* Frequencies are rounded to float32 at the same steps as in transformers: at long positions,
 * their last bit shows in the angle. */
typedef struct {
    const config *top;
    config scaling; /* rope_scaling or rope_parameters */
    rope_quirks quirks;
    double theta, factor;
    int pairs;
    float *frequencies;
    float *long_frequencies; /* longrope's, for contexts past the original one; else NULL */
    float scale;
    int max_context;
} table;

static const config *holder_of(const table *t, const char *key) {
    return rope_find_holder(t->top, &t->scaling, key);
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

/* Only the first pairs turn, at the frequencies that they have in the whole head. */
static void scale_proportional(table *t, double share) {
    t->factor = config_node(&t->scaling, "factor") ? config_positive(&t->scaling, "factor") : 1;
    for (int i = 0; i < t->pairs; i++)
        t->frequencies[i] = i < (int)(share * t->pairs) ? t->frequencies[i] / (float)t->factor : 0;
}

static void divide_by_list(const table *t, const char *key, float *frequencies) {
    const json *list = config_node(&t->scaling, key);
    bool valid = json_is(list, JSON_ARRAY) && list->count == (uint32_t)t->pairs;
    for (int i = 0; valid && i < t->pairs; i++) {
        const json *entry = &list->items[i];
        valid = json_is(entry, JSON_NUMBER) && isnormal((float)entry->number) && entry->number > 0;
        frequencies[i] = valid ? 1 / ((float)entry->number * period(t, i)) : 0;
    }
    if (!valid)
        config_refuse(&t->scaling, INFER_ERROR_FILE, key,
                      "longrope needs %s, as a list of %d numbers above 0", key, t->pairs);
}

static void scale_longrope(table *t, builder *b) {
    static const char *const unknown[] = {"short_mscale", "long_mscale"};
    for (size_t i = 0; i < COUNT_OF(unknown); i++)
        if (config_node(&t->scaling, unknown[i]))
            config_refuse(&t->scaling, INFER_ERROR_UNSUPPORTED, unknown[i],
                          "longrope's %s is not supported", unknown[i]);
    /* Where the family has a default, transformers prefers even that to the scaling's own. */
    static const char key[] = "original_max_position_embeddings";
    int context = original_context(t);
    if (config_size_or(t->top, key, context) != context)
        config_refuse(&t->scaling, INFER_ERROR_FILE, key,
                      "longrope needs %s beside its parameters too", key);
    t->long_frequencies = ARENA_NEW(b->memory, float, (size_t)t->pairs, b->error);
    if (!t->long_frequencies)
        return;
    divide_by_list(t, "short_factor", t->frequencies);
    divide_by_list(t, "long_factor", t->long_frequencies);
    t->factor = config_number_or(&t->scaling, "factor", (double)t->max_context / context);
    double derived = t->factor > 1 && context > 1 ? sqrt(1 + log(t->factor) / log(context)) : 1;
    t->scale = (float)config_number_or(&t->scaling, "attention_factor", derived);
}

static const char *read_kind(const table *t) {
    JSON_EACH (member, t->scaling.root)
        if (json_is(member, JSON_OBJECT))
            config_refuse(&t->scaling, INFER_ERROR_UNSUPPORTED, member->key,
                          "this family has no RoPE parameters for each layer type (%s)",
                          member->key);
    const json *named = rope_find_kind(&t->scaling);
    const char *kind = named ? config_text(&t->scaling, named->key) : "default";
    bool renamed = strcmp(kind, "yarn") == 0 || strcmp(kind, "su") == 0;
    return t->quirks.yarn_is_longrope && renamed ? "longrope" : kind;
}

static const char SHARE_KEY[] = "partial_rotary_factor";

static double read_share(const table *t) {
    const config *holder = holder_of(t, SHARE_KEY);
    double share = config_number_or(holder, SHARE_KEY, 1);
    if (share > 1)
        config_refuse(holder, INFER_ERROR_FILE, SHARE_KEY, "%s must be at most 1, not %g",
                      SHARE_KEY, share);
    return fmin(share, 1);
}

static int read_pairs(const table *t, int head_size) {
    const config *holder = holder_of(t, SHARE_KEY);
    double share = read_share(t), channels = head_size * share;
    if (share != 1 && !t->quirks.partial)
        config_refuse(holder, INFER_ERROR_UNSUPPORTED, SHARE_KEY, "this family has no %s",
                      SHARE_KEY);
    if (t->quirks.rotary_dim && config_node(t->top, "rotary_dim")) {
        int given = config_integer(t->top, "rotary_dim", 1, head_size);
        if (config_node(holder, SHARE_KEY) && given != (int)channels)
            config_refuse(t->top, INFER_ERROR_FILE, "rotary_dim",
                          "rotary_dim and %s conflict; keep one of them", SHARE_KEY);
        channels = given;
    }
    if ((int)channels == 0 || (int)channels % 2 != 0)
        config_refuse(holder, INFER_ERROR_UNSUPPORTED, SHARE_KEY,
                      "RoPE needs an even number of a head's channels, not %g of head_dim %d",
                      channels, head_size);
    return (int)channels / 2;
}

static void apply_kind(table *t, builder *b, const char *kind) {
    if (strcmp(kind, "linear") == 0)
        scale_linear(t);
    else if (strcmp(kind, "llama3") == 0)
        scale_llama3(t);
    else if (strcmp(kind, "yarn") == 0)
        scale_yarn(t);
    else if (strcmp(kind, "longrope") == 0)
        scale_longrope(t, b);
    else if (strcmp(kind, "proportional") == 0)
        scale_proportional(t, read_share(t));
    else if (strcmp(kind, "default") != 0)
        config_refuse(&t->scaling, INFER_ERROR_UNSUPPORTED, rope_find_kind(&t->scaling)->key,
                      "RoPE type \"%s\" is not supported, only default, linear, llama3, yarn, "
                      "longrope and proportional",
                      kind);
}

/* The caller has found the table's scaling and theta. */
static rope make_rope(table *t, builder *b, int head_size) {
    const char *kind = read_kind(t);
    t->factor = t->scale = 1;
    t->pairs = strcmp(kind, "proportional") == 0 ? head_size / 2 : read_pairs(t, head_size);
    t->frequencies = builder_ok(b) ? ARENA_NEW(b->memory, float, (size_t)t->pairs, b->error) : NULL;
    if (!t->frequencies)
        return NO_ROPE;
    for (int i = 0; i < t->pairs; i++)
        t->frequencies[i] = 1 / period(t, i);
    apply_kind(t, b, kind);

    double gain = yarn_gain(t->factor, config_number_or(&t->scaling, "mscale_all_dim", 0));
    rope made = {constant(b, t->frequencies, t->pairs), t->scale,
                 .score_factor = (float)(gain * gain)};
    if (!builder_ok(b))
        return NO_ROPE;
    if (t->long_frequencies) {
        b->program.weights[made.frequencies].long_constant = t->long_frequencies;
        b->program.weights[made.frequencies].short_context = original_context(t);
    }
    log_line(t->top->callbacks, INFER_LOG_DETAIL,
             "RoPE: %s, theta %.10g, factor %g, %d channels, scale %g", kind, t->theta, t->factor,
             2 * t->pairs, t->scale);
    return made;
}

rope rope_read(builder *b, const config *c, int head_size, rope_quirks quirks, int *max_context) {
    table t = {c, rope_find_scaling(c), quirks, .max_context = *max_context};
    t.theta = config_positive(holder_of(&t, "rope_theta"), "rope_theta");
    rope made = make_rope(&t, b, head_size);
    *max_context = t.max_context;
    return made;
}

rope rope_read_layer_type(builder *b, const config *c, int head_size, rope_layer_type type) {
    table t = {c, .max_context = config_integer(c, "max_position_embeddings", 1, INT32_MAX)};
    t.scaling = rope_find_layer_scaling(c, type, &t.theta);
    return make_rope(&t, b, head_size);
}

score_scaling rope_read_growth(const config *c) {
    table t = {c, rope_find_scaling(c),
               .max_context = config_integer(c, "max_position_embeddings", 1, INT32_MAX)};
    return (score_scaling){.growth = (float)config_number(&t.scaling, "llama_4_scaling_beta"),
                           .period = original_context(&t)};
}
