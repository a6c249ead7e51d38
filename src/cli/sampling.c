#include "cli/sampling.h"

#include "cli/console.h"

enum { DEFAULT_COMPLETION_TOKENS = 256, DEFAULT_CHAT_TOKENS = 4096 };

static float choose(const char *name, bool given, double setting, double from_model) {
    double value = given ? setting : from_model;
    detail("%s %g (%s)", name, value, given ? "flag" : "model's default");
    return (float)value;
}

static void warn_if(bool idle, const char *flag, const char *reason) {
    if (idle)
        note("warning: %s has no effect, as %s", flag, reason);
}

static void warn_of_idle_flags(const settings *asked, const infer_request_options *options) {
    bool greedy = options->temperature == 0;
    if (!greedy && options->top_k != 1)
        return;
    const char *reason = greedy ? "the temperature is 0; set --temperature above 0"
                                : "top-k is 1; set --top-k to another number";
    warn_if(!greedy && asked->temperature != UNSET, "--temperature", reason);
    warn_if(greedy && asked->top_k != UNSET && asked->top_k != 1, "--top-k", reason);
    warn_if(asked->top_p != UNSET, "--top-p", reason);
    warn_if(asked->min_p != UNSET, "--min-p", reason);
    warn_if(asked->seed != UNSET, "--seed", reason);
}

infer_request_options sampling_defaults(const pipeline *run) {
    const settings *asked = run->asked;
    infer_request_options o;
    infer_request_options_init(&o, sizeof o, run->model);
    o.temperature =
        choose("temperature", asked->temperature != UNSET, asked->temperature, o.temperature);
    o.top_k = given_or(asked->top_k, o.top_k);
    choose("top-k", asked->top_k != UNSET, o.top_k, o.top_k);
    o.top_p = choose("top-p", asked->top_p != UNSET, asked->top_p, o.top_p);
    o.min_p = choose("min-p", asked->min_p != UNSET, asked->min_p, o.min_p);
    o.repetition_penalty = choose("repetition penalty", asked->repetition_penalty != UNSET,
                                  asked->repetition_penalty, o.repetition_penalty);
    o.presence_penalty = choose("presence penalty", asked->presence_penalty != 0,
                                asked->presence_penalty, o.presence_penalty);
    o.frequency_penalty = choose("frequency penalty", asked->frequency_penalty != 0,
                                 asked->frequency_penalty, o.frequency_penalty);
    o.max_tokens = asked->max_tokens;
    o.seed = asked->seed;
    o.logprobs = asked->logprobs;
    o.ignore_eos = asked->ignore_eos;
    if (asked->stop.count > 0) {
        o.stop = asked->stop.items;
        o.stop_count = asked->stop.count;
    }
    return o;
}

infer_request_options sampling_options(const pipeline *run) {
    const settings *asked = run->asked;
    infer_request_options options = sampling_defaults(run);
    warn_of_idle_flags(asked, &options);
    warn_if(asked->logprobs != UNSET && !asked->json, "--logprobs", "only --json shows them");
    return options;
}

infer_request_options sampling_for_prompt(const infer_request_options *defaults,
                                          token_list prompt) {
    infer_request_options options = *defaults;
    options.tokens = prompt.ids;
    options.token_count = prompt.count;
    options.new_text = prompt.is_chat;
    options.max_tokens = given_or(options.max_tokens,
                                  prompt.is_chat ? DEFAULT_CHAT_TOKENS : DEFAULT_COMPLETION_TOKENS);
    return options;
}
