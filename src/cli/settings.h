/* What the command line asked for. */
#pragma once

#include "base/arena.h"

#define DEFAULT_MODEL "HuggingFaceTB/SmolLM2-135M-Instruct"

enum { DEFAULT_SEQUENCES = 32 }; /* of the commands that take many requests */

enum { UNSET = -1, AUTOMATIC = 0 };

typedef struct {
    void *items;
    size_t count;
} value_list;

/* A flag that was not given leaves UNSET in a number, and zero in anything else. */
typedef struct {
    arena memory;
    bool help, version, verbose, json;

    const char *config_path, *shell;

    const char *model, *revision, *download_dir, *overrides, *quantize, *quantization;
    bool random_weights;

    int tp, pp, moe_ep;
    const char *sharding;
    value_list tensor_split; /* of double */
    bool expert_parallel, deterministic;

    const char *hardware, *hardware_path, *objective;
    bool search;
    const char *plan_text; /* no flag: the rules of a search's winner */

    const char *device, *dtype, *cpu_kernels;
    value_list gpus; /* of int32_t */
    int threads, max_context, max_sequences, step_tokens;
    uint64_t kv_memory;
    double gpu_memory_share;
    int saved_states;
    bool no_prefix_cache;

    const char *speculate, *draft_model;
    int draft_tokens, draft_tp;
    value_list draft_gpus; /* of int32_t */

    int machines, machine_timeout;
    infer_machines *world; /* not a flag: those machines, once they have met; otherwise NULL */

    const char *allreduce;
    bool gpu_plain;
    int gpu_tiles;

    const char *prompt, *messages_path, *prompts_path, *text_path;
    value_list tokens; /* of int32_t */
    bool raw, resume;
    const char *system, *chat_template, *template_variables;

    int max_tokens, top_k, logprobs;
    double temperature, top_p, min_p, repetition_penalty;
    double presence_penalty, frequency_penalty; /* may be negative, so 0 when not given */
    int64_t seed;
    value_list stop; /* of const char * */
    bool ignore_eos;

    const char *schema_path, *regex;
    value_list choices; /* of const char * */

    const char *host;
    value_list served_names, api_keys; /* of const char * */
    bool no_api_key;
    value_list allowed_origins, allowed_hosts; /* of const char * */
    int port, max_connections, max_queue, idle_seconds;
    uint64_t max_body;

    const char *output, *export_path, *svg_path, *reference;
    value_list rank_memory; /* of uint64_t: one for all the ranks, or one for each */
    int prompt_tokens, new_tokens, batch, repeat;
    double tolerance;

    int depth;
    bool profile, markdown;
    const char *stored_report, *baseline, *max_regression;
    struct {
        value_list tp, pp, sharding, batch, prompt_tokens,
            depth; /* of const char *, each checked */
    } sweeps;
} settings;

static inline int given_or(int setting, int fallback) {
    return setting == UNSET ? fallback : setting;
}
