/* What the views of a plan share: the folding of layers that are alike, and a few phrases. */
#include "cli/plan/view.h"

#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/values.h"

enum { TITLE_LETTERS = 32 };

const char *plan_find_layer_part(const infer_module_info *module) {
    short_text part;
    snprintf(part.text, sizeof part.text, ".%d.", module->layer);
    return strstr(module->name, part.text);
}

static const char *label_of(const infer_module_info *module) {
    const char *layer = plan_find_layer_part(module);
    return layer ? strchr(layer + 1, '.') + 1 : module->name;
}

static bool same_text(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* Ranges are left out, as leftover heads, experts and channels go to other ranks in each layer. */
static bool same_decision(const plan_row *row, const plan_row *other) {
    const infer_module_info *a = row->module, *b = other->module;
    if (!same_text(row->label, other->label) || !same_text(a->action, b->action) ||
        !same_text(a->source, b->source) || !same_text(a->rule, b->rule) ||
        a->part_count != b->part_count)
        return false;
    for (size_t i = 0; i < a->part_count; i++)
        if (a->parts[i].rows != b->parts[i].rows || a->parts[i].columns != b->parts[i].columns ||
            !same_text(a->parts[i].axis, b->parts[i].axis) ||
            !a->parts[i].expert_ranges != !b->parts[i].expert_ranges)
            return false;
    return true;
}

static bool same_collectives(const plan_row *a, const plan_row *b) {
    if (a->collective_count != b->collective_count)
        return false;
    for (size_t i = 0; i < a->collective_count; i++)
        if (!same_text(a->collectives[i].kind, b->collectives[i].kind) ||
            a->collectives[i].width != b->collectives[i].width)
            return false;
    return true;
}

static bool same_layout(const plan_block *a, const plan_block *b) {
    if (a->row_count != b->row_count)
        return false;
    for (size_t i = 0; i < a->row_count; i++)
        if (!same_decision(&a->rows[i], &b->rows[i]) || !same_collectives(&a->rows[i], &b->rows[i]))
            return false;
    return true;
}

static bool add_row(arena *memory, plan_block *block, plan_row row, infer_error *error) {
    block->rows = arena_extend(memory, block->rows, block->row_count, sizeof row, error);
    if (block->rows)
        block->rows[block->row_count++] = row;
    return block->rows != NULL;
}

static bool add_block(plan_blocks *all, arena *memory, plan_block block, int layer,
                      infer_error *error) {
    size_t index = layer < 0 ? all->count : 0;
    while (index < all->count && !same_layout(&all->items[index], &block))
        index++;
    if (index == all->count) {
        all->items = arena_extend(memory, all->items, index, sizeof block, error);
        if (!all->items)
            return false;
        all->items[all->count++] = block;
    }
    if (layer < 0)
        return true;
    plan_block *home = &all->items[index];
    home->layers = arena_extend(memory, home->layers, home->layer_count, sizeof layer, error);
    if (home->layers)
        home->layers[home->layer_count++] = layer;
    return home->layers != NULL;
}

static bool give_title(arena *memory, plan_block *block, infer_error *error) {
    buffer title = {0};
    if (block->layer_count > 0)
        buffer_format(&title, "layer%s ", plural(block->layer_count));
    for (size_t first = 0, last = 0; first < block->layer_count; first = ++last) {
        while (last + 1 < block->layer_count && block->layers[last + 1] == block->layers[last] + 1)
            last++;
        if (title.length > TITLE_LETTERS && last + 1 < block->layer_count) {
            buffer_format(&title, ", ..., %d (%zu in all)", block->layers[block->layer_count - 1],
                          block->layer_count);
            break;
        }
        buffer_format(&title, "%s%d", first ? ", " : "", block->layers[first]);
        if (last > first)
            buffer_format(&title, "-%d", block->layers[last]);
    }
    if (buffer_check(&title, error))
        block->title = arena_copy(memory, title.data, title.length, error);
    buffer_free(&title);
    return block->title != NULL;
}

/* The modules and collectives are those of `part`: a stage, or all of them. */
static bool fold(plan_blocks *all, const infer_plan_info *plan, infer_stage_info part,
                 arena *memory, infer_error *error) {
    plan_block block = {0};
    for (int i = part.modules.first, next = part.collectives.first; i < part.modules.end; i++) {
        const infer_module_info *module = &plan->modules[i];
        plan_row row = {.module = module, .label = label_of(module)};
        for (; next < part.collectives.end && plan->collectives[next].after_module <= (size_t)i;
             next++)
            if (row.collective_count++ == 0)
                row.collectives = &plan->collectives[next];
        if (!add_row(memory, &block, row, error))
            return false;
        if (i + 1 < part.modules.end && module[1].layer == module->layer)
            continue;
        if (!add_block(all, memory, block, module->layer, error))
            return false;
        block = (plan_block){0};
    }
    for (size_t i = 0; i < all->count; i++)
        if (!give_title(memory, &all->items[i], error))
            return false;
    return true;
}

bool plan_fold(plan_view *view, arena *memory, infer_error *error) {
    const infer_plan_info *plan = view->plan;
    infer_stage_info whole = {.modules = {0, (int)plan->module_count},
                              .collectives = {0, (int)plan->collective_count}};
    view->stages = ARENA_NEW(memory, plan_blocks, (size_t)plan->pp, error);
    bool ok = view->stages && fold(&view->blocks, plan, whole, memory, error);
    for (int stage = 0; ok && stage < plan->pp; stage++)
        ok = fold(&view->stages[stage], plan, plan->stages[stage], memory, error);
    return ok;
}

static void add_axis(plan_axes *axes, infer_part_info part) {
    for (size_t i = 0; i < axes->count; i++)
        if (same_text(axes->parts[i].axis, part.axis))
            return;
    if (axes->count < MAX_SHOWN_AXES)
        axes->parts[axes->count++] = part;
}

plan_axes plan_axes_of(const infer_module_info *module) {
    plan_axes axes = {0};
    for (size_t i = 0; i < module->part_count; i++) {
        const infer_part_info *part = &module->parts[i];
        if (part->expert_ranges)
            add_axis(&axes, (infer_part_info){.axis = "experts",
                                              .units = part->experts,
                                              .ranges = part->expert_ranges});
        if (part->axis)
            add_axis(&axes, *part);
    }
    axes.count = MAX(axes.count, 1);
    return axes;
}

static bool differ(const infer_plan_info *plan, const infer_range *a, const infer_range *b) {
    return a && b && memcmp(a, b, (size_t)plan_rank_count(plan) * sizeof *a) != 0;
}

static bool deals_otherwise(const infer_plan_info *plan, const plan_block *block,
                            const infer_module_info *module) {
    for (const plan_row *row = block->rows; row < block->rows + block->row_count; row++) {
        const infer_part_info *a = row->module->parts, *b = module->parts;
        if (same_text(row->label, label_of(module)) && a->units == b->units &&
            (differ(plan, a->ranges, b->ranges) ||
             differ(plan, a->expert_ranges, b->expert_ranges)))
            return true;
    }
    return false;
}

bool plan_ranges_vary(const plan_view *view) {
    const infer_plan_info *plan = view->plan;
    for (int stage = 0; stage < plan->pp; stage++) {
        const plan_blocks *blocks = &view->stages[stage];
        infer_range modules = plan->stages[stage].modules;
        for (size_t block = 0; block < blocks->count; block++)
            for (int i = modules.first; i < modules.end; i++)
                if (deals_otherwise(plan, &blocks->items[block], &plan->modules[i]))
                    return true;
    }
    return false;
}

size_t plan_count_collectives(const infer_plan_info *plan, const char *kind) {
    size_t count = 0;
    for (size_t i = 0; i < plan->collective_count; i++)
        count += same_text(plan->collectives[i].kind, kind);
    return count;
}

const char *plan_collective_label(const infer_collective_info *collective) {
    if (same_text(collective->kind, "all_reduce"))
        return "all-reduce";
    return same_text(collective->kind, "all_gather") ? "all-gather" : collective->kind;
}

void plan_format_traffic(const infer_plan_info *plan, buffer *out) {
    size_t reduces = plan_count_collectives(plan, "all_reduce");
    size_t gathers = plan_count_collectives(plan, "all_gather");
    buffer_format(out, "%zu all-reduce%s and %zu all-gather%s a step", reduces, plural(reduces),
                  gathers, plural(gathers));
    if (plan->pp > 1)
        buffer_format(out, ", through %d stages", plan->pp);
}

const char *plan_cache_remark(const plan_view *view) {
    int ranks = view->plan->tp, kv_heads = view->model->kv_heads;
    if (view->model->latent_size > 0)
        return "MLA's cache is whole on each rank, so more ranks add no room for "
               "tokens, beyond the weights they take.";
    if (view->plan->whole_cache && ranks > 1)
        return "The KV cache is whole on each rank, so more ranks add no room for "
               "tokens, beyond the weights they take.";
    if (kv_heads > 0 && ranks > kv_heads)
        return "Past one rank for each KV head, more ranks add no room for "
               "tokens, beyond the weights they take.";
    return NULL;
}

void plan_format_model(const plan_view *view, buffer *out) {
    const infer_model_info *model = view->model;
    const char *stored = model->quantization ? model->quantization : model->dtype;
    const char *held = view->args->quantize ? view->args->quantize : stored;
    buffer_format(out, "%s, %s parameters in %s, %d layer%s", model->family,
                  show_parameters(model->parameters).text, held, model->layers,
                  plural((size_t)model->layers));
    if (model->latent_size > 0)
        buffer_format(out, ", %d MLA head%s on a latent of %d and a RoPE key of %d", model->q_heads,
                      plural((size_t)model->q_heads), model->latent_size, model->rope_key_size);
    else if (model->q_heads > 0)
        buffer_format(out, ", %d query and %d KV heads", model->q_heads, model->kv_heads);
    if (model->index_top_k > 0)
        buffer_format(out, ", sparse attention to %d positions", model->index_top_k);
}

void plan_format_sizes(const plan_view *view, buffer *out) {
    const value_list *shares = &view->args->tensor_split;
    buffer_format(out, " %s", show_sizes(view->plan->tp, view->plan->pp, 1).text);
    for (size_t i = 0; i < shares->count; i++)
        buffer_format(out, "%s%.15g", i ? "," : " --tensor-split ", ((double *)shares->items)[i]);
}
