/* The text of `infer plan`. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/plan/speed.h"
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
    for (size_t b = 0; b < view->blocks.count; b++) {
        const plan_block *block = &view->blocks.items[b];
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
    for (size_t b = 0; b < view->blocks.count; b++) {
        const plan_block *block = &view->blocks.items[b];
        if (*block->title)
            buffer_format(out, "%s\n", block->title);
        for (size_t i = 0; i < block->row_count; i++)
            put_row(block, &block->rows[i], widths, out);
    }
}

static bool is_delta(const infer_module_info *module) {
    return strcmp(module->action, "delta") == 0 && module->parts->axis;
}

static bool deals_experts(const infer_module_info *module) {
    return module->parts->expert_ranges;
}

/* The first such module of the rank's stage; or else of any, in which the rank holds nothing. */
static const infer_module_info *find_module(const infer_plan_info *plan, int rank,
                                            bool (*is_wanted)(const infer_module_info *module)) {
    size_t first = (size_t)plan->stages[rank / plan->tp].modules.first;
    for (size_t i = 0; i < plan->module_count; i++)
        if (is_wanted(&plan->modules[(first + i) % plan->module_count]))
            return &plan->modules[(first + i) % plan->module_count];
    return NULL;
}

static void put_slices(const plan_view *view, int rank, bool has_cache, table *rows) {
    const infer_plan_info *plan = view->plan;
    if (plan->pp > 1) {
        int stage = rank / plan->tp;
        table_number(rows, "stage", "%.0f", stage);
        table_text(rows, "layers", show_range(plan->stages[stage].layers).text);
    }
    if (view->model->latent_size > 0) {
        table_text(rows, "MLA heads", show_range(plan->layer_q_heads[rank]).text);
    } else if (has_cache) {
        table_text(rows, "query heads", show_range(plan->layer_q_heads[rank]).text);
        table_text(rows, "KV heads", show_range(plan->layer_kv_heads[rank]).text);
    }
    const infer_module_info *delta = find_module(plan, rank, is_delta);
    plan_axes axes = delta ? plan_axes_of(delta) : (plan_axes){0};
    for (const infer_part_info *part = axes.parts; part < axes.parts + axes.count; part++)
        table_text(rows, part->axis, show_range(part->ranges[rank]).text);
    const infer_module_info *dealt = find_module(plan, rank, deals_experts);
    if (dealt)
        table_text(rows, "experts", show_range(dealt->parts->expert_ranges[rank]).text);
}

/* A column is left out if the model has no use for it. A verdict has the weights as they are held.
 */
static void put_ranks(const plan_view *view, buffer *out) {
    const infer_plan_info *plan = view->plan;
    bool has_cache = false, has_windows = false, has_state = false;
    for (int i = 0; i < plan_rank_count(plan); i++) {
        has_cache |= plan->ranks[i].kv_bytes_per_token > 0;
        has_windows |= plan->lasting_kv_bytes[i] < plan->ranks[i].kv_bytes_per_token;
        has_state |= plan->ranks[i].state_bytes_per_sequence > 0;
    }
    table rows = {0};
    for (int i = 0; i < plan_rank_count(plan); i++) {
        const infer_rank_info *rank = &plan->ranks[i];
        table_number(&rows, "rank", "%.0f", i);
        put_slices(view, i, has_cache, &rows);
        if (!view->fit)
            table_text(&rows, "weights", show_bytes(rank->weight_bytes).text);
        if (has_cache)
            table_text(&rows, "KV a token", show_bytes(rank->kv_bytes_per_token).text);
        if (has_windows)
            table_text(&rows, "past the window", show_bytes(plan->lasting_kv_bytes[i]).text);
        if (has_state)
            table_text(&rows, "state a sequence", show_bytes(rank->state_bytes_per_sequence).text);
        table_text(&rows, "sent a token", show_bytes(rank->sent_bytes_per_token).text);
        table_end_row(&rows);
    }
    table_finish(&rows, out, false);
}

/* Empty for none, so that a column of those is left out. */
static void put_bytes(table *rows, const char *title, uint64_t bytes) {
    table_text(rows, title, bytes ? show_bytes(bytes).text : "");
}

