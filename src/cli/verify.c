/* `infer verify`: records a run of the plan, then replays the prompt on one float32 CPU rank. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/sort.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/prompt.h"
#include "cli/values.h"
#include "frontend/format.h"

enum { DEFAULT_PROMPT_TOKENS = 64 };

/* A block passes when this share of its rows is within the tolerance. */
typedef struct {
    double tolerance, share;
} bound;

/* Two orders of float32 summation differ by about 2e-6. */
static const bound FLOAT32_BOUND = {2e-4, 1};
/* One rounding to bfloat16 is off by up to 2^-8, and a deep model's few hundred roundings add up
 * like a random walk, to some 16 times that. A misplaced slice gives errors near 1. Rounding also
 * flips near-ties in a router, which sends a few rows a long way. */
static const bound HALF_BOUND = {0x1p-4, 0.85};

/* The hidden state after one block, or the logits. */
typedef struct {
    const char *name;
    int width;
    buffer recorded; /* float [rows][width], from the plan under test */
    buffer errors;   /* double [rows]: each row's distance from the reference, over its norm */
    double median, worst;
    double judged; /* the error that the bound's share of the rows is within */
} block_trace;

typedef struct {
    arena *memory;
    infer_error out_of_memory; /* an observer cannot fail, so it leaves this */
    block_trace *blocks;       /* in the order of a step */
    size_t count;
    int vocab_size;
    bool replaying;
    bool not_finite; /* the plan under test stopped at NaN or infinity */
    bound limit;
    int tp, pp;
    const char *device;
    size_t tokens;
} comparison;

static block_trace *find_block(comparison *both, const char *name, int width) {
    for (size_t i = 0; i < both->count; i++)
        if (strcmp(both->blocks[i].name, name) == 0)
            return &both->blocks[i];
    const char *kept = arena_format(both->memory, &both->out_of_memory, "%s", name);
    block_trace *blocks =
        arena_extend(both->memory, both->blocks, both->count, sizeof *blocks, &both->out_of_memory);
    if (!kept || !blocks)
        return NULL;
    both->blocks = blocks;
    blocks[both->count] = (block_trace){.name = kept, .width = width};
    return &blocks[both->count++];
}

static double row_error(const float *row, const float *reference, int width) {
    double distance = 0, norm = 0;
    for (int i = 0; i < width; i++) {
        double difference = (double)row[i] - reference[i];
        distance += difference * difference;
        norm += (double)reference[i] * reference[i];
    }
    double relative = distance == 0 ? 0 : sqrt(distance / norm);
    return isnan(relative) ? INFINITY : relative;
}

static void observe(void *user, const char *name, const float *values, int rows, int width) {
    comparison *both = user;
    block_trace *block = find_block(both, name, width);
    if (!block)
        return;
    size_t row_bytes = (size_t)width * sizeof(float);
    if (!both->replaying) {
        buffer_append(&block->recorded, values, (size_t)rows * row_bytes);
        return;
    }
    for (int row = 0; row < rows; row++) {
        size_t offset = block->errors.length / sizeof(double) * row_bytes;
        double relative = INFINITY;
        if (width == block->width && offset < block->recorded.length)
            relative = row_error((const float *)(block->recorded.data + offset),
                                 values + (size_t)row * (size_t)width, width);
        else if (both->not_finite && offset > 0)
            return; /* the recording was cut short */
        buffer_append(&block->errors, &relative, sizeof relative);
    }
}

static void observe_logits(void *user, size_t position, const float *logits) {
    (void)position;
    const comparison *both = user;
    observe(user, "logits", logits, 1, both->vocab_size);
}

static bool trace(loader *llm, token_list prompt, comparison *both, infer_error *error) {
    infer_engine_options options = loader_engine_options(llm);
    options.observe = observe;
    options.observe_user = both;
    both->vocab_size = infer_model_describe(llm->model)->vocab_size;
    return loader_open_engine(llm, &options, prompt.count, error) &&
           prompt_score(llm, prompt, observe_logits, both, error);
}

