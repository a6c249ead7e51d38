#include "cli/plan/speed.h"

#include <math.h>
#include <stdio.h>

#include "cli/hardware.h"
#include "cli/table.h"
#include "cli/values.h"
#include "frontend/format.h"

#define UNWRITTEN_PLAN "plan.yaml"

const char *const PART_KEYS[INFER_TIME_PARTS] = {"memory", "arithmetic", "launches", "collectives",
                                                 "stages"};

static bool write_command(speed_view *view, loader *llm, infer_error *error) {
    settings args = *llm->args;
    view->needs_its_rules = args.plan_text && !args.export_path;
    args.model = llm->name;
    args.sharding = args.export_path ? args.export_path
                    : args.plan_text ? UNWRITTEN_PLAN
                                     : args.sharding;
    buffer line = {0};
    speed_format_command(&args, view->search->candidates[0]->machines, &line);
    if (buffer_check(&line, error))
        view->command = arena_copy(&llm->memory, line.data, line.length, error);
    buffer_free(&line);
    return view->command;
}

static bool take_search(speed_view *view, loader *llm, infer_error *error) {
    const infer_search_info *found = view->search = infer_search_describe(llm->search);
    view->objective = llm->args->objective ? llm->args->objective : "latency";
    view->estimate = *(found->count ? found->candidates[0] : found->nearest)->estimate;
    view->work_fits = found->count > 0;
    if (found->count > 0)
        return write_command(view, llm, error);
    return !llm->args->export_path || FAIL(error, INFER_ERROR_MEMORY,
                                           "no plan fits %s, so there is none to export; without "
                                           "--export, it shows the nearest",
                                           view->hardware->summary);
}

bool speed_view_fill(speed_view *view, loader *llm, infer_error *error) {
    *view = (speed_view){infer_hardware_describe(llm->hardware),
                         .estimate.size = sizeof view->estimate};
    if (llm->search)
        return take_search(view, llm, error);
    infer_engine_options engine = loader_engine_options(llm);
    infer_workload work = hardware_workload(llm->args);
    if (infer_plan_estimate(llm->plan, llm->hardware, &engine, &work, &view->estimate, error) !=
        INFER_OK)
        return false;
    work = view->estimate.work;
    engine.max_sequences = work.batch;
    engine.max_context = work.depth + work.prompt_tokens + work.new_tokens;
    engine.callbacks = (infer_callbacks){0};
    infer_fit_options how;
    infer_fit_options_init(&how, sizeof how);
    how.quick = true;
    infer_fit fit = {.size = sizeof fit};
    bool ok =
        infer_hardware_capacity(llm->hardware, llm->plan, &engine, &how, &fit, error) == INFER_OK;
    view->work_fits = fit.fits;
    return ok;
}

/* ---- Text ---- */

/* An estimate has no more than three digits to give. */
static short_text show_rounded(double number, const char *unit) {
    double step = pow(10, floor(log10(number)) - 2);
    short_text shown;
    snprintf(shown.text, sizeof shown.text, "%.*f%s", (int)fmin(fmax(-log10(step), 0), 6),
             round(number / step) * step, unit);
    return shown;
}

static short_text show_seconds(double seconds) {
    return seconds < 1 ? show_rounded(seconds * KILO, " ms") : show_rounded(seconds, " s");
}

static void put_time(const char *title, double seconds, const double *parts, buffer *out) {
    double whole = 0;
    for (int part = 0; part < INFER_TIME_PARTS; part++)
        whole += parts[part];
    buffer_format(out, "  %-12s %9s ", title, show_seconds(seconds).text);
    const char *separator = " (";
    for (int part = 0; part < INFER_TIME_PARTS; part++) {
        double percent = round(100 * parts[part] / whole);
        if (percent > 0) {
            buffer_format(out, "%s%s %.0f%%", separator, PART_KEYS[part], percent);
            separator = ", ";
        }
    }
    buffer_append_text(out, ")\n");
}

