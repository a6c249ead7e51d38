#include "models/gemma4_config.h"

#include <stdlib.h>
#include <string.h>

static const char PER_LAYER[] = "per_layer_config";
static const char *const TYPE_NAMES[GEMMA_LAYER_TYPES] = {"full_attention", "sliding_attention"};

/* As published: the full layers' sizes have keys of their own. */
static head_sizes sizes_of_type(const config *c, gemma_layer_type type) {
    head_sizes sizes = {.kv_key = "num_key_value_heads", .size_key = "head_dim"};
    if (type == GEMMA_FULL && !json_get(c->root, PER_LAYER)) {
        sizes.size_key = "global_head_dim";
        if (config_flag(c, "attention_k_eq_v") && config_node(c, "num_global_key_value_heads"))
            sizes.kv_key = "num_global_key_value_heads";
    }
    sizes.kv_heads = config_size(c, sizes.kv_key);
    sizes.head_size = config_size(c, sizes.size_key);
    return sizes;
}

/* As transformers saves them: an object for each layer that differs, under the layer's number. */
static void find_overrides(const config *c, int layers, const json **overrides) {
    const json *all = config_node(c, PER_LAYER);
    bool valid = !all || json_is(all, JSON_OBJECT);
    JSON_EACH (entry, valid ? all : NULL) {
        char *end;
        long layer = strtol(entry->key, &end, 10);
        valid &= end != entry->key && !*end && layer >= 0 && layer < layers &&
                 json_is(entry, JSON_OBJECT);
        if (!valid)
            break;
        overrides[layer] = entry;
        JSON_EACH (member, entry)
            if (strcmp(member->key, "head_dim") != 0 &&
                strcmp(member->key, "num_key_value_heads") != 0)
                config_refuse(c, INFER_ERROR_UNSUPPORTED, PER_LAYER, "%s in %s is not supported",
                              member->key, PER_LAYER);
    }
    if (!valid)
        config_refuse(c, INFER_ERROR_FILE, PER_LAYER,
                      "%s must have objects, under layer numbers below %d", PER_LAYER, layers);
}

static attention_shape read_attention(const gemma_stack *stack, builder *b, const config *c,
                                      gemma_layer_type type, head_sizes sizes) {
    attention_shape a = attention_of_sizes(b, c, stack->ends.hidden, sizes);
    attention_read_bias(&a, c);
    attention_norm_heads(&a, stack->ends.epsilon);
    a.options.rope = rope_read_layer_type(b, c, sizes.head_size,
                                          (rope_layer_type){TYPE_NAMES[type], "rope_theta", false});
    a.options.scores.scale = 1;
    a.options.v_norm = true;
    return a;
}

static void read_layers(gemma4_config *g, builder *b, const config *c) {
    const json *overrides[MAX_LAYERS] = {0};
    find_overrides(c, g->stack.layers, overrides);
    head_sizes first[GEMMA_LAYER_TYPES] = {0};
    for (int layer = 0; layer < g->stack.layers; layer++) {
        gemma_layer_type type = g->stack.types[layer];
        config own = config_within(c, overrides[layer]);
        head_sizes sizes = sizes_of_type(c, type);
        sizes.kv_heads = config_size_or(&own, "num_key_value_heads", sizes.kv_heads);
        sizes.head_size = config_size_or(&own, "head_dim", sizes.head_size);
        if (first[type].head_size == 0) {
            if (layer >= g->first_shared)
                config_refuse(c, INFER_ERROR_FILE, "num_kv_shared_layers",
                              "num_kv_shared_layers leaves no %s layer with keys of its own",
                              TYPE_NAMES[type]);
            first[type] = sizes;
            g->attention[type] = read_attention(&g->stack, b, c, type, sizes);
        }
        if (sizes.kv_heads != first[type].kv_heads || sizes.head_size != first[type].head_size)
            config_refuse(c, INFER_ERROR_UNSUPPORTED, PER_LAYER,
                          "%s gives %s layers different heads, which is not supported", PER_LAYER,
                          TYPE_NAMES[type]);
    }
}

static experts_shape read_experts(builder *b, const config *c) {
    experts_shape e =
        experts_read_with(b, c, "num_experts", "moe_intermediate_size", "top_k_experts");
    e.routing.normalize = true;
    e.fn = FN_GEGLU;
    e.router = "router.proj";
    e.scales = "router.per_expert_scale";
    return e;
}

static void refuse_unsupported(const config *c) {
    config_require_text(c, "use_bidirectional_attention", "vision");
    const json *scaling = config_node(c, "rope_scaling");
    if (scaling && (!json_is(scaling, JSON_OBJECT) || scaling->count > 0))
        config_refuse(c, INFER_ERROR_UNSUPPORTED, "rope_scaling",
                      "this family has no rope_scaling; use rope_parameters");
}

void gemma4_read(gemma4_config *g, builder *b, const config *c) {
    *g = (gemma4_config){0};
    gemma_stack *stack = &g->stack;
    refuse_unsupported(c);
    gemma_read(stack, b, c, GEMMA_PATTERN);
    stack->types[stack->layers - 1] = GEMMA_FULL; /* whatever the config says, as in transformers */
    g->first_shared = stack->layers - config_integer(c, "num_kv_shared_layers", 0, stack->layers);
    g->full_v_is_k = config_flag(c, "attention_k_eq_v");
    read_layers(g, b, c);

    g->shared_mlp = stack->mlp;
    if (config_flag(c, "use_double_wide_mlp") && g->first_shared < stack->layers) {
        int width = config_integer(c, "intermediate_size", 1, MAX_CHANNELS / 2);
        g->shared_mlp.inner = width_axis(b, "wide MLP channels", AXIS_INNER, 2 * width);
    }
    g->has_experts = config_flag(c, "enable_moe_block");
    if (g->has_experts)
        g->experts = read_experts(b, c);
    if (config_node(c, "hidden_size_per_layer_input"))
        g->input_size =
            config_integer(c, "hidden_size_per_layer_input", 0, MAX_CHANNELS / stack->layers);
}