static bool record(loader *llm, token_list prompt, comparison *both, infer_error *error) {
    if (!trace(llm, prompt, both, error)) {
        if (error->status != INFER_ERROR_NUMERIC || !llm->engine)
            return false;
        note("%s", error->message);
        both->not_finite = true;
    }
    both->device =
        arena_format(both->memory, error, "%s", infer_engine_describe(llm->engine)->device);
    infer_engine_close(llm->engine); /* so that only one copy of the weights is in memory */
    llm->engine = NULL;
    return both->device != NULL;
}

static bool replay(loader *reference, token_list prompt, comparison *both, infer_error *error) {
    both->replaying = true;
    return trace(reference, prompt, both, error) ||
           FAIL(error, error->status, "the reference run failed: %s", error->message);
}

/* The least that the reference needs, or UNSET for the prompt's length. With longrope, both runs
 * must be on the same side of the model's short context. */
static int reference_context(const loader *llm, size_t tokens) {
    int limit = infer_model_describe(llm->model)->short_context;
    return limit && tokens <= (size_t)limit && llm->args->max_context > limit ? limit + 1 : UNSET;
}

static settings reference_settings(const loader *llm, size_t tokens) {
    settings plain = *llm->args;
    plain.model = plain.reference ? plain.reference : llm->name;
    plain.revision = plain.reference ? NULL : plain.revision;
    plain.tp = plain.pp = 1;
    plain.moe_ep = UNSET;
    plain.sharding = plain.cpu_kernels = NULL;
    plain.hardware = plain.objective = plain.plan_text = NULL;
    plain.tensor_split = plain.gpus = (value_list){0};
    plain.expert_parallel = plain.deterministic = false;
    plain.quantization = NULL;
    plain.device = "cpu";
    plain.dtype = "float32";
    plain.max_context = reference_context(llm, tokens);
    plain.max_sequences = plain.step_tokens = plain.saved_states = UNSET;
    plain.kv_memory = 0;
    plain.gpu_memory_share = UNSET;
    plain.world = NULL;
    return plain;
}

static bool choose_prompt(loader *llm, token_list *prompt, infer_error *error) {
    const settings *args = llm->args;
    if (args->prompt || args->tokens.items)
        return prompt_check_source(args, error) && prompt_read(llm, prompt, error);
    int limit = loader_context_limit(llm);
    int count = given_or(args->prompt_tokens, MIN(DEFAULT_PROMPT_TOKENS, limit));
    if (count > limit)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "--prompt-tokens %d is more than the context of %d", count, limit);
    int32_t *ids = ARENA_NEW(&llm->memory, int32_t, (size_t)count, error);
    if (!ids)
        return false;
    uint64_t state = 0;
    make_up_tokens(ids, (size_t)count, infer_model_describe(llm->model)->vocab_size, &state);
    *prompt = (token_list){.ids = ids, .count = (size_t)count};
    return true;
}

/* A block that only one run has is infinitely wrong. */
static bool summarise(block_trace *block, bound limit, infer_error *error) {
    if (!buffer_check(&block->recorded, error) || !buffer_check(&block->errors, error))
        return false;
    double *errors = (double *)block->errors.data;
    size_t rows = block->errors.length / sizeof *errors;
    sort_reals(errors, rows);
    block->median = rows ? errors[rows / 2] : INFINITY;
    block->worst = rows ? errors[rows - 1] : INFINITY;
    /* NaN or infinity in any row is an error that rounding cannot explain. */
    block->judged =
        isinf(block->worst) ? INFINITY : errors[(size_t)ceil(limit.share * (double)rows) - 1];
    return true;
}

static void format_error_json(buffer *out, const char *key, double relative) {
    buffer_format(out, isinf(relative) ? ", \"%s\": null" : ", \"%s\": %.3e", key, relative);
}

