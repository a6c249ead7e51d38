/* Writes the JSON report, whose fields docs/benchmarks.md lists. */
#include <inttypes.h>
#include <math.h>

#include "base/resources.h"
#include "cli/bench/bench.h"
#include "frontend/format.h"

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "GCC " __VERSION__
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define BUILD_KIND "sanitized"
#elif defined(__OPTIMIZE__)
#define BUILD_KIND "optimised"
#else
#define BUILD_KIND "not optimised"
#endif

enum { CPU_NAME_BYTES = 160 };

static const char *truth(bool value) {
    return value ? "true" : "false";
}

/* Appends `"PREFIX_NAME": number, `, with null for NAN. */
static void format_number(buffer *out, const char *prefix, const char *name, double number) {
    buffer_format(out, "\"%s_%s\": ", prefix, name);
    buffer_format(out, isfinite(number) ? "%.6g, " : "null, ", number);
}

static void format_spread(buffer *out, const char *prefix, const char *unit, spread measured) {
    format_number(out, prefix, unit, measured.median);
    buffer_format(out, "\"%s_range\": ", prefix);
    buffer_format(out, isfinite(measured.median) ? "[%.6g, %.6g],\n  " : "null,\n  ",
                  measured.least, measured.most);
}

/* "other" is the time between ops: scheduling, and waking the ranks. */
static void format_profile(buffer *out, bench_phase phase, const infer_phase_work *work) {
    double other = work->seconds;
    buffer_format(out, "\"%s_profile\": [\n", phase_name(phase));
    for (const infer_op_work *op = work->ops; op < work->ops + INFER_MAX_OPS; op++) {
        if (!op->name)
            continue;
        buffer_format(
            out, "    {\"op\": \"%s\", \"seconds\": %.6g, \"bytes\": %.0f, \"flops\": %.0f},\n",
            op->name, op->seconds, op->bytes, op->flops);
        other -= op->seconds;
    }
    buffer_format(out,
                  "    {\"op\": \"other\", \"seconds\": %.6g, \"bytes\": 0, \"flops\": 0}],\n  ",
                  fmax(other, 0));
}

static void format_phase(buffer *out, bench_phase phase, const phase_result *result) {
    const char *name = phase_name(phase);
    const infer_phase_work *work = &result->timed;
    double bytes = 0;
    double flops = 0;
    for (const infer_op_work *op = work->ops; op < work->ops + INFER_MAX_OPS; op++) {
        bytes += op->bytes;
        flops += op->flops;
    }
    double runs_per_second = work->tokens ? result->rate.median / (double)work->tokens : NAN;
    format_spread(out, name, "tokens_per_s", result->rate);
    format_number(out, name, "bytes_per_s", bytes * runs_per_second);
    format_number(out, name, "flops_per_s", flops * runs_per_second);
    format_number(out, name, "collective_share", result->collective_share);
    format_number(out, name, "speedup", result->speedup);
    buffer_format(out, "\"%s_tokens\": %" PRIu64 ", \"%s_steps\": %" PRIu64 ",\n  ", name,
                  work->tokens, name, work->steps);
    if (result->profiled.steps > 0)
        format_profile(out, phase, &result->profiled);
}

/* The shares are one string, so that reports compare them as they do any other setting. */
static void format_plan(buffer *out, const bench_result *result) {
    const settings *args = &result->args;
    const double *shares = args->tensor_split.items;
    buffer_format(out, "\"tp\": %d, \"pp\": %d, \"sharding\": ", result->engine.tp,
                  result->engine.pp);
    format_json_text(out, args->sharding);
    buffer_format(out, ", \"moe_ep\": %d, \"tensor_split\": \"",
                  given_or(args->moe_ep, args->expert_parallel ? result->engine.tp : 0));
    for (size_t i = 0; i < args->tensor_split.count; i++)
        buffer_format(out, i ? ",%g" : "%g", shares[i]);
    buffer_append_text(out, "\"");
}

