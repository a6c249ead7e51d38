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
#include "base/sort.h"
#include "cli/bench/bench.h"
#include "cli/console.h"
#include "cli/prompt.h"
#include "cli/values.h"

enum { DEFAULT_PROMPT_TOKENS = 512, DEFAULT_NEW_TOKENS = 64, DEFAULT_REPEAT = 3 };
enum { KIBIBYTE = 1024 };

typedef struct {
    loader *llm;
    const settings *args;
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

static int context_of(const settings *args) {
    return args->depth + args->prompt_tokens + args->new_tokens;
}

bool bench_plan(bench_result *result, loader *llm, infer_error *error) {
    settings *args = &result->args;
    llm->speculates = args->speculate || args->draft_tokens != UNSET || args->draft_model;
    llm->describes_work = true;
    if (!loader_open_plan(llm, error))
        return false;
    args->batch = given_or(args->batch, 1);
    args->repeat = given_or(args->repeat, DEFAULT_REPEAT);
    args->depth = given_or(args->depth, 0);
    int limit = loader_context_limit(llm);
    int room = MAX(limit - args->depth, 1);
    args->new_tokens = given_or(args->new_tokens, MIN(DEFAULT_NEW_TOKENS, DIVIDE_UP(room, 2L)));
    room = MAX(room - args->new_tokens, 1);
    args->prompt_tokens = given_or(args->prompt_tokens, MIN(DEFAULT_PROMPT_TOKENS, room));
    if (context_of(args) > limit)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "%d prompt tokens%s and %d new tokens do not fit in the context of %d",
                    args->depth + args->prompt_tokens, args->depth ? ", with --depth," : "",
                    args->new_tokens, limit);
    if (given_or(args->max_sequences, args->batch) < args->batch)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--batch %d is more than --max-sequences %d",
                    args->batch, args->max_sequences);
    return true;
}

/* ---- One run of the batch ---- */

/* A sequence has its own depth, the same in each run. The prompt after it is always fresh. */
static infer_request_options make_request(runner *self, int sequence) {
    const settings *args = self->args;
    int vocabulary = infer_model_describe(self->llm->model)->vocab_size;
    uint64_t depth_state = hash_bytes(&sequence, sizeof sequence);
    make_up_tokens(self->prompt, (size_t)args->depth, vocabulary, &depth_state);
    make_up_tokens(self->prompt + args->depth, (size_t)args->prompt_tokens, vocabulary,
                   &self->prompt_state);
    infer_request_options options;
    infer_request_options_init(&options, sizeof options, self->llm->model);
    options.tokens = self->prompt;
    options.token_count = (size_t)args->depth + (size_t)args->prompt_tokens;
    options.max_tokens = args->new_tokens;
    options.temperature = 0;
    options.repetition_penalty = 1;
    options.ignore_eos = true;
    options.stop_count = 0;
    return options;
}

static bool submit(runner *self, int sequence, infer_error *error) {
    infer_request_options options = make_request(self, sequence);
    return infer_request_submit(self->llm->engine, &options, &self->requests[sequence], error) ==
           INFER_OK;
}

/* Each is a prompt of its own, as windows and recurrent states stay where a sequence ends. */
static bool cache_depths(runner *self, infer_error *error) {
    uint64_t prompt_state = self->prompt_state;
    for (int sequence = 0; self->args->depth > 0 && sequence < self->args->batch; sequence++) {
        infer_request_options options = make_request(self, sequence);
        options.token_count = (size_t)self->args->depth;
        options.max_tokens = 0;
        self->prompt_state =
            prompt_state; /* no prompt was used, and the checksum depends on them */
        if (infer_generate(self->llm->engine, &options, NULL, NULL, error) != INFER_OK)
            return false;
    }
    return true;
}

/* Reads tokens in the order in which they are made. */
static bool read_replies(const runner *self, double start, outcome *got, infer_error *error) {
    const settings *args = self->args;
    for (int made = 1; made <= args->new_tokens; made++) {
        for (int sequence = 0; sequence < args->batch; sequence++) {
            const infer_output *output;
            if (infer_request_next(self->requests[sequence], -1, &output, error) != INFER_OK)
                return false;
            if (output->finish != INFER_FINISH_NONE && made < args->new_tokens)
                return FAIL(error, INFER_ERROR_MEMORY, "a sequence ended after %d of %d new tokens",
                            made, args->new_tokens);
            if (made == 1)
                got->first_token_seconds += (clock_seconds() - start) / args->batch;
            uint64_t pair[] = {got->checksum, (uint64_t)output->token};
            got->checksum = hash_bytes(pair, sizeof pair);
        }
    }
    return true;
}

static bool run_batch(runner *self, bool profile, outcome *got, infer_error *error) {
    *got = (outcome){.work.size = sizeof got->work};
    infer_engine_begin_trial(self->llm->engine, self->args->batch, profile);
    double start = clock_seconds();
    int submitted = 0;
    while (submitted < self->args->batch && submit(self, submitted, error))
        submitted++;
    bool ok = submitted == self->args->batch && read_replies(self, start, got, error);
    infer_engine_end_trial(self->llm->engine, &got->work);
    for (int i = 0; i < submitted; i++)
        infer_request_close(self->requests[i]);
    return ok;
}

/* Other counts would mean a hit in the prefix cache, a lost depth, or a batch out of step. Stages
 * take it in parts. */
