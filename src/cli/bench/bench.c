/* `infer bench`: runs a sweep, prints its report, and compares it with a baseline. */
#include "cli/bench/bench.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/sweep.h"
#include "cli/values.h"

#define DEFAULT_REGRESSION "5%"

/* ---- The sweep ---- */

/* Each run of `ways` results differs only in --tp and --pp. */
static void find_speedups(bench_result *results, size_t count, size_t ways) {
    for (size_t single = 0; ways > 1 && single < count; single++) {
        if (bench_ranks(&results[single].engine) != 1)
            continue;
        bench_result *alike = results + single / ways * ways;
        for (size_t i = 0; i < ways; i++)
            for (bench_phase phase = 0; phase < PHASE_COUNT; phase++)
                alike[i].phases[phase].speedup =
                    alike[i].phases[phase].rate.median / results[single].phases[phase].rate.median;
    }
}

/* The report gives the grid and the shares that --tp auto or --hardware chose. */
static bool keep_choices(settings *shown, const settings *chosen, arena *memory,
                         infer_error *error) {
    value_list shares = chosen->tensor_split;
    shown->moe_ep = chosen->moe_ep;
    if (shares.items == shown->tensor_split.items)
        return true;
    shares.items = arena_copy(memory, shares.items, shares.count * sizeof(double), error);
    shown->tensor_split = shares;
    return shares.items;
}

/* With `measure` false, it only checks that the result can be planned. */
static bool visit(bench_result *result, bool measure, arena *memory, infer_error *error) {
    loader llm = {.args = &result->args, .quiet = measure};
    bool ok = bench_plan(result, &llm, error) &&
              (!measure || (bench_measure(result, &llm, memory, error) &&
                            keep_choices(&result->args, llm.args, memory, error)));
    loader_close(&llm);
    return ok;
}

/* All results are of the first one's model, and all are planned before any is timed. */
static bool sweep(const settings *args, arena *memory, buffer *out, infer_error *error) {
    size_t count;
    if (!sweep_count(args, &count, error))
        return false;
    bench_result *results = ARENA_NEW(memory, bench_result, count, error);
    if (!results)
        return false;
    results[0].args = sweep_settings(args, 0);
    loader first = {.args = &results[0].args};
    bool ok = bench_plan(&results[0], &first, error);
    for (size_t i = 0; ok && i < count; i++) {
        results[i].args = sweep_settings(args, i);
        results[i].args.model = first.name;
        ok = i == 0 || visit(&results[i], false, memory, error);
    }
    for (size_t i = 0; ok && i < count; i++) {
        if (count > 1)
            note("result %zu of %zu", i + 1, count);
        ok = visit(&results[i], true, memory, error);
    }
    if (ok) {
        find_speedups(results, count,
                      MAX(args->sweeps.tp.count, 1) * MAX(args->sweeps.pp.count, 1));
        bench_format_json(out, &first, results, count);
    }
    loader_close(&first);
    return ok && buffer_check(out, error);
}

/* ---- The command ---- */

static bool check_flags(const settings *args, double *allowed, infer_error *error) {
    if (args->json && (args->markdown || args->stored_report))
        return FAIL(error, INFER_ERROR_ARGUMENT, "give --json or %s, not both",
                    args->markdown ? "--markdown" : "--from");
    if (args->max_regression && !args->baseline)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--max-regression needs --baseline");
    const char *text = args->max_regression ? args->max_regression : DEFAULT_REGRESSION;
    char *sign;
    *allowed = strtod(text, &sign) / 100;
    return (sign != text && strcmp(sign, "%") == 0 && *allowed >= 0 && *allowed < 1) ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "--max-regression takes a percentage below 100, such as 5%%, not \"%.80s\"", text);
}

/* A fresh report also leaves its JSON in `text`. */
static const json *get_report(const settings *args, arena *memory, buffer *text,
                              infer_error *error) {
    if (args->stored_report)
        return bench_read(memory, args->stored_report, error);
    if (!sweep(args, memory, text, error))
        return NULL;
    return json_parse(memory, "the report", text->data, text->length, error);
}

static bool report_on(const settings *args, arena *memory, buffer *text, infer_error *error) {
    double allowed;
    if (!check_flags(args, &allowed, error))
        return false;
    comparison compared = {.path = args->baseline};
    compared.baseline = compared.path ? bench_read(memory, compared.path, error) : NULL;
    if (compared.path && !compared.baseline)
        return false;
    compared.report = get_report(args, memory, text, error);
    if (!compared.report || !bench_pair(&compared, memory, error))
        return false;
    if (!args->json) {
        buffer_truncate(text, 0);
        bench_format_report(text, &compared, args->markdown);
    }
    /* The results are printed even if the comparison then fails. */
    if (!console_print(text, error))
        return false;
    return !compared.baseline || bench_gate(&compared, allowed, error);
}

bool run_bench(loader *llm, infer_error *error) {
    buffer text = {0};
    bool ok = report_on(llm->args, &llm->memory, &text, error);
    buffer_free(&text);
    return ok;
}
