/* Reads saved reports, and compares one with another. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/bench/bench.h"
#include "cli/console.h"
#include "cli/values.h"

#define MAX_REPORT_BYTES (16 * MEBIBYTE)
#define RATE "tokens_per_s"
/* Keeps a rate that is exactly at the limit from failing by a rounding. */
#define ROUNDING 1e-9

enum { MAX_KEY_BYTES = 64 };

/* Results are comparable when these agree. The model's name may differ, as paths do. */
static const char *const MODEL_KEYS[] = {"family", "parameters", "weight_dtype", NULL};
static const char *const WORK_KEYS[] = {
    "tp",     "pp",           "batch",  "prompt_tokens", "depth",         "new_tokens", "sharding",
    "moe_ep", "tensor_split", "device", "dtype",         "deterministic", "machines",   NULL};

/* ---- Reading ---- */

const json *phase_get(const json *result, bench_phase phase, const char *name) {
    char key[MAX_KEY_BYTES];
    snprintf(key, sizeof key, "%s_%s", phase_name(phase), name);
    return json_get(result, key);
}

double number_or_nan(const json *node) {
    return json_is(node, JSON_NUMBER) ? node->number : NAN;
}

/* For a count that older reports lack. */
static const json *count_or_one(const json *result, const char *key) {
    static const json one = {.number = 1, .kind = JSON_NUMBER, .is_integer = true};
    const json *given = json_get(result, key);
    return given ? given : &one;
}

const json *bench_stages(const json *result) {
    return count_or_one(result, "pp");
}

static const json *field_of(const json *object, const char *key) {
    bool is_count = strcmp(key, "pp") == 0 || strcmp(key, "machines") == 0;
    return is_count ? count_or_one(object, key) : json_get(object, key);
}

/* A rate that was passed over would let a slowdown through. Only one new token leaves no decode. */
static bool check_result(const char *name, const json *result, infer_error *error) {
    for (const char *const *key = WORK_KEYS; *key; key++)
        if (!field_of(result, *key))
            return FAIL(error, INFER_ERROR_FILE, "%s:%d: a result has no \"%s\"", name,
                        result->line, *key);
    bool decodes = number_or_nan(json_get(result, "new_tokens")) != 1;
    for (bench_phase phase = 0; phase < PHASE_COUNT; phase++) {
        double rate = number_or_nan(phase_get(result, phase, RATE));
        if ((phase == PREFILL || decodes) && !(isfinite(rate) && rate > 0))
            return FAIL(error, INFER_ERROR_FILE,
                        "%s:%d: a result's \"%s_" RATE "\" is not a number above 0", name,
                        result->line, phase_name(phase));
    }
    return true;
}

static bool check_report(const char *name, const json *report, infer_error *error) {
    int64_t schema;
    const json *results = json_get(report, "results");
    bool numbered = json_integer(json_get(report, "schema"), 1, INT32_MAX, &schema);
    if (numbered && schema > BENCH_SCHEMA)
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "%s has schema %d, and this version reads up to %d; update infer", name,
                    (int)schema, BENCH_SCHEMA);
    if (!numbered || !json_is(results, JSON_ARRAY) || results->count == 0)
        return FAIL(error, INFER_ERROR_FILE,
                    "%s is not a report of `infer bench --json`: it has no %s", name,
                    numbered ? "results" : "schema");
    if (results->count > MAX_RESULTS)
        return FAIL(error, INFER_ERROR_FILE, "%s has more than %d results", name, MAX_RESULTS);
    JSON_EACH (result, results)
        if (!check_result(name, result, error))
            return false;
    return true;
}

const json *bench_read(arena *memory, const char *path, infer_error *error) {
    const json *report = json_read(memory, path, MAX_REPORT_BYTES, error);
    return report && check_report(path, report, error) ? report : NULL;
}

/* ---- Comparing ---- */

/* An object's members, in the order of a list of keys. */
typedef struct {
    const json *values[COUNT_OF(WORK_KEYS)];
} fields;

static fields fields_of(const json *object, const char *const *keys) {
    fields found = {0};
    for (size_t i = 0; keys[i]; i++)
        found.values[i] = field_of(object, keys[i]);
    return found;
}

/* The first of the keys whose values differ, or NULL. */
static const char *first_difference(fields a, fields b, const char *const *keys) {
    size_t i = 0;
    while (keys[i] && json_same(a.values[i], b.values[i]))
        i++;
    return keys[i];
}

/* A report from before such a setting has no field for it. */
static bool differ_in(const comparison *self, const char *key) {
    const char *now = json_text(json_get(self->report, key));
    const char *before = json_text(json_get(self->baseline, key));
    return strcmp(now ? now : "", before ? before : "") != 0;
}

static const char *model_difference(const comparison *self) {
    if (differ_in(self, "quantize"))
        return "quantize";
    return first_difference(fields_of(self->report, MODEL_KEYS),
                            fields_of(self->baseline, MODEL_KEYS), MODEL_KEYS);
}

