/* `infer plan`: the layout, from config.json alone. */
#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/output_file.h"
#include "cli/plan/view.h"

static bool measure_fit(const loader *llm, const infer_plan *plan, infer_fit *fit,
                        infer_error *error) {
    infer_engine_options options = loader_engine_options(llm);
    options.max_context = 0;
    if (plan != llm->plan)
        options.callbacks.log = NULL;
    *fit = (infer_fit){.size = sizeof *fit};
    return infer_plan_fit(plan, &options, llm->args->rank_memory, fit, error) == INFER_OK;
}

static bool is_enough(const settings *args, const infer_fit *fit) {
    return fit->shared_context >= given_or(args->max_context, 1);
}

/* Rules a size out from its plan alone, which is much quicker than laying out its memory. */
static bool may_fit(const settings *args, const infer_plan_info *plan) {
    uint64_t tokens = (uint64_t)given_or(args->max_context, 1);
    for (int i = 0; args->rank_memory && i < plan->tp; i++)
        if (plan->ranks[i].weight_bytes + tokens * plan->lasting_kv_bytes[i] > args->rank_memory)
            return false;
    return true;
}

/* The sizes worth trying. Ranks on this CPU share its memory, so more of them cannot help. */
static infer_range sizes_to_try(const loader *llm, const infer_fit *fit) {
    uint64_t memory = llm->args->rank_memory;
    if (!memory)
        return (infer_range){1, fit->on_gpu ? INFER_MAX_RANKS + 1
                                            : infer_plan_describe(llm->plan)->tp + 1};
    uint64_t least_bytes = infer_model_describe(llm->model)->parameters * sizeof(uint16_t);
    uint64_t least = MIN(DIVIDE_UP(least_bytes, memory), INFER_MAX_RANKS + 1);
    return (infer_range){(int)least, INFER_MAX_RANKS + 1};
}

/* Tries equal shares at each size. One that the grid or the devices rule out does not fit. */
static bool find_smallest_tp(const loader *llm, fit_verdict *verdict, infer_error *error) {
    infer_plan_options options = loader_plan_options(llm);
    options.tensor_split = NULL;
    options.callbacks.log = NULL;
    infer_range sizes = sizes_to_try(llm, &verdict->fit);
    for (options.tp = sizes.first; options.tp < sizes.end && !verdict->smallest_tp; options.tp++) {
        infer_plan *plan = NULL;
        infer_fit fit;
        infer_status status = infer_plan_create(llm->model, &options, &plan, error);
        if (status == INFER_ERROR_FILE || status == INFER_ERROR_MEMORY)
            return false;
        if (plan && may_fit(llm->args, infer_plan_describe(plan)) &&
            measure_fit(llm, plan, &fit, error) && is_enough(llm->args, &fit)) {
            verdict->smallest_tp = options.tp;
            verdict->smallest_tp_context = fit.shared_context;
        }
        infer_plan_close(plan);
    }
    return true;
}

static bool judge_fit(const loader *llm, fit_verdict *verdict, infer_error *error) {
    int longest = infer_model_describe(llm->model)->max_context;
    if (llm->args->max_context > longest)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--max-context %d is more than the model's %d",
                    llm->args->max_context, longest);
    if (!measure_fit(llm, llm->plan, &verdict->fit, error))
        return false;
    verdict->fits = is_enough(llm->args, &verdict->fit);
    return verdict->fits || find_smallest_tp(llm, verdict, error);
}

static bool write_files(const plan_view *view, infer_error *error) {
    const settings *args = view->args;
    buffer yaml = {0}, svg = {0};
    if (args->export_path &&
        !(plan_format_yaml(view, &yaml, error) && output_save(args->export_path, &yaml, error)))
        return false;
    if (!args->svg_path)
        return true;
    plan_format_svg(view, &svg);
    return output_save(args->svg_path, &svg, error);
}

bool run_plan(loader *llm, infer_error *error) {
    llm->speculates = true;
    if (!loader_open_plan(llm, error))
        return false;
    llm->reuses_prompts = true;
    const settings *args = llm->args;
    plan_view view = {.args = args,
                      .model_name = llm->name,
                      .model = infer_model_describe(llm->model),
                      .plan = infer_plan_describe(llm->plan)};
    fit_verdict verdict = {0};
    /* Asking a GPU for its free memory starts CUDA, which is slow, so only a flag turns it on. */
    if (args->rank_memory || args->device || args->gpus.items) {
        if (!judge_fit(llm, &verdict, error))
            return false;
        view.verdict = &verdict;
    }
    if (!plan_fold(&view, &llm->memory, error) || !write_files(&view, error))
        return false;
    buffer out = {0};
    (args->json ? plan_format_json : plan_format_report)(&view, &out);
    return console_print(&out, error);
}
