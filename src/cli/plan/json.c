/* `infer plan --json`. */
#include <inttypes.h>

#include "cli/plan/view.h"
#include "frontend/format.h"

static void put_text(buffer *out, const char *before, const char *text) {
    buffer_append_text(out, before);
    format_json_text(out, text);
}

static void put_ranks(const infer_plan_info *plan, buffer *out) {
    buffer_append_text(out, " \"ranks\": [");
    for (int i = 0; i < plan->tp * plan->pp; i++) {
        const infer_rank_info *rank = &plan->ranks[i];
        buffer_format(out,
                      "%s\n  {\"weight_bytes\": %" PRIu64 ", \"kv_bytes_per_token\": %" PRIu64
                      ", \"lasting_kv_bytes\": %" PRIu64 ", \"state_bytes_per_sequence\": %" PRIu64
                      ", \"sent_bytes_per_token\": %" PRIu64
                      ", \"q_heads\": [%d, %d], \"kv_heads\": [%d, %d]}",
                      i ? "," : "", rank->weight_bytes, rank->kv_bytes_per_token,
                      plan->lasting_kv_bytes[i], rank->state_bytes_per_sequence,
                      rank->sent_bytes_per_token, rank->q_heads.first, rank->q_heads.end,
                      rank->kv_heads.first, rank->kv_heads.end);
    }
    buffer_append_text(out, "],\n");
}

static void put_ranges(const char *key, const infer_range *ranges, int tp, buffer *out) {
    buffer_format(out, ", \"%s\": [", key);
    for (int i = 0; i < tp; i++)
        buffer_format(out, "%s[%d, %d]", i ? ", " : "", ranges[i].first, ranges[i].end);
    buffer_append_text(out, "]");
}

static void put_part(const infer_part_info *part, int tp, buffer *out) {
    buffer_format(out, "{\"shape\": [%d, %d]", part->rows, part->columns);
    put_text(out, ", \"axis\": ", part->axis);
    if (part->ranges) {
        buffer_format(out, ", \"units\": %d", part->units);
        put_ranges("ranges", part->ranges, tp, out);
    }
    if (part->experts)
        buffer_format(out, ", \"experts\": %d", part->experts);
    if (part->expert_ranges)
        put_ranges("expert_ranges", part->expert_ranges, tp, out);
    buffer_append_text(out, "}");
}

static void put_modules(const infer_plan_info *plan, buffer *out) {
    buffer_append_text(out, " \"modules\": [");
    for (size_t i = 0; i < plan->module_count; i++) {
        const infer_module_info *module = &plan->modules[i];
        put_text(out, i ? ",\n  {\"name\": " : "\n  {\"name\": ", module->name);
        put_text(out, ", \"action\": ", module->action);
        put_text(out, ", \"source\": ", module->source);
        put_text(out, ", \"rule\": ", module->rule);
        if (module->line)
            buffer_format(out, ", \"line\": %d", module->line);
        buffer_append_text(out, ", \"parts\": [");
        for (size_t j = 0; j < module->part_count; j++) {
            buffer_append_text(out, j ? ", " : "");
            put_part(&module->parts[j], plan->tp * plan->pp, out);
        }
        buffer_append_text(out, "]}");
    }
    buffer_append_text(out, "],\n");
}

static void put_fit(const fit_verdict *verdict, int tp, buffer *out) {
    buffer_format(
        out,
        " \"fit\": {\"fits\": %s, \"max_context\": %d, \"saved_states\": %d, \"rank_bytes\": [",
        verdict->fits ? "true" : "false", verdict->fit.shared_context, verdict->fit.saved_states);
    for (int i = 0; i < tp; i++)
        buffer_format(out, "%s%" PRIu64, i ? ", " : "", verdict->fit.rank_bytes[i]);
    buffer_append_text(out, "]");
    if (!verdict->fits)
        buffer_format(out,
                      verdict->smallest_tp ? ", \"smallest_tp\": %d" : ", \"smallest_tp\": null",
                      verdict->smallest_tp);
    buffer_append_text(out, "},\n");
}

void plan_format_json(const plan_view *view, buffer *out) {
    const infer_plan_info *plan = view->plan;
    put_text(out, "{\"model\": ", view->model_name);
    put_text(out, ", \"family\": ", view->model->family);
    buffer_format(out, ", \"parameters\": %" PRIu64 ", \"tp\": %d, \"pp\": %d,\n",
                  view->model->parameters, plan->tp, plan->pp);
    if (plan->moe_ep)
        buffer_format(out, " \"moe_ep\": %d,\n", plan->moe_ep);
    const infer_model_info *model = view->model;
    if (model->latent_size > 0)
        buffer_format(out, " \"mla\": {\"latent\": %d, \"rope_key\": %d, \"index_topk\": %d},\n",
                      model->latent_size, model->rope_key_size, model->index_top_k);
    buffer_format(out, " \"whole_cache\": %s,\n", plan->whole_cache ? "true" : "false");
    if (plan_cache_remark(view)) {
        put_text(out, " \"cache_remark\": ", plan_cache_remark(view));
        buffer_append_text(out, ",\n");
    }
    put_ranks(plan, out);
    if (view->verdict)
        put_fit(view->verdict, plan->tp * plan->pp, out);
    put_modules(plan, out);
    buffer_format(out, " \"collectives\": {\"all_reduce\": %zu, \"all_gather\": %zu}}\n",
                  plan_count_collectives(plan, "all_reduce"),
                  plan_count_collectives(plan, "all_gather"));
}
