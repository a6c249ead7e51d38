/* The text of `infer plan`. */
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/plan/view.h"
#include "cli/table.h"
#include "cli/values.h"
#include "frontend/format.h"

enum { INDENT = 2, MAX_CELL = 160 };

typedef struct {
    char text[MAX_CELL];
} cell;

typedef struct {
    int name, split;
} column_widths;

static cell name_cell(const plan_block *block, const plan_row *row) {
    cell name;
    snprintf(name.text, MAX_CELL, "%*s%s", block->layer_count ? INDENT : 0, "", row->label);
    return name;
}

/* "query heads (9)", or for a fused tensor, "query heads (9) + KV heads (3)". */
static cell split_cell(const infer_module_info *module) {
    cell split = {""};
    plan_axes axes = plan_axes_of(module);
    for (size_t i = 0; i < axes.count; i++) {
        const infer_part_info *part = &axes.parts[i];
        size_t used = strlen(split.text);
        if (part->axis)
            snprintf(split.text + used, MAX_CELL - used, "%s%s (%d)", used ? " + " : "", part->axis,
                     part->units);
    }
    return *split.text ? split : (cell){"-"};
}

static column_widths measure_columns(const plan_view *view) {
    column_widths widths = {(int)strlen("module"), (int)strlen("split by")};
    for (const plan_block *block = view->blocks; block < view->blocks + view->block_count;
         block++) {
        for (const plan_row *row = block->rows; row < block->rows + block->row_count; row++) {
            widths.name = MAX(widths.name, (int)strlen(name_cell(block, row).text));
            widths.split = MAX(widths.split, (int)strlen(split_cell(row->module).text));
        }
    }
    return widths;
}

static void put_row(const plan_block *block, const plan_row *row, column_widths widths,
                    buffer *out) {
    const infer_module_info *module = row->module;
    buffer_format(out, "%-*s  %-9s  %-*s  %s", widths.name, name_cell(block, row).text,
                  module->action, widths.split, split_cell(module).text, module->source);
    if (module->rule) {
        buffer_append_text(out, " ");
        format_json_text(out, module->rule);
    }
    if (module->line)
        buffer_format(out, ", line %d", module->line);
    buffer_append_text(out, "\n");
    for (size_t i = 0; i < row->collective_count; i++)
        buffer_format(out, "%*s-> %s of %d values a token\n",
                      INDENT + (block->layer_count ? INDENT : 0), "",
                      plan_collective_label(&row->collectives[i]), row->collectives[i].width);
}

static void put_modules(const plan_view *view, buffer *out) {
    column_widths widths = measure_columns(view);
    buffer_format(out, "%-*s  %-9s  %-*s  %s\n", widths.name, "module", "action", widths.split,
                  "split by", "chosen by");
    for (const plan_block *block = view->blocks; block < view->blocks + view->block_count;
         block++) {
        if (*block->title)
            buffer_format(out, "%s\n", block->title);
        for (size_t i = 0; i < block->row_count; i++)
            put_row(block, &block->rows[i], widths, out);
    }
}

/* The ways in which the first DeltaNet with the action `delta` is split; or none. */
static plan_axes delta_heads(const infer_plan_info *plan) {
    for (size_t i = 0; i < plan->module_count; i++)
        if (strcmp(plan->modules[i].action, "delta") == 0 && plan->modules[i].parts->axis)
            return plan_axes_of(&plan->modules[i]);
    return (plan_axes){0};
}