static void format_json(const comparison *both, const block_trace *departed, buffer *out) {
    buffer_format(out, "{\"ok\": %s, \"tolerance\": %g, \"share\": %g, \"first_departure\": ",
                  departed ? "false" : "true", both->limit.tolerance, both->limit.share);
    format_json_text(out, departed ? departed->name : NULL);
    buffer_append_text(out, ", \"blocks\": [");
    for (size_t i = 0; i < both->count; i++) {
        buffer_append_text(out, i ? ",\n  {\"name\": " : "\n  {\"name\": ");
        format_json_text(out, both->blocks[i].name);
        format_error_json(out, "median_error", both->blocks[i].median);
        format_error_json(out, "worst_error", both->blocks[i].worst);
        buffer_append_text(out, "}");
    }
    buffer_append_text(out, "]}\n");
}

static void format_report(const comparison *both, const block_trace *departed, buffer *out) {
    int width = 0;
    for (size_t i = 0; i < both->count; i++)
        width = MAX(width, (int)strlen(both->blocks[i].name));
    buffer_append_text(out, show_sizes(both->tp, both->pp, 1).text);
    buffer_format(out, " on %s against one float32 CPU rank, over %zu token%s\n", both->device,
                  both->tokens, plural(both->tokens));
    buffer_format(out, "%.0f%% of a block's rows must be within a relative error of %g\n\n",
                  100 * both->limit.share, both->limit.tolerance);
    buffer_format(out, "%-*s   median    worst\n", width, "after");
    for (size_t i = 0; i < both->count; i++) {
        const block_trace *block = &both->blocks[i];
        buffer_format(out, "%-*s  %7.1e  %7.1e%s\n", width, block->name, block->median,
                      block->worst, block == departed ? "  <- departs here" : "");
    }
    if (!departed)
        buffer_append_text(out, "\nEvery block agrees with the reference.\n");
}

static bool judge(comparison *both, bool as_json, infer_error *error) {
    if (both->out_of_memory.status != INFER_OK)
        return FAIL_MEMORY(error);
    const block_trace *departed = NULL;
    for (size_t i = 0; i < both->count; i++) {
        block_trace *block = &both->blocks[i];
        if (!summarise(block, both->limit, error))
            return false;
        if (!departed && block->judged > both->limit.tolerance)
            departed = block;
    }
    if (!departed && both->not_finite)
        departed = &both->blocks[both->count - 1];
    buffer out = {0};
    (as_json ? format_json : format_report)(both, departed, &out);
    if (!console_print(&out, error))
        return false;
    return !departed ||
           FAIL(error, INFER_ERROR_NUMERIC,
                "%s is the first to depart from the reference: its error is %.1e, above %g",
                departed->name, departed->judged, both->limit.tolerance);
}

static bool compare(loader *llm, comparison *both, infer_error *error) {
    token_list prompt;
    if (!loader_open_plan(llm, error) || !choose_prompt(llm, &prompt, error))
        return false;
    both->tp = infer_plan_describe(llm->plan)->tp;
    both->pp = infer_plan_describe(llm->plan)->pp;
    both->tokens = prompt.count;
    both->limit = loader_engine_options(llm).float32 ? FLOAT32_BOUND : HALF_BOUND;
    if (llm->args->tolerance != UNSET)
        both->limit.tolerance = llm->args->tolerance;

    settings plain = reference_settings(llm, prompt.count);
    loader reference = {.args = &plain};
    bool ok = loader_open_plan(&reference, error) && record(llm, prompt, both, error) &&
              replay(&reference, prompt, both, error);
    loader_close(&reference);
    return ok && judge(both, llm->args->json, error);
}

bool run_verify(loader *llm, infer_error *error) {
    comparison both = {.memory = &llm->memory};
    bool ok = compare(llm, &both, error);
    for (size_t i = 0; i < both.count; i++) {
        buffer_free(&both.blocks[i].recorded);
        buffer_free(&both.blocks[i].errors);
    }
    return ok;
}
