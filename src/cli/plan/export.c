/* `infer plan --export`: every module's action as a manual rule. */
#include <string.h>

#include "base/map.h"
#include "cli/plan/speed.h"
#include "cli/plan/view.h"
#include "frontend/format.h"

typedef struct {
    const char *key, *action;
} exported_rule;

typedef struct {
    arena memory;
    exported_rule *rules; /* in the order of a step */
    size_t rule_count;
} exporter;

/* Modules that differ only in their layer. If they agree on an action, they share one rule. */
typedef struct {
    const char *key;
    const infer_module_info *first;
    bool agree;
} module_group;

static const char *key_for_all_layers(arena *memory, const infer_module_info *module,
                                      infer_error *error) {
    const char *name = module->name, *layer = plan_find_layer_part(module);
    if (!layer)
        return name;
    return arena_format(memory, error, "%.*s.*%s", (int)(layer - name), name,
                        strchr(layer + 1, '.'));
}

static bool choose_rules(exporter *export, const infer_plan_info *plan, map *by_key,
                         infer_error *error) {
    size_t count = plan->module_count;
    module_group *groups = ARENA_NEW(&export->memory, module_group, count, error);
    module_group **group_of = ARENA_NEW(&export->memory, module_group *, count, error);
    export->rules = ARENA_NEW(&export->memory, exported_rule, count, error);
    if (!groups || !group_of || !export->rules)
        return false;
    for (size_t i = 0; i < count; i++) {
        const infer_module_info *module = &plan->modules[i];
        const char *key = key_for_all_layers(&export->memory, module, error);
        if (!key)
            return false;
        int index = map_get(by_key, key, strlen(key));
        if (index == MAP_ABSENT) {
            index = (int)by_key->count;
            groups[index] = (module_group){key, module, true};
            if (!map_put(by_key, key, strlen(key), index, error))
                return false;
        }
        group_of[i] = &groups[index];
        group_of[i]->agree &= strcmp(module->action, group_of[i]->first->action) == 0;
    }
    for (size_t i = 0; i < count; i++) {
        const infer_module_info *module = &plan->modules[i];
        const module_group *group = group_of[i];
        if (!group->agree || group->first == module)
            export->rules[export->rule_count++] =
                (exported_rule){group->agree ? group->key : module->name, module->action};
    }
    return true;
}

static const char *last_part(const char *key) {
    const char *dot = strrchr(key, '.');
    return dot ? dot + 1 : key;
}

/* A key that ends in `gate` also matches `gate_proj`, so it must follow that module's own. */
static bool may_shadow(const exporter *export, const char *key) {
    const char *part = last_part(key);
    size_t length = strlen(part);
    for (size_t i = 0; i < export->rule_count; i++) {
        const char *other = last_part(export->rules[i].key);
        if (strncmp(other, part, length) == 0 && other[length] == '_')
            return true;
    }
    return false;
}

static void put_rules(const exporter *export, bool shadowing, buffer *out) {
    for (size_t i = 0; i < export->rule_count; i++) {
        if (may_shadow(export, export->rules[i].key) != shadowing)
            continue;
        buffer_append_text(out, "  ");
        format_json_text(out, export->rules[i].key);
        buffer_format(out, ": %s\n", export->rules[i].action);
    }
}

/* A list has a layer in each stage. With too few layers, there is only one way to deal them. */
static void put_partition(const infer_plan_info *plan, buffer *out) {
    infer_range last = plan->stages[plan->pp - 1].layers;
    if (plan->pp > 1)
        buffer_format(out, "\npipeline_parallel_size: %d", plan->pp);
    if (plan->pp == 1 || last.first == last.end)
        return;
    for (int i = 0; i < plan->pp; i++)
        buffer_format(out, "%s%d", i ? ", " : "\npp_partition: [",
                      plan->stages[i].layers.end - plan->stages[i].layers.first);
    buffer_append_text(out, "]");
}

static void put_limits(const infer_plan_info *plan, buffer *out) {
    if (plan->max_sequences)
        buffer_format(out, "\nmax_batch_size: %d", plan->max_sequences);
    if (plan->max_context)
        buffer_format(out, "\nmax_seq_len: %d", plan->max_context);
}

static void put_heading(const plan_view *view, buffer *out) {
    const settings *args = view->args;
    buffer_append_text(out, "# Load with: infer --sharding THIS_FILE");
    plan_format_sizes(view, out);
    for (size_t i = 0; i < args->gpus.count; i++)
        buffer_format(out, "%s%d", i ? "," : " --gpus ", ((const int32_t *)args->gpus.items)[i]);
    if (args->quantize)
        buffer_format(out, " --quantize %s", args->quantize);
    buffer_append_text(out, args->deterministic ? " --deterministic\n" : "\n");
    buffer_append_text(out, "# The first rule that reaches a module wins.\nmodel: ");
    format_json_text(out, view->model_name);
    int groups = view->plan->moe_ep;
    if (groups)
        buffer_format(out, "\ndist_mapping: {moe_tp: %d, moe_ep: %d}", view->plan->tp / groups,
                      groups);
    if (view->plan->oneshot || view->plan->nccl)
        buffer_format(out, "\nallreduce_strategy: %s", view->plan->nccl ? "NCCL" : "ONESHOT");
    /* Without its shares or its GPUs, the size alone would mislead. */
    if (view->speed && view->speed->search && !args->tensor_split.items && !args->gpus.items)
        buffer_format(out, "\ntensor_parallel_size: %d", view->plan->tp);
    put_partition(view->plan, out);
    put_limits(view->plan, out);
    buffer_append_text(out, "\ntp_plan:\n");
}

bool plan_format_yaml(const plan_view *view, buffer *out, infer_error *error) {
    exporter export = {0};
    map by_key = {0};
    bool ok = choose_rules(&export, view->plan, &by_key, error);
    if (ok) {
        put_heading(view, out);
        put_rules(&export, false, out);
        put_rules(&export, true, out);
    }
    map_free(&by_key);
    arena_free(&export.memory);
    return ok;
}
