/* Times one point of a sweep, on made-up prompts. */
#include <inttypes.h>
#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/numbers.h"
#include "cli/bench/bench.h"
#include "cli/console.h"
#include "cli/prompt.h"
#include "cli/values.h"

enum { DEFAULT_PROMPT_TOKENS = 512, DEFAULT_NEW_TOKENS = 64, DEFAULT_REPEAT = 3 };
enum { KIBIBYTE = 1024 };

typedef struct {
    pipeline *run;
    const settings *asked;
    uint64_t prompt_state;
    int32_t *prompt;          /* [depth + prompt_tokens] */
    infer_request **requests; /* [batch] */
} runner;

/* What one run of the batch gave. */
typedef struct {
    infer_trial work;
    double first_token_seconds; /* the mean of the batch */
    uint64_t checksum;
} outcome;

static int context_of(const settings *asked) {
    return asked->depth + asked->prompt_tokens + asked->new_tokens;
}

bool bench_plan(bench_result *result, pipeline *run, infer_error *error) {
    settings *asked = &result->asked;
    if (!pipeline_open_plan(run, error))
        return false;
    asked->batch = given_or(asked->batch, 1);
    asked->repeat = given_or(asked->repeat, DEFAULT_REPEAT);
    asked->depth = given_or(asked->depth, 0);
    int limit = pipeline_context_limit(run);
    int room = MAX(limit - asked->depth, 1);
    asked->new_tokens = given_or(asked->new_tokens, MIN(DEFAULT_NEW_TOKENS, DIVIDE_UP(room, 2L)));
    room = MAX(room - asked->new_tokens, 1);
    asked->prompt_tokens = given_or(asked->prompt_tokens, MIN(DEFAULT_PROMPT_TOKENS, room));
    if (context_of(asked) > limit)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "%d prompt tokens%s and %d new tokens do not fit in the context of %d",
                    asked->depth + asked->prompt_tokens, asked->depth ? ", with --depth," : "",
                    asked->new_tokens, limit);
    if (given_or(asked->max_sequences, asked->batch) < asked->batch)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--batch %d is more than --max-sequences %d",
                    asked->batch, asked->max_sequences);
    if (asked->depth > 0 && infer_plan_describe(run->plan)->ranks[0].state_bytes_per_sequence > 0)
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "--depth needs the prefix cache, which a model with Mamba layers lacks; use a "
                    "long --prompt-tokens");
    return true;
}

/* ---- One run of the batch ---- */

/* A sequence has its own depth, the same in each run. The prompt after it is always fresh. */
static bool submit(runner *self, int sequence, infer_error *error) {
    const settings *asked = self->asked;
    int vocabulary = infer_model_describe(self->run->model)->vocab_size;
    uint64_t depth_state = hash_bytes(&sequence, sizeof sequence);
    make_up_tokens(self->prompt, (size_t)asked->depth, vocabulary, &depth_state);
    make_up_tokens(self->prompt + asked->depth, (size_t)asked->prompt_tokens, vocabulary,
                   &self->prompt_state);
    infer_request_options options;
    infer_request_options_init(&options, sizeof options, self->run->model);
    options.tokens = self->prompt;
    options.token_count = (size_t)asked->depth + (size_t)asked->prompt_tokens;
    options.max_tokens = asked->new_tokens;
    options.temperature = 0;
    options.repetition_penalty = 1;
    options.ignore_eos = true;
    options.stop_count = 0;
    return infer_request_submit(self->run->engine, &options, &self->requests[sequence], error) ==
           INFER_OK;
}

/* Reads tokens in the order in which they are made. */
static bool read_replies(const runner *self, double start, outcome *got, infer_error *error) {
    const settings *asked = self->asked;
    for (int made = 1; made <= asked->new_tokens; made++) {
        for (int sequence = 0; sequence < asked->batch; sequence++) {
            const infer_output *output;
            if (infer_request_next(self->requests[sequence], -1, &output, error) != INFER_OK)
                return false;
            if (output->finish != INFER_FINISH_NONE && made < asked->new_tokens)
                return FAIL(error, INFER_ERROR_MEMORY, "a sequence ended after %d of %d new tokens",
                            made, asked->new_tokens);
            if (made == 1)
                got->first_token_seconds += (clock_seconds() - start) / asked->batch;
            uint64_t pair[] = {got->checksum, (uint64_t)output->token};
            got->checksum = hash_bytes(pair, sizeof pair);
        }
    }
    return true;
}

