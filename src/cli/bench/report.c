/* A JSON report, as tables for people. What a saved report lacks is left blank. */
#include <math.h>

#include "cli/bench/bench.h"
#include "cli/table.h"
#include "cli/values.h"

#define GIGA 1e9
#define MILLI 1e-3
#define MAX_SHOWN_BYTES 1e18

typedef struct {
    buffer *out;
    bool markdown;
    const comparison *compared;
    const json *report, *results;
    bool has_plans, has_depths, has_stages;
} page;

static double number_of(const json *object, const char *key) {
    return number_or_nan(json_get(object, key));
}

static double phase_number(const json *result, bench_phase phase, const char *name) {
    return number_or_nan(phase_get(result, phase, name));
}

static double ranks_of(const json *result) {
    return number_of(result, "tp") * number_or_nan(bench_stages(result));
}

/* ---- The heading ---- */

static void start_line(const page *p, const char *label) {
    buffer_format(p->out, p->markdown ? "- **%s**: " : "%-8s", label);
}

static void append_text(const page *p, const json *text, const char *after) {
    format_plain(p->out, json_text(text) ? json_text(text) : "?", p->markdown);
    buffer_append_text(p->out, after);
}

/* The ranks of the result that has the most, with repeated names once. */
static void format_devices(const page *p) {
    const json *widest = p->results->items;
    JSON_EACH (result, p->results)
        if (ranks_of(result) > ranks_of(widest))
            widest = result;
    const char *last = "";
    JSON_EACH (name, json_get(widest, "ranks")) {
        if (!json_text(name) || json_text_is(name, last))
            continue;
        last = json_text(name);
        start_line(p, "device");
        append_text(p, name, "\n");
    }
}

static void format_heading(const page *p) {
    const json *random = json_get(p->report, "random_weights");
    start_line(p, "model");
    const json *quantize = json_get(p->report, "quantize");
    append_text(p, json_get(p->report, "model"), json_text(quantize) ? " in " : "");
    if (json_text(quantize))
        append_text(p, quantize, "");
    buffer_append_text(
        p->out, json_is(random, JSON_BOOL) && random->boolean ? ", with random weights\n" : "\n");
    const json *speculation = json_get(p->report, "speculation");
    if (json_text(speculation)) {
        start_line(p, "drafts");
        append_text(p, speculation, "\n");
    }
    format_devices(p);
    start_line(p, "build");
    append_text(p, json_get(p->report, "version"), ", ");
    append_text(p, json_get(p->report, "build"), "\n");
    double repeat = number_of(p->results->items, "repeat");
    if (!isnan(repeat)) {
        start_line(p, "runs");
        buffer_format(p->out, "median of %g, after a warm-up\n", repeat);
    }
}

/* ---- Tables ---- */

static void add_work(const page *p, table *rows, const json *result) {
    const char *plan = json_text(json_get(result, "sharding"));
    table_text(rows, "plan", plan || !p->has_plans ? plan : "default");
    table_number(rows, "tp", "%.0f", number_of(result, "tp"));
    table_number(rows, "pp", "%.0f", p->has_stages ? number_or_nan(bench_stages(result)) : NAN);
    table_number(rows, "batch", "%.0f", number_of(result, "batch"));
    table_number(rows, "depth", "%.0f", p->has_depths ? number_of(result, "depth") : NAN);
    table_number(rows, "prompt", "%.0f", number_of(result, "prompt_tokens"));
    table_number(rows, "new", "%.0f", number_of(result, "new_tokens"));
}

static void add_range(table *rows, const json *range, double unit) {
    bool whole = json_is(range, JSON_ARRAY) && range->count == 2;
    table_numbers(rows, "range", "%.1f to %.1f", whole ? number_or_nan(range->items) / unit : NAN,
                  whole ? number_or_nan(range->items + 1) / unit : NAN);
}

static void add_bytes(table *rows, const char *title, double bytes) {
    bool known = bytes >= 0 && bytes < MAX_SHOWN_BYTES;
    table_text(rows, title, known ? show_bytes((uint64_t)bytes).text : NULL);
}

