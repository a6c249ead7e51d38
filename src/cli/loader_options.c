/* The settings, as the library's options. */
#include <string.h>

#include "base/numbers.h"
#include "cli/console.h"
#include "cli/loader.h"

infer_plan_options loader_plan_options(const loader *llm) {
    const settings *args = llm->args;
    infer_plan_options options;
    infer_plan_options_init(&options, sizeof options);
    options.pp = given_or(args->pp, 1);
    int listed = (int)args->tensor_split.count / options.pp;
    options.tp = args->tp > AUTOMATIC ? args->tp : listed ? listed : 1;
    options.path = args->sharding;
    options.text = args->plan_text;
    options.tensor_split = args->tensor_split.items;
    options.moe_ep = given_or(args->moe_ep, args->expert_parallel ? options.tp : 0);
    options.deterministic = args->deterministic;
    if (args->quantize)
        options.quantize =
            strcmp(args->quantize, "int8") == 0 ? INFER_QUANTIZE_INT8 : INFER_QUANTIZE_INT4;
    if (!llm->quiet)
        options.callbacks = console_callbacks();
    return options;
}

static infer_speculate choose_speculation(const loader *llm) {
    const settings *args = llm->args;
    const char *mode = args->speculate ? args->speculate : "";
    if (!llm->speculates || args->draft_tokens == 0 || strcmp(mode, "off") == 0)
        return INFER_SPECULATE_OFF;
    return strcmp(mode, "ngram") == 0 ? INFER_SPECULATE_NGRAM : INFER_SPECULATE_AUTO;
}

infer_engine_options loader_engine_options(const loader *llm) {
    const settings *args = llm->args;
    infer_engine_options options;
    infer_engine_options_init(&options, sizeof options);
    options.tokenizer = llm->tokenizer;
    if (args->device && strcmp(args->device, "auto") != 0)
        options.device = strcmp(args->device, "cpu") == 0 ? INFER_DEVICE_CPU : INFER_DEVICE_CUDA;
    options.gpus = args->gpus.items;
    options.gpu_count = (int)args->gpus.count;
    options.threads = given_or(args->threads, options.threads);
    options.cpu_kernels = args->cpu_kernels;
    options.float32 = args->dtype && strcmp(args->dtype, "float32") == 0;
    options.max_context = given_or(args->max_context, options.max_context);
    options.max_sequences = given_or(args->max_sequences, options.max_sequences);
    options.step_tokens = given_or(args->step_tokens, options.step_tokens);
    options.kv_memory = args->kv_memory;
    options.saved_states =
        given_or(args->saved_states, llm->reuses_prompts ? (int)options.saved_states : 0);
    options.gpu_memory_share = MAX(args->gpu_memory_share, 0);
    options.no_prefix_cache = args->no_prefix_cache;
    if (args->allreduce)
        options.allreduce = strcmp(args->allreduce, "auto") == 0   ? INFER_ALLREDUCE_AUTO
                            : strcmp(args->allreduce, "nccl") == 0 ? INFER_ALLREDUCE_NCCL
                                                                   : INFER_ALLREDUCE_ONESHOT;
    options.gpu_plain = args->gpu_plain;
    options.gpu_tiles = given_or(args->gpu_tiles, options.gpu_tiles);
    options.random_weights = args->random_weights;
    options.speculate = choose_speculation(llm);
    options.draft_tokens = given_or(args->draft_tokens, 0);
    options.draft_model = llm->draft ? llm->draft->plan : NULL;
    options.draft_gpus = args->draft_gpus.items;
    options.draft_gpu_count = (int)args->draft_gpus.count;
    options.machines = args->world;
    options.callbacks = console_callbacks();
    return options;
}