static bool run_batch(runner *self, bool profile, outcome *got, infer_error *error) {
    *got = (outcome){.work.size = sizeof got->work};
    infer_engine_begin_trial(self->run->engine, self->asked->batch, profile);
    double start = clock_seconds();
    int submitted = 0;
    while (submitted < self->asked->batch && submit(self, submitted, error))
        submitted++;
    bool ok = submitted == self->asked->batch && read_replies(self, start, got, error);
    infer_engine_end_trial(self->run->engine, &got->work);
    for (int i = 0; i < submitted; i++)
        infer_request_close(self->requests[i]);
    return ok;
}

/* Other counts would mean a hit in the prefix cache, a lost depth, or a batch out of step. */
static bool check_counts(const settings *asked, const infer_trial *work, infer_error *error) {
    uint64_t batch = (uint64_t)asked->batch;
    uint64_t steps = (uint64_t)asked->new_tokens - 1;
    return (work->prefill.tokens == batch * (uint64_t)asked->prompt_tokens &&
            work->decode.tokens == batch * steps && work->decode.steps == steps) ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "the engine read %" PRIu64 " prompt tokens and decoded %" PRIu64 " in %" PRIu64
                " steps, which is not the work that was asked for",
                work->prefill.tokens, work->decode.tokens, work->decode.steps);
}

/* ---- The runs of one result ---- */

static const infer_phase_work *work_in(const outcome *got, bench_phase phase) {
    return phase == PREFILL ? &got->work.prefill : &got->work.decode;
}

static double rate_in(const outcome *got, bench_phase phase) {
    const infer_phase_work *work = work_in(got, phase);
    return work->tokens ? (double)work->tokens / work->seconds : NAN;
}

static spread spread_of(double *samples, int count) {
    sort_reals(samples, (size_t)count);
    double median = (samples[(count - 1) / 2] + samples[count / 2]) / 2;
    return (spread){median, samples[0], samples[count - 1]};
}

static double collective_share(const outcome *runs, int count, bench_phase phase) {
    double inside = 0;
    double total = 0;
    for (const outcome *got = runs; got < runs + count; got++) {
        inside += work_in(got, phase)->collective_seconds;
        total += work_in(got, phase)->seconds;
    }
    return total > 0 && inside >= 0 ? inside / total : NAN;
}

static void summarise(bench_result *result, const outcome *runs, double *samples) {
    int count = result->asked.repeat;
    for (bench_phase phase = 0; phase < PHASE_COUNT; phase++) {
        for (int i = 0; i < count; i++)
            samples[i] = rate_in(&runs[i], phase);
        result->phases[phase] = (phase_result){
            .rate = spread_of(samples, count),
            .collective_share = result->engine.tp > 1 ? collective_share(runs, count, phase) : NAN,
            .speedup = NAN,
            .timed = *work_in(runs, phase)};
    }
    for (int i = 0; i < count; i++) {
        samples[i] = runs[i].first_token_seconds;
        uint64_t pair[] = {result->checksum, runs[i].checksum};
        result->checksum = hash_bytes(pair, sizeof pair);
    }
    result->first_token = spread_of(samples, count);
}

/* This run also times the collectives of a device where the others could not. */
static bool run_profiled(runner *self, bench_result *result, infer_error *error) {
    bool untimed = result->engine.tp > 1 && isnan(result->phases[PREFILL].collective_share);
    if (!untimed && !self->asked->profile)
        return true;
    outcome got;
    if (!run_batch(self, true, &got, error) || !check_counts(self->asked, &got.work, error))
        return false;
    for (bench_phase phase = 0; phase < PHASE_COUNT; phase++) {
        if (untimed)
            result->phases[phase].collective_share = collective_share(&got, 1, phase);
        if (self->asked->profile)
            result->phases[phase].profiled = *work_in(&got, phase);
    }
    return true;
}