static void add_speed(const page *p, table *rows, const json *result, bench_phase phase) {
    double rate = phase_number(result, phase, "tokens_per_s");
    if (isnan(rate))
        return;
    add_work(p, rows, result);
    table_text(rows, "phase", phase_name(phase));
    table_number(rows, "tokens/s", "%.1f", rate);
    add_range(rows, phase_get(result, phase, "range"), 1);
    table_number(rows, "change", "%+.1f%%", 100 * bench_change(p->compared, result, phase));
    table_number(rows, "speed-up", "%.2f", phase_number(result, phase, "speedup"));
    table_number(rows, "collectives", "%.1f%%",
                 100 * phase_number(result, phase, "collective_share"));
    table_number(rows, "GB/s", "%.1f", phase_number(result, phase, "bytes_per_s") / GIGA);
    table_number(rows, "GFLOP/s", "%.1f", phase_number(result, phase, "flops_per_s") / GIGA);
    table_end_row(rows);
}

static void add_costs(const page *p, table *rows, const json *result) {
    add_work(p, rows, result);
    table_number(rows, "threads", "%.0f", number_of(result, "threads"));
    table_text(rows, "transport", json_text(json_get(result, "transport")));
    table_number(rows, "first token", "%.1f ms", number_of(result, "first_token_seconds") / MILLI);
    add_range(rows, json_get(result, "first_token_range"), MILLI);
    table_number(rows, "load", "%.2f s", number_of(result, "load_seconds"));
    add_bytes(rows, "allocated", number_of(result, "device_bytes"));
    add_bytes(rows, "peak RSS", number_of(result, "peak_rss_bytes"));
    table_text(rows, "checksum", json_text(json_get(result, "checksum")));
    table_end_row(rows);
}

static double giga_rate(const json *op, const char *amount) {
    return number_of(op, amount) > 0 ? number_of(op, amount) / number_of(op, "seconds") / GIGA
                                     : NAN;
}

static void format_profile(const page *p, const json *result, bench_phase phase) {
    const json *ops = phase_get(result, phase, "profile");
    double total = 0;
    JSON_EACH (op, ops)
        total += number_of(op, "seconds");
    table rows = {0};
    JSON_EACH (op, ops) {
        double seconds = number_of(op, "seconds");
        add_work(p, &rows, result);
        table_text(&rows, "phase", phase_name(phase));
        table_text(&rows, "op", json_text(json_get(op, "op")));
        table_number(&rows, "ms/step", "%.3f",
                     seconds / MILLI / phase_number(result, phase, "steps"));
        table_number(&rows, "share", "%.1f%%", 100 * seconds / total);
        table_number(&rows, "GB/s", "%.1f", giga_rate(op, "bytes"));
        table_number(&rows, "GFLOP/s", "%.1f", giga_rate(op, "flops"));
        table_end_row(&rows);
    }
    if (rows.columns > 0)
        table_finish(&rows, p->out, p->markdown);
}

void bench_format_report(buffer *out, const comparison *compared, bool markdown) {
    page p = {out, markdown, compared, compared->report, .results = compared->results};
    JSON_EACH (result, p.results) {
        p.has_plans |= json_is_set(json_get(result, "sharding"));
        p.has_stages |= number_or_nan(bench_stages(result)) > 1;
        p.has_depths |= number_of(result, "depth") > 0;
    }
    format_heading(&p);
    table speeds = {0};
    table costs = {0};
    for (bench_phase phase = 0; phase < PHASE_COUNT; phase++)
        JSON_EACH (result, p.results)
            add_speed(&p, &speeds, result, phase);
    JSON_EACH (result, p.results)
        add_costs(&p, &costs, result);
    table_finish(&speeds, out, markdown);
    table_finish(&costs, out, markdown);
    JSON_EACH (result, p.results)
        for (bench_phase phase = 0; phase < PHASE_COUNT; phase++)
            format_profile(&p, result, phase);
}