static void format_work(buffer *out, const bench_result *result) {
    const settings *args = &result->args;
    const infer_engine_info *engine = &result->engine;
    buffer_format(out, "\"device\": \"%s\", \"threads\": %d, ", engine->device, engine->threads);
    for (int rank = 0; rank < bench_ranks(engine); rank++) {
        buffer_append_text(out, rank ? ", " : "\"ranks\": [");
        format_json_text(out, engine->ranks[rank].name);
    }
    buffer_append_text(out, "], \"transport\": ");
    format_json_text(out, engine->transport);
    buffer_append_text(out, ",\n  ");
    format_plan(out, result);
    buffer_format(out, ", \"machines\": %d", given_or(args->machines, 1));
    buffer_format(out,
                  ", \"dtype\": \"%s\", \"deterministic\": %s, \"step_tokens\": %d,\n  "
                  "\"batch\": %d, \"depth\": %d, \"prompt_tokens\": %d, \"new_tokens\": %d, "
                  "\"repeat\": %d,\n  ",
                  args->dtype ? args->dtype : "auto", truth(args->deterministic),
                  engine->step_tokens, args->batch, args->depth, args->prompt_tokens,
                  args->new_tokens, args->repeat);
}

static void format_memory(buffer *out, const bench_result *result) {
    uint64_t weights = 0;
    uint64_t cache = 0;
    uint64_t rest = 0;
    for (int rank = 0; rank < bench_ranks(&result->engine); rank++) {
        const infer_device_info *device = &result->engine.ranks[rank];
        weights += device->weight_bytes;
        cache += device->kv_bytes;
        rest += device->state_bytes + device->work_bytes;
    }
    buffer_format(out,
                  "\"weight_bytes\": %" PRIu64 ", \"kv_bytes\": %" PRIu64
                  ", \"device_bytes\": %" PRIu64 ", \"peak_rss_bytes\": ",
                  weights, cache, weights + cache + rest);
    buffer_format(out, isfinite(result->peak_bytes) ? "%.0f,\n  " : "null,\n  ",
                  result->peak_bytes);
}

static void format_result(buffer *out, const bench_result *result) {
    buffer_append_text(out, "{\n  ");
    format_work(out, result);
    for (bench_phase phase = 0; phase < PHASE_COUNT; phase++)
        format_phase(out, phase, &result->phases[phase]);
    format_spread(out, "first_token", "seconds", result->first_token);
    format_memory(out, result);
    format_number(out, "load", "seconds", result->load_seconds);
    buffer_format(out, "\"checksum\": \"%016" PRIx64 "\"}", result->checksum);
}

void bench_format_json(buffer *out, const loader *planned, const bench_result *results,
                       size_t count) {
    const infer_model_info *model = infer_model_describe(planned->model);
    char cpu[CPU_NAME_BYTES];
    resources_cpu_name("", cpu, sizeof cpu);
    buffer_format(out, "{\"schema\": %d, \"version\": \"%s\", \"build\": ", BENCH_SCHEMA,
                  infer_version());
    format_json_text(out, COMPILER ", " BUILD_KIND);
    buffer_append_text(out, ",\n \"cpu\": ");
    format_json_text(out, cpu);
    buffer_format(out, ", \"cores\": %d,\n \"model\": ", resources_cores(""));
    format_json_text(out, planned->name);
    buffer_format(out,
                  ", \"family\": \"%s\", \"parameters\": %" PRIu64
                  ", \"weight_dtype\": \"%s\", \"random_weights\": %s, \"quantize\": ",
                  model->family, model->parameters,
                  model->quantization ? model->quantization : model->dtype,
                  truth(planned->args->random_weights));
    format_json_text(out, planned->args->quantize);
    buffer_append_text(out, ", \"speculation\": ");
    format_json_text(out, results->speculation);
    buffer_append_text(out, ",\n \"results\": [");
    for (size_t i = 0; i < count; i++) {
        buffer_append_text(out, i ? ", " : "");
        format_result(out, &results[i]);
    }
    buffer_append_text(out, "]}\n");
}