bool bench_pair(comparison *self, arena *memory, infer_error *error) {
    const json *results = json_get(self->report, "results");
    bool alike = !model_difference(self) && !differ_in(self, "speculation");
    const json *olds = alike ? json_get(self->baseline, "results") : NULL;
    fields *old_work = ARENA_NEW(memory, fields, olds ? olds->count : 0, error);
    self->results = results;
    self->counterparts = ARENA_NEW(memory, const json *, results->count, error);
    if (!old_work || !self->counterparts)
        return false;
    JSON_EACH (old, olds)
        old_work[old - olds->items] = fields_of(old, WORK_KEYS);
    for (uint32_t i = 0; olds && i < results->count; i++) {
        fields work = fields_of(&results->items[i], WORK_KEYS);
        for (uint32_t j = 0; j < olds->count && !self->counterparts[i]; j++)
            if (!first_difference(work, old_work[j], WORK_KEYS))
                self->counterparts[i] = &olds->items[j];
    }
    return true;
}

static const json *counterpart(const comparison *self, const json *result) {
    return self->counterparts[result - self->results->items];
}

double bench_change(const comparison *self, const json *result, bench_phase phase) {
    double before = number_or_nan(phase_get(counterpart(self, result), phase, RATE));
    return number_or_nan(phase_get(result, phase, RATE)) / before - 1;
}

static const char *first_rank(const json *result) {
    const json *ranks = json_get(result, "ranks");
    const char *name = json_begin(ranks) != json_end(ranks) ? json_text(json_begin(ranks)) : NULL;
    return name ? name : "an unknown device";
}

static bool same_hardware(const json *result, const json *old) {
    return strcmp(first_rank(result), first_rank(old)) == 0 &&
           json_same(json_get(result, "threads"), json_get(old, "threads"));
}

static void note_hardware(const json *result, const json *old) {
    infer_error line; /* which keeps control characters from the terminal */
    error_set(&line, INFER_OK, "%s, threads: %g; this is %s, threads: %g", first_rank(old),
              number_or_nan(json_get(old, "threads")), first_rank(result),
              number_or_nan(json_get(result, "threads")));
    note("warning: the baseline is from different hardware: %s", line.message);
}

static bool check_comparable(const comparison *self, infer_error *error) {
    const json *results = self->results;
    const char *path = self->path, *difference = model_difference(self);
    if (difference)
        return FAIL(error, INFER_ERROR_FILE,
                    "%s has nothing comparable: it is of another model (its \"%s\" differs)", path,
                    difference);
    if (differ_in(self, "speculation"))
        return FAIL(
            error, INFER_ERROR_FILE,
            "%s has nothing comparable (its \"speculation\" differs); use the flags that it "
            "was made with",
            path);
    bool compared = false;
    bool warned = false;
    JSON_EACH (result, results) {
        const json *old = counterpart(self, result);
        compared |= old != NULL;
        if (!old) {
            note("warning: the baseline has nothing like result %td", result - results->items + 1);
        } else if (!warned && !same_hardware(result, old)) {
            note_hardware(result, old);
            warned = true;
        }
    }
    if (compared)
        return true;
    const json *old = json_get(self->baseline, "results")->items;
    return FAIL(error, INFER_ERROR_FILE,
                "%s has nothing comparable (its first result differs in \"%s\"); use the flags "
                "that it was made with",
                path,
                first_difference(fields_of(results->items, WORK_KEYS), fields_of(old, WORK_KEYS),
                                 WORK_KEYS));
}

bool bench_gate(const comparison *self, double allowed, infer_error *error) {
    if (!check_comparable(self, error))
        return false;
    const json *results = self->results;
    size_t slower = 0;
    JSON_EACH (result, results) {
        for (bench_phase phase = 0; phase < PHASE_COUNT; phase++) {
            double loss = -bench_change(self, result, phase);
            if (loss > allowed + ROUNDING) {
                double pp = number_or_nan(bench_stages(result));
                short_text stages = {""};
                if (pp > 1)
                    snprintf(stages.text, sizeof stages.text, " --pp %g", pp);
                note("result %td (--tp %g%s, --batch %g, --prompt-tokens %g): %s is %.1f%% slower",
                     result - results->items + 1, number_or_nan(json_get(result, "tp")),
                     stages.text, number_or_nan(json_get(result, "batch")),
                     number_or_nan(json_get(result, "prompt_tokens")), phase_name(phase),
                     100 * loss);
                slower++;
            }
        }
    }
    /* Any status but INFER_ERROR_ARGUMENT exits with 1. */
    return slower == 0 || FAIL(error, INFER_TIMEOUT, "%zu rate%s fell more than %g%% below %s",
                               slower, plural(slower), 100 * allowed, self->path);
}
