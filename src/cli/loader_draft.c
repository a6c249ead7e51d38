/* --draft-model: a second loader, which goes as far as its plan. */
#include "cli/loader.h"

/* It takes only --deterministic from the target's plan, and --quantize unless it is quantized. */
static bool plan_draft(loader *llm, const infer_plan_options *target, infer_error *error) {
    loader *draft = llm->draft = ARENA_NEW(&llm->memory, loader, 1, error);
    settings *named = ARENA_NEW(&llm->memory, settings, 1, error);
    if (!draft || !named)
        return false;
    named->model = llm->args->draft_model;
    draft->args = named;
    if (!loader_fetch(draft, HUB_CONFIG, error) ||
        infer_model_open(draft->folder, &target->callbacks, &draft->model, error) != INFER_OK)
        return false;
    infer_plan_options options;
    infer_plan_options_init(&options, sizeof options);
    options.tp = given_or(llm->args->draft_tp, 1);
    options.deterministic = target->deterministic;
    options.callbacks = target->callbacks;
    if (!infer_model_describe(draft->model)->quantization)
        options.quantize = target->quantize;
    return infer_plan_create(draft->model, &options, &draft->plan, error) == INFER_OK;
}

bool loader_open_draft(loader *llm, const infer_plan_options *target, infer_error *error) {
    const settings *args = llm->args;
    if (!llm->speculates)
        return true;
    if (!args->draft_model)
        return (args->draft_tp == UNSET && !args->draft_gpus.items) ||
               FAIL(error, INFER_ERROR_ARGUMENT, "--draft-tp and --draft-gpus need --draft-model");
    if (loader_engine_options(llm).speculate == INFER_SPECULATE_AUTO)
        return plan_draft(llm, target, error) ||
               FAIL(error, error->status, "--draft-model: %s", error->message);
    log_line(&target->callbacks, INFER_LOG_WARNING, "--draft-model has no effect with --%s %s",
             args->draft_tokens == 0 ? "draft-tokens" : "speculate",
             args->draft_tokens == 0 ? "0" : args->speculate);
    return true;
}
