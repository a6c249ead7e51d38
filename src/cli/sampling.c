#include "cli/sampling.h"

#include "cli/console.h"

enum { DEFAULT_COMPLETION_TOKENS = 256, DEFAULT_CHAT_TOKENS = 4096 };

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

infer_request_options sampling_for_prompt(const infer_request_options *defaults,
                                          token_list prompt) {
    infer_request_options options = *defaults;
    options.tokens = prompt.ids;
    options.token_count = prompt.count;
    options.new_text = prompt.is_chat && !prompt.continues;
    options.max_tokens = given_or(options.max_tokens,
                                  prompt.is_chat ? DEFAULT_CHAT_TOKENS : DEFAULT_COMPLETION_TOKENS);
    return options;
}