/* A column is left out if the model has no use for it. */
static void put_ranks(const plan_view *view, buffer *out) {
    const infer_plan_info *plan = view->plan;
    const infer_module_info *dealt = plan_find_dealt_experts(plan);
    short_text experts = {"experts"};
    if (plan_experts_vary(plan))
        snprintf(experts.text, sizeof experts.text, "experts of layer %d", dealt->layer);
    bool has_cache = false, has_windows = false, has_state = false;
    for (int i = 0; i < plan->tp * plan->pp; i++) {
        has_cache |= plan->ranks[i].kv_bytes_per_token > 0;
        has_windows |= plan->lasting_kv_bytes[i] < plan->ranks[i].kv_bytes_per_token;
        has_state |= plan->ranks[i].state_bytes_per_sequence > 0;
    }
    plan_axes delta = delta_heads(plan);
    table rows = {0};
    for (int i = 0; i < plan->tp * plan->pp; i++) {
        const infer_rank_info *rank = &plan->ranks[i];
        table_number(&rows, "rank", "%.0f", i);
        if (plan->pp > 1)
            table_text(&rows, "layers", show_range(plan->stages[i / plan->tp].layers).text);
        if (view->model->latent_size > 0) {
            table_text(&rows, "MLA heads", show_range(rank->q_heads).text);
        } else if (has_cache) {
            table_text(&rows, "query heads", show_range(rank->q_heads).text);
            table_text(&rows, "KV heads", show_range(rank->kv_heads).text);
        }
        for (const infer_part_info *part = delta.parts; part < delta.parts + delta.count; part++)
            table_text(&rows, part->axis, show_range(part->ranges[i]).text);
        if (dealt)
            table_text(&rows, experts.text, show_range(dealt->parts->expert_ranges[i]).text);
        table_text(&rows, "weights", show_bytes(rank->weight_bytes).text);
        if (has_cache)
            table_text(&rows, "KV a token", show_bytes(rank->kv_bytes_per_token).text);
        if (has_windows)
            table_text(&rows, "past the window", show_bytes(plan->lasting_kv_bytes[i]).text);
        if (has_state)
            table_text(&rows, "state a sequence", show_bytes(rank->state_bytes_per_sequence).text);
        table_text(&rows, "sent a token", show_bytes(rank->sent_bytes_per_token).text);
        if (view->verdict)
            table_text(&rows, "memory", show_bytes(view->verdict->fit.rank_bytes[i]).text);
        table_end_row(&rows);
    }
    table_finish(&rows, out, false);
}

static void put_verdict(const plan_view *view, buffer *out) {
    const fit_verdict *verdict = view->verdict;
    if (!verdict) {
        buffer_append_text(out, "To see whether it fits, add --memory 80GB, or --device auto for "
                                "the devices here.\n");
        return;
    }
    int longest = verdict->fit.shared_context;
    cell each = {""};
    if (view->args->max_sequences > 1)
        snprintf(each.text, MAX_CELL, " in each of %d sequences", view->args->max_sequences);
    if (verdict->fits) {
        buffer_format(out, "It fits, with a context of up to %d tokens%s%s.\n", longest, each.text,
                      longest >= view->model->max_context ? ", the model's longest" : "");
        if (verdict->fit.saved_states > 0)
            buffer_format(out, "Beside that, --saved-states %d lets prompts share their starts.\n",
                          verdict->fit.saved_states);
        return;
    }
    buffer_append_text(out, "It does not fit");
    if (longest > 0)
        buffer_format(out, ": there is room for %d of the %d tokens asked for%s", longest,
                      view->args->max_context, each.text);
    if (verdict->smallest_tp)
        buffer_format(out, ". The smallest size that does is --tp %d, with up to %d tokens.\n",
                      verdict->smallest_tp, verdict->smallest_tp_context);
    else
        buffer_format(out, ". No --tp up to %d does.\n", INFER_MAX_RANKS);
}

void plan_format_report(const plan_view *view, buffer *out) {
    format_printable(out, view->model_name);
    buffer_format(out, " at --tp %d", view->plan->tp);
    if (view->plan->pp > 1)
        buffer_format(out, " --pp %d", view->plan->pp);
    buffer_format(out, view->plan->moe_ep ? " --moe-ep %d\n" : "\n", view->plan->moe_ep);
    plan_format_model(view, out);
    buffer_append_text(out, "\n\n");
    put_modules(view, out);
    put_ranks(view, out);
    buffer_append_text(out, "\n");
    plan_format_traffic(view->plan, out);
    buffer_append_text(out, ".\n");
    if (plan_cache_remark(view))
        buffer_format(out, "%s\n", plan_cache_remark(view));
    put_verdict(view, out);
}
