#include "cli/sampling.h"

#include "cli/console.h"
#include "cli/input.h"

static float choose(const char *name, bool given, double setting, double from_model) {
    double value = given ? setting : from_model;
    detail("%s %g (%s)", name, value, given ? "flag" : "model's default");
    return (float)value;
}

static void warn_if(bool unused, const char *flag, const char *reason) {
    if (unused)
        note("warning: %s has no effect, as %s", flag, reason);
}

static void warn_of_unused_flags(const settings *args, const infer_request_options *options) {
    bool greedy = options->temperature == 0;
    if (!greedy && options->top_k != 1)
        return;
    const char *reason = greedy ? "the temperature is 0; set --temperature above 0"
                                : "top-k is 1; set --top-k to another number";
    warn_if(!greedy && args->temperature != UNSET, "--temperature", reason);
    warn_if(greedy && args->top_k != UNSET && args->top_k != 1, "--top-k", reason);
    warn_if(args->top_p != UNSET, "--top-p", reason);
    warn_if(args->min_p != UNSET, "--min-p", reason);
    warn_if(args->seed != UNSET, "--seed", reason);
}

static bool read_schema(loader *llm, const char *path, infer_error *error) {
    buffer text = {0};
    if (input_read(path, MAX_INPUT_BYTES, &text, error))
        llm->format.json_schema = arena_copy(&llm->memory, text.data, text.length, error);
    llm->format.json_schema_length = text.length;
    llm->format.name = input_name(path);
    buffer_free(&text);
    return llm->format.json_schema;
}

bool sampling_read_constraint(loader *llm, infer_error *error) {
    const settings *args = llm->args;
    int given = !!args->schema_path + !!args->regex + (args->choices.count > 0);
    if (given != 1)
        return given == 0 || FAIL(error, INFER_ERROR_ARGUMENT,
                                  "give only one of --json-schema, --regex and --choice");
    infer_constraint_options_init(&llm->format, sizeof llm->format);
    llm->format.regex = args->regex;
    llm->format.choices = args->choices.items;
    llm->format.choice_count = args->choices.count;
    llm->format.name = args->regex ? "--regex" : "--choice";
    return (!args->schema_path || read_schema(llm, args->schema_path, error)) &&
           infer_constraint_create(&llm->format, &llm->constraint, error) == INFER_OK;
}

infer_request_options sampling_defaults(const loader *llm) {
    const settings *args = llm->args;
    infer_request_options o;
    infer_request_options_init(&o, sizeof o, llm->model);
    o.temperature =
        choose("temperature", args->temperature != UNSET, args->temperature, o.temperature);
    o.top_k = given_or(args->top_k, o.top_k);
    choose("top-k", args->top_k != UNSET, o.top_k, o.top_k);
    o.top_p = choose("top-p", args->top_p != UNSET, args->top_p, o.top_p);
    o.min_p = choose("min-p", args->min_p != UNSET, args->min_p, o.min_p);
    o.repetition_penalty = choose("repetition penalty", args->repetition_penalty != UNSET,
                                  args->repetition_penalty, o.repetition_penalty);
    o.presence_penalty = choose("presence penalty", args->presence_penalty != 0,
                                args->presence_penalty, o.presence_penalty);
    o.frequency_penalty = choose("frequency penalty", args->frequency_penalty != 0,
                                 args->frequency_penalty, o.frequency_penalty);
    o.max_tokens = args->max_tokens;
    o.seed = args->seed;
    o.logprobs = args->logprobs;
    o.ignore_eos = args->ignore_eos;
    o.constraint = llm->constraint;
    if (args->stop.count > 0) {
        o.stop = args->stop.items;
        o.stop_count = args->stop.count;
    }
    return o;
}

infer_request_options sampling_options(const loader *llm) {
    const settings *args = llm->args;
    infer_request_options options = sampling_defaults(llm);
    warn_of_unused_flags(args, &options);
    warn_if(args->logprobs != UNSET && !args->json, "--logprobs", "only --json shows them");
    return options;
}