static void put_memory(const plan_view *view, buffer *out) {
    table rows = {0};
    for (int i = 0; i < plan_rank_count(view->plan); i++) {
        const infer_rank_need *need = &view->fit->ranks[i];
        table_number(&rows, "rank", "%.0f", i);
        put_bytes(&rows, "weights", need->weight_bytes);
        put_bytes(&rows, "KV cache", need->kv_bytes);
        put_bytes(&rows, "state", need->state_bytes);
        put_bytes(&rows, "workspace", need->work_bytes);
        put_bytes(&rows, "reserve", need->reserved_bytes);
        put_bytes(&rows, "needs", need->needed_bytes);
        table_text(&rows, "memory", show_bytes(view->fit->rank_bytes[i]).text);
        put_bytes(&rows, "short by", need->short_bytes);
        table_end_row(&rows);
    }
    table_finish(&rows, out, false);
    buffer_append_text(out, "\n");
}

static void put_traffic(const plan_view *view, buffer *out) {
    const infer_plan_info *plan = view->plan;
    buffer_append_text(out, "\n");
    if (plan_ranges_vary(view))
        buffer_append_text(out, "Those are the first layer's slices: the ranks take turns at the "
                                "leftover ones.\n");
    plan_format_traffic(plan, out);
    for (int stage = 0; stage + 1 < plan->pp; stage++)
        buffer_format(out, "%s%d", stage ? ", " : ", which hand on ",
                      plan->stages[stage].sent_width);
    buffer_append_text(out, plan->pp > 1 ? " values a token.\n" : ".\n");
    if (plan_cache_remark(view))
        buffer_format(out, "%s\n", plan_cache_remark(view));
}

void plan_format_heading(const plan_view *view, bool with_flags, buffer *out) {
    format_printable(out, view->model_name);
    if (with_flags) {
        buffer_append_text(out, " at");
        plan_format_sizes(view, out);
        if (view->plan->moe_ep)
            buffer_format(out, " --moe-ep %d", view->plan->moe_ep);
    }
    buffer_append_text(out, "\n");
    plan_format_model(view, out);
    buffer_append_text(out, "\n");
}

void plan_format_report(const plan_view *view, buffer *out) {
    plan_format_heading(view, true, out);
    buffer_append_text(out, "\n");
    put_modules(view, out);
    put_ranks(view, out);
    put_traffic(view, out);
    if (view->fit) {
        put_memory(view, out);
        plan_format_verdict(view, out);
    } else {
        buffer_append_text(out, "To see whether it fits, add --memory 80GB, or --device auto for "
                                "the devices here.\n");
    }
    if (view->speed)
        speed_format_report(view->speed, out);
    else
        buffer_append_text(
            out, "For an estimate of its speed, add --hardware 8xH100, or --hardware here.\n");
}

/* Each figure in bytes is that of the rank which has most. */
void plan_add_row(const plan_view *view, table *rows) {
    const infer_plan_info *plan = view->plan;
    const infer_fit *fit = view->fit;
    uint64_t weights = 0, cache = 0, sent = 0;
    for (int i = 0; i < plan_rank_count(plan); i++) {
        weights = MAX(weights, fit ? fit->ranks[i].weight_bytes : plan->ranks[i].weight_bytes);
        cache = MAX(cache, plan->ranks[i].kv_bytes_per_token);
        sent = MAX(sent, plan->ranks[i].sent_bytes_per_token);
    }
    const char *file = view->args->sharding ? view->args->sharding : "default";
    table_text(rows, "plan", view->args->sweeps.sharding.count ? file : "");
    table_number(rows, "tp", "%.0f", plan->tp);
    table_number(rows, "pp", "%.0f",
                 plan->pp > 1 || view->args->sweeps.pp.count ? (double)plan->pp : NAN);
    put_bytes(rows, "weights", weights);
    put_bytes(rows, "KV a token", cache);
    table_number(rows, "collectives", "%.0f", (double)plan->collective_count);
    table_text(rows, "sent a token", show_bytes(sent).text);
    if (fit) {
        table_text(rows, "fits", fit->fits ? "yes" : "no");
        table_number(rows, "KV tokens", "%.0f", fit->kv_tokens < 0 ? NAN : (double)fit->kv_tokens);
        table_number(rows, "longest --max-context", "%.0f", fit->longest_context);
        table_numbers(rows, "sequences", fit->context ? "%.0f of %.0f" : "0", fit->sequences,
                      fit->context);
        put_bytes(rows, "short by", fit->ranks[fit->tight_rank].short_bytes);
    }
    if (view->speed)
        speed_add_cells(view->speed, view->args, rows);
    table_end_row(rows);
}
