/* The members `hardware`, `estimate` and `search` of `infer plan --json`. */
#include <inttypes.h>

#include "cli/hardware.h"
#include "cli/plan/speed.h"
#include "cli/plan/view.h"

static void put_parts(const char *key, const double *parts, buffer *out) {
    buffer_format(out, ", \"%s\": ", key);
    for (int part = 0; part < INFER_TIME_PARTS; part++)
        buffer_format(out, "%s\"%s\": %.6g", part ? ", " : "{", PART_KEYS[part], parts[part]);
    buffer_append_text(out, "}");
}

static void put_estimate_json(const infer_estimate *e, bool fits, buffer *out) {
    buffer_format(
        out,
        "\"estimate\": {\"measured\": false, \"fits\": %s, \"batch\": %d, \"depth\": %d, "
        "\"prompt_tokens\": %d, \"new_tokens\": %d, \"first_token_seconds\": %.6g, "
        "\"token_seconds\": %.6g, \"total_seconds\": %.6g, \"prefill_tokens_per_s\": %.6g, "
        "\"decode_tokens_per_s\": %.6g, \"tokens_per_s\": %.6g",
        fits ? "true" : "false", e->work.batch, e->work.depth, e->work.prompt_tokens,
        e->work.new_tokens, e->first_token_seconds, e->token_seconds, e->total_seconds,
        e->prefill_tokens_per_s, e->decode_tokens_per_s, e->tokens_per_s);
    put_parts("prefill_parts", e->prefill_parts, out);
    put_parts("token_parts", e->token_parts, out);
    buffer_append_text(out, "}");
}

static void put_candidate_json(const infer_candidate *c, bool fits, buffer *out) {
    buffer_format(
        out,
        "{\"tp\": %d, \"pp\": %d, \"machines\": %d, \"devices\": %d, \"moe_ep\": %d, \"flags\": \"",
        c->plan->tp, (int)c->plan->pp, c->machines, c->device_count, c->plan->moe_ep);
    hardware_format_candidate(c, out);
    put_json_text(out, "\", \"replicated\": ", c->replicated);
    buffer_append_text(out, ", ");
    put_estimate_json(c->estimate, fits, out);
    buffer_append_text(out, "}");
}

static void put_search_json(const speed_view *view, buffer *out) {
    const infer_search_info *found = view->search;
    buffer_format(out, " \"search\": {\"objective\": \"%s\", \"tried\": %d, \"too_large\": %d",
                  view->objective, found->tried, found->too_large);
    put_json_text(out, ", \"reason\": ", found->reason);
    put_json_text(out, ", \"command\": ", view->command);
    buffer_append_text(out, ", \"candidates\": [");
    for (size_t i = 0; i < found->count; i++) {
        buffer_append_text(out, i ? ",\n  " : "\n  ");
        put_candidate_json(found->candidates[i], true, out);
    }
    buffer_append_text(out, found->nearest ? "], \"nearest\": " : "], \"nearest\": null");
    if (found->nearest)
        put_candidate_json(found->nearest, false, out);
    buffer_append_text(out, "},\n");
}

void speed_format_json(const speed_view *view, buffer *out) {
    const infer_hardware_info *hardware = view->hardware;
    put_json_text(out, " \"hardware\": {\"summary\": ", hardware->summary);
    buffer_format(out, ", \"machines\": %d, \"devices\": [", hardware->machines);
    for (int i = 0; i < hardware->device_count; i++) {
        const infer_hardware_device *each = &hardware->devices[i];
        put_json_text(out, i ? ",\n  {\"name\": " : "\n  {\"name\": ", each->name);
        buffer_format(out, ", \"machine\": %d, \"cores\": %d, \"memory_bytes\": %" PRIu64 "}",
                      each->machine, each->cores, each->memory_bytes);
    }
    buffer_append_text(out, "]},\n ");
    put_estimate_json(&view->estimate, view->work_fits, out);
    buffer_append_text(out, ",\n");
    if (view->search)
        put_search_json(view, out);
}