static bool check_counts(const bench_result *result, const infer_trial *work, infer_error *error) {
    const settings *args = &result->args;
    uint64_t batch = (uint64_t)args->batch;
    uint64_t steps = (uint64_t)args->new_tokens - 1;
    bool in_step = args->pp > 1 ? work->decode.steps >= steps : work->decode.steps == steps;
    return (work->prefill.tokens == batch * (uint64_t)args->prompt_tokens &&
            work->decode.tokens == batch * steps && (in_step || result->speculation)) ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "the engine read %" PRIu64 " prompt tokens and decoded %" PRIu64 " in %" PRIu64
                " steps, which is not the work that was asked for%s",
                work->prefill.tokens, work->decode.tokens, work->decode.steps,
                args->depth > 0 ? "; --depth may need more --kv-memory or --saved-states" : "");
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
    int count = result->args.repeat;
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

/* A GPU's collectives are timed only in this run. */
static bool run_profiled(runner *self, bench_result *result, infer_error *error) {
    bool untimed = result->engine.tp > 1 && isnan(result->phases[PREFILL].collective_share);
    if (!untimed && !self->args->profile)
        return true;
    outcome got;
    if (!run_batch(self, true, &got, error) || !check_counts(result, &got.work, error))
        return false;
    for (bench_phase phase = 0; phase < PHASE_COUNT; phase++) {
        if (untimed)
            result->phases[phase].collective_share = collective_share(&got, 1, phase);
        if (self->args->profile)
            result->phases[phase].profiled = *work_in(&got, phase);
    }
    return true;
}

static bool run_all(loader *llm, bench_result *result, infer_error *error) {
    const settings *args = &result->args;
    arena *memory = &llm->memory;
    runner self = {.llm = llm, .args = args};
    self.prompt = ARENA_NEW(memory, int32_t, (size_t)context_of(args), error);
    self.requests = ARENA_NEW(memory, infer_request *, (size_t)args->batch, error);
    outcome *runs = ARENA_NEW(memory, outcome, (size_t)args->repeat, error);
    double *samples = ARENA_NEW(memory, double, (size_t)args->repeat, error);
    outcome warm_up;
    if (!self.prompt || !self.requests || !runs || !samples || !cache_depths(&self, error) ||
        !run_batch(&self, false, &warm_up, error))
        return false;
    for (int i = 0; i < args->repeat; i++) {
        if (!run_batch(&self, false, &runs[i], error) ||
            !check_counts(result, &runs[i].work, error))
            return false;
        detail("run %d: prefill %.3f s, decode %.3f s", i + 1, runs[i].work.prefill.seconds,
               runs[i].work.decode.seconds);
    }
    summarise(result, runs, samples);
    return run_profiled(&self, result, error);
}

/* ---- The engine, and its memory ---- */

static bool check_engine(const settings *args, const infer_engine *opened, infer_error *error) {
    const infer_engine_info *engine = infer_engine_describe(opened);
    if (args->depth > 0 && args->no_prefix_cache)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--depth needs the prefix cache");
    if (args->depth % engine->page_tokens != 0)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--depth must be a multiple of %d, not %d",
                    engine->page_tokens, args->depth);
    if (engine->max_sequences < args->batch)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "--batch %d cannot decode together in steps of %d; raise --step-tokens",
                    args->batch, engine->step_tokens);
    int fit = infer_engine_capacity(opened, context_of(args));
    return fit >= args->batch ||
           FAIL(error, INFER_ERROR_MEMORY,
                "--batch %d cannot decode together: the KV cache holds %d sequence%s of %d tokens",
                args->batch, fit, plural((size_t)fit), context_of(args));
}

static bool copy_engine_info(infer_engine_info *to, const infer_engine_info *from, arena *memory,
                             infer_error *error) {
    infer_device_info *ranks =
        ARENA_NEW(memory, infer_device_info, (size_t)bench_ranks(from), error);
    *to = *from;
    to->ranks = ranks;
    to->device = arena_format(memory, error, "%s", from->device);
    for (int rank = 0; ranks && rank < bench_ranks(from); rank++) {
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

/* A draft model goes by its shape, as paths differ between machines. */
static bool name_speculation(bench_result *result, const loader *llm,
                             const infer_engine_options *options, arena *memory,
                             infer_error *error) {
    if (options->speculate == INFER_SPECULATE_OFF)
        return true;
    buffer text = {0};
    buffer_append_text(&text, options->speculate == INFER_SPECULATE_NGRAM ? "ngram" : "auto");
    if (options->draft_tokens > 0)
        buffer_format(&text, ", %d at a time", options->draft_tokens);
    if (llm->draft) {
        const infer_model_info *draft = infer_model_describe(llm->draft->model);
        buffer_format(&text, ", from a %s of %" PRIu64 " parameters at tp %d", draft->family,
                      draft->parameters, infer_plan_describe(llm->draft->plan)->tp);
    }
    if (buffer_check(&text, error))
        result->speculation = arena_copy(memory, text.data, text.length, error);
    buffer_free(&text);
    return result->speculation;
}

bool bench_measure(bench_result *result, loader *llm, arena *memory, infer_error *error) {
    const settings *args = &result->args;
    bool fresh_peak = reset_peak_memory();
    llm->reuses_prompts = args->depth > 0;
    infer_engine_options options = loader_engine_options(llm);
    options.max_sequences = given_or(args->max_sequences, args->batch);
    if (!options.kv_memory)
        options.kv_memory = UINT64_MAX; /* lifts the default's limit on the cache, for --depth */
    if (!name_speculation(result, llm, &options, memory, error) ||
        !loader_open_engine(llm, &options, (size_t)context_of(args), error))
        return false;
    const infer_engine_info *engine = infer_engine_describe(llm->engine);
    bool ok = check_engine(args, llm->engine, error) &&
              copy_engine_info(&result->engine, engine, memory, error) &&
              run_all(llm, result, error);
    result->load_seconds = llm->load_seconds;
    result->peak_bytes = fresh_peak ? peak_memory() : NAN;
    return ok;
}
