/* The parts of `infer bench`. The JSON report is the one form of its results: tables and the
 * comparison with a baseline are made from it, whether it is fresh or stored. */
#pragma once

#include "base/json.h"
#include "cli/loader.h"
#include "cli/sweep.h"

enum { BENCH_SCHEMA = 1 };

typedef enum { PREFILL, DECODE, PHASE_COUNT } bench_phase;

static inline const char *phase_name(bench_phase phase) {
    return phase == PREFILL ? "prefill" : "decode";
}

static inline int bench_ranks(const infer_engine_info *engine) {
    return engine->tp * engine->pp;
}

/* ---- measure.c ---- */

typedef struct {
    double median, least, most;
} spread;

/* NAN stands for what was not measured. */
typedef struct {
    spread rate; /* tokens a second */
    double collective_share, speedup;
    infer_phase_work timed;    /* one timed run; without drafts, all have the same counts */
    infer_phase_work profiled; /* no steps without --profile */
} phase_result;

/* One point of the sweep. */
typedef struct {
    settings args; /* with one value for each list, and no size left UNSET once it is planned */
    infer_engine_info engine;
    const char *speculation; /* its settings, in words; NULL for none */
    phase_result phases[PHASE_COUNT];
    spread first_token; /* seconds */
    double load_seconds, peak_bytes;
    uint64_t checksum; /* of the timed runs' new tokens */
} bench_result;

/* Opens the plan of a loader on `result->args`, and fills in and checks the sizes. */
bool bench_plan(bench_result *result, loader *llm, infer_error *error);

/* Loads the planned model and times it. What outlasts the loader goes into `memory`. */
bool bench_measure(bench_result *result, loader *llm, arena *memory, infer_error *error);

/* ---- json.c ---- */

/* `planned` has the model open. */
void bench_format_json(buffer *out, const loader *planned, const bench_result *results,
                       size_t count);

/* ---- baseline.c ---- */

/* Reads a saved report, and checks its schema and its results. */
const json *bench_read(arena *memory, const char *path, infer_error *error);

/* A result's member "prefill_NAME" or "decode_NAME". */
const json *phase_get(const json *result, bench_phase phase, const char *name);

/* A result's "pp", which is 1 where a report has none. */
const json *bench_stages(const json *result);

/* NAN unless the node is a number. */
double number_or_nan(const json *node);

/* A report beside its baseline, which may be NULL. */
typedef struct {
    const json *report, *baseline;
    const char *path;          /* of the baseline */
    const json *results;       /* of the report */
    const json **counterparts; /* for each result: the baseline's of the same work, or NULL */
} comparison;

/* Fills `results` and `counterparts`. */
bool bench_pair(comparison *self, arena *memory, infer_error *error);

/* The relative change of a result's rate since the baseline, or NAN if that lacks it. */
double bench_change(const comparison *self, const json *result, bench_phase phase);

/* Fails if nothing can be compared, or if a rate fell by more than the share `allowed`. It notes
 * each that did, what cannot be compared, and what hardware differs. */
bool bench_gate(const comparison *self, double allowed, infer_error *error);

/* ---- report.c ---- */

void bench_format_report(buffer *out, const comparison *compared, bool markdown);