static bool run_all(pipeline *run, bench_result *result, infer_error *error) {
    const settings *asked = &result->asked;
    arena *memory = &run->memory;
    runner self = {.run = run, .asked = asked};
    self.prompt = ARENA_NEW(memory, int32_t, (size_t)context_of(asked), error);
    self.requests = ARENA_NEW(memory, infer_request *, (size_t)asked->batch, error);
    outcome *runs = ARENA_NEW(memory, outcome, (size_t)asked->repeat, error);
    double *samples = ARENA_NEW(memory, double, (size_t)asked->repeat, error);
    outcome warm_up;
    if (!self.prompt || !self.requests || !runs || !samples ||
        !run_batch(&self, false, &warm_up, error))
        return false;
    for (int i = 0; i < asked->repeat; i++) {
        if (!run_batch(&self, false, &runs[i], error) || !check_counts(asked, &runs[i].work, error))
            return false;
        detail("run %d: prefill %.3f s, decode %.3f s", i + 1, runs[i].work.prefill.seconds,
               runs[i].work.decode.seconds);
    }
    summarise(result, runs, samples);
    return run_profiled(&self, result, error);
}

/* ---- The engine, and its memory ---- */

static bool check_engine(const settings *asked, const infer_engine_info *engine,
                         infer_error *error) {
    if (asked->depth % engine->page_tokens != 0)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--depth must be a multiple of %d, not %d",
                    engine->page_tokens, asked->depth);
    if (engine->max_sequences < asked->batch)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "--batch %d cannot decode together in steps of %d; raise --step-tokens",
                    asked->batch, engine->step_tokens);
    int fit = engine->kv_pages / DIVIDE_UP(context_of(asked), engine->page_tokens);
    return fit >= asked->batch ||
           FAIL(error, INFER_ERROR_MEMORY,
                "--batch %d cannot decode together: the KV cache holds %d sequence%s of %d tokens",
                asked->batch, fit, plural((size_t)fit), context_of(asked));
}

static bool copy_engine_info(infer_engine_info *to, const infer_engine_info *from, arena *memory,
                             infer_error *error) {
    infer_device_info *ranks = ARENA_NEW(memory, infer_device_info, (size_t)from->tp, error);
    *to = *from;
    to->ranks = ranks;
    to->device = arena_format(memory, error, "%s", from->device);
    for (int rank = 0; ranks && rank < from->tp; rank++) {
        ranks[rank] = from->ranks[rank];
        ranks[rank].name = arena_format(memory, error, "%s", from->ranks[rank].name);
        if (!ranks[rank].name)
            return false;
    }
    return ranks && to->device;
}

/* Linux then counts the peak of resident memory afresh. */
static bool reset_peak_memory(void) {
    malloc_trim(0);
    FILE *control = fopen("/proc/self/clear_refs", "we");
    if (!control)
        return false;
    bool written = fputs("5", control) != EOF;
    return fclose(control) == 0 && written;
}

static double peak_memory(void) {
    static const char label[] = "VmHWM:";
    buffer status = {0};
    infer_error ignored;
    bool found = file_read("/proc/self/status", MEBIBYTE, &status, &ignored);
    const char *line = found ? strstr(status.data, label) : NULL;
    double bytes = line ? strtod(line + strlen(label), NULL) * KIBIBYTE : NAN;
    buffer_free(&status);
    return bytes;
}

bool bench_measure(bench_result *result, pipeline *run, arena *memory, infer_error *error) {
    const settings *asked = &result->asked;
    bool fresh_peak = reset_peak_memory();
    infer_engine_options options = pipeline_engine_options(run);
    options.max_sequences = given_or(asked->max_sequences, asked->batch);
    if (!options.kv_memory)
        options.kv_memory = UINT64_MAX; /* lifts the default's limit on the cache, for --depth */
    if (!pipeline_open_engine(run, &options, (size_t)context_of(asked), error))
        return false;
    const infer_engine_info *engine = infer_engine_describe(run->engine);
    bool ok = check_engine(asked, engine, error) &&
              copy_engine_info(&result->engine, engine, memory, error) &&
              run_all(run, result, error);
    result->load_seconds = run->load_seconds;
    result->peak_bytes = fresh_peak ? peak_memory() : NAN;
    return ok;
}
