/* `infer plan --json`. */
#include <inttypes.h>

#include "cli/plan/speed.h"
#include "cli/plan/view.h"
#include "frontend/format.h"

void put_json_text(buffer *out, const char *before, const char *text) {
    buffer_append_text(out, before);
    format_json_text(out, text);
}

static void put_ranks(const infer_plan_info *plan, buffer *out) {
    buffer_append_text(out, " \"ranks\": [");
    for (int i = 0; i < plan_rank_count(plan); i++) {
        const infer_rank_info *rank = &plan->ranks[i];
        buffer_format(out,
                      "%s\n  {\"weight_bytes\": %" PRIu64 ", \"kv_bytes_per_token\": %" PRIu64
                      ", \"lasting_kv_bytes\": %" PRIu64 ", \"state_bytes_per_sequence\": %" PRIu64
                      ", \"sent_bytes_per_token\": %" PRIu64
                      ", \"q_heads\": [%d, %d], \"kv_heads\": [%d, %d]}",
                      i ? "," : "", rank->weight_bytes, rank->kv_bytes_per_token,
                      plan->lasting_kv_bytes[i], rank->state_bytes_per_sequence,
                      rank->sent_bytes_per_token, plan->layer_q_heads[i].first,
                      plan->layer_q_heads[i].end, plan->layer_kv_heads[i].first,
                      plan->layer_kv_heads[i].end);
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
    put_json_text(out, ", \"axis\": ", part->axis);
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
        put_json_text(out, i ? ",\n  {\"name\": " : "\n  {\"name\": ", module->name);
        put_json_text(out, ", \"action\": ", module->action);
        put_json_text(out, ", \"source\": ", module->source);
        put_json_text(out, ", \"rule\": ", module->rule);
        if (module->line)
            buffer_format(out, ", \"line\": %d", module->line);
        buffer_append_text(out, ", \"parts\": [");
        for (size_t j = 0; j < module->part_count; j++) {
            buffer_append_text(out, j ? ", " : "");
            put_part(&module->parts[j], plan_rank_count(plan), out);
        }
        buffer_append_text(out, "]}");
    }
    buffer_append_text(out, "],\n");
}

static void put_stages(const infer_plan_info *plan, buffer *out) {
    buffer_append_text(out, " \"stages\": [");
    for (int i = 0; i < plan->pp; i++) {
        const infer_stage_info *stage = &plan->stages[i];
        buffer_format(out, "%s{\"ranks\": [%d, %d], \"layers\": [%d, %d], \"sent_width\": %d}",
                      i ? ", " : "", i * plan->tp, (i + 1) * plan->tp, stage->layers.first,
                      stage->layers.end, stage->sent_width);
    }
    buffer_append_text(out, "],\n");
}

/* A negative one is null. */
static void put_count(buffer *out, const char *key, int64_t count) {
    buffer_format(out, count < 0 ? ", \"%s\": null" : ", \"%s\": %" PRId64, key, count);
}

static void put_needs(const infer_fit *fit, int ranks, buffer *out) {
    buffer_append_text(out, ", \"rank_bytes\": [");
    for (int i = 0; i < ranks; i++)
        buffer_format(out, "%s%" PRIu64, i ? ", " : "", fit->rank_bytes[i]);
    buffer_append_text(out, "], \"ranks\": [");
    for (const infer_rank_need *need = fit->ranks; need < fit->ranks + ranks; need++)
        buffer_format(out,
                      "%s\n  {\"weight_bytes\": %" PRIu64 ", \"kv_bytes\": %" PRIu64
                      ", \"state_bytes\": %" PRIu64 ", \"work_bytes\": %" PRIu64
                      ", \"reserved_bytes\": %" PRIu64 ", \"needed_bytes\": %" PRIu64
                      ", \"short_bytes\": %" PRIu64 "}",
                      need > fit->ranks ? "," : "", need->weight_bytes, need->kv_bytes,
                      need->state_bytes, need->work_bytes, need->reserved_bytes, need->needed_bytes,
                      need->short_bytes);
    buffer_append_text(out, "]");
}

static void put_fit(const infer_fit *fit, int ranks, buffer *out) {
    buffer_format(out, " \"fit\": {\"fits\": %s", fit->fits ? "true" : "false");
    put_json_text(out, ", \"device\": ", fit->on_gpu ? "cuda" : "cpu");
    put_count(out, "max_context", fit->longest_context);
    put_count(out, "kv_tokens", fit->kv_tokens);
    put_count(out, "context", fit->context);
    put_count(out, "sequences", fit->sequences);
    put_count(out, "saved_states", fit->saved_states);
    put_count(out, "tight_rank", fit->tight_rank);
    put_needs(fit, ranks, out);
    if (!fit->fits) {
        put_json_text(out, ",\n  \"shortage\": ", fit->shortage);
        put_count(out, "smallest_tp", fit->smallest_tp ? fit->smallest_tp : -1);
    }
    buffer_append_text(out, ", \"remedies\": [");
    for (int i = 0; i < fit->remedy_count; i++) {
        put_json_text(out, i ? ",\n  {\"change\": " : "\n  {\"change\": ", fit->remedies[i].change);
        put_json_text(out, ", \"flags\": ", fit->remedies[i].flags);
        put_count(out, "kv_tokens", fit->remedies[i].kv_tokens);
        buffer_append_text(out, "}");
    }
    buffer_append_text(out, "]},\n");
}

static void put_choices(const settings *args, buffer *out) {
    const double *shares = args->tensor_split.items;
    if (args->sharding) {
        put_json_text(out, " \"sharding\": ", args->sharding);
        buffer_append_text(out, ",\n");
    }
    for (size_t i = 0; i < args->tensor_split.count; i++)
        buffer_format(out, "%s%.15g", i ? ", " : " \"tensor_split\": [", shares[i]);
    if (args->tensor_split.count)
        buffer_append_text(out, "],\n");
}

void plan_format_json(const plan_view *view, buffer *out) {
    const infer_plan_info *plan = view->plan;
    put_json_text(out, "{\"model\": ", view->model_name);
    put_json_text(out, ", \"family\": ", view->model->family);
    buffer_format(out, ", \"parameters\": %" PRIu64 ", \"tp\": %d, \"pp\": %d,\n",
                  view->model->parameters, plan->tp, plan->pp);
    put_choices(view->args, out);
    if (plan->moe_ep)
        buffer_format(out, " \"moe_ep\": %d,\n", plan->moe_ep);
    const infer_model_info *model = view->model;
    if (model->latent_size > 0)
        buffer_format(out, " \"mla\": {\"latent\": %d, \"rope_key\": %d, \"index_topk\": %d},\n",
                      model->latent_size, model->rope_key_size, model->index_top_k);
    buffer_format(out, " \"whole_cache\": %s,\n", plan->whole_cache ? "true" : "false");
    if (plan_cache_remark(view)) {
        put_json_text(out, " \"cache_remark\": ", plan_cache_remark(view));
        buffer_append_text(out, ",\n");
    }
    put_stages(plan, out);
    put_ranks(plan, out);
    if (view->fit)
        put_fit(view->fit, plan_rank_count(plan), out);
    if (view->speed)
        speed_format_json(view->speed, out);
    put_modules(plan, out);
    buffer_format(out, " \"collectives\": {\"all_reduce\": %zu, \"all_gather\": %zu}}\n",
                  plan_count_collectives(plan, "all_reduce"),
                  plan_count_collectives(plan, "all_gather"));
}