static void put_estimate(const speed_view *view, buffer *out) {
    const infer_estimate *e = &view->estimate;
    buffer_format(
        out, "Estimate, not a measurement, for %d sequence%s of %d prompt and %d new tokens",
        e->work.batch, plural((size_t)e->work.batch), e->work.prompt_tokens, e->work.new_tokens);
    buffer_format(out, e->work.depth ? ", after %d cached" : "", e->work.depth);
    buffer_append_text(out, view->work_fits ? ":\n" : ", which would not fit:\n");
    put_time("first token", e->first_token_seconds, e->prefill_parts, out);
    put_time("each token", e->token_seconds, e->token_parts, out);
    buffer_format(out, "  %-12s %9s  new tokens/s (prefill %s, decode %s)\n", "throughput",
                  show_rounded(e->tokens_per_s, "").text,
                  show_rounded(e->prefill_tokens_per_s, "").text,
                  show_rounded(e->decode_tokens_per_s, "").text);
}

void speed_add_cells(const speed_view *view, const settings *args, table *rows) {
    const infer_estimate *e = &view->estimate;
    table_number(rows, "batch", "%.0f", e->work.batch);
    table_number(rows, "prompt", "%.0f", e->work.prompt_tokens);
    table_number(rows, "depth", "%.0f", args->sweeps.depth.count ? (double)e->work.depth : NAN);
    table_text(rows, "est. first token",
               view->work_fits ? show_seconds(e->first_token_seconds).text : "-");
    table_text(rows, "est. each token",
               view->work_fits ? show_seconds(e->token_seconds).text : "-");
    table_text(rows, "est. tokens/s",
               view->work_fits ? show_rounded(e->tokens_per_s, "").text : "-");
}

static void put_candidate_row(table *rows, const infer_candidate *c, size_t place, buffer *flags) {
    const infer_estimate *e = c->estimate;
    buffer_truncate(flags, 0);
    hardware_format_candidate(c, flags);
    table_number(rows, "#", "%.0f", (double)place + 1);
    table_text(rows, "plan", flags->data);
    table_text(rows, "replicated", c->replicated);
    table_number(rows, "batch", "%.0f", e->work.batch);
    table_text(rows, "first token", show_seconds(e->first_token_seconds).text);
    table_text(rows, "each token", show_seconds(e->token_seconds).text);
    table_text(rows, "in all", show_seconds(e->total_seconds).text);
    table_text(rows, "tokens/s", show_rounded(e->tokens_per_s, "").text);
    table_text(rows, "a device", show_rounded(e->tokens_per_s / c->device_count, "").text);
    table_end_row(rows);
}

static void put_ranking(const speed_view *view, buffer *out) {
    const infer_search_info *found = view->search;
    buffer_format(out, "\nOf %d plan%s, %d would not fit. The best for %s, by their estimates:\n",
                  found->tried, plural((size_t)found->tried), found->too_large, view->objective);
    table rows = {0};
    buffer flags = {0};
    for (size_t i = 0; i < found->count; i++)
        put_candidate_row(&rows, found->candidates[i], i, &flags);
    out->out_of_memory |= flags.out_of_memory;
    buffer_free(&flags);
    table_finish(&rows, out, false);
    buffer_format(out, "\n%s\n%s\n  %s\n", found->reason ? found->reason : "It has no rival.",
                  view->needs_its_rules ? "Write its rules with --export " UNWRITTEN_PLAN
                                          ", and run it with:"
                                        : "Run it with:",
                  view->command);
}

void speed_format_report(const speed_view *view, buffer *out) {
    buffer_append_text(out, "\nHardware: ");
    format_printable(out, view->hardware->summary);
    buffer_append_text(out, ".\n");
    put_estimate(view, out);
    if (view->search && view->search->count > 0) {
        put_ranking(view, out);
    } else if (view->search) {
        buffer_format(out, "\nNothing fits, of %d plan%s. The nearest is the one above: ",
                      view->search->tried, plural((size_t)view->search->tried));
        hardware_format_candidate(view->search->nearest, out);
        buffer_append_text(out, "\n");
    }
}
