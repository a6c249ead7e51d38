#include "cli/hardware.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "base/quantity.h"
#include "cli/console.h"
#include "cli/values.h"

infer_workload hardware_workload(const settings *args) {
    return (infer_workload){given_or(args->batch, 0), given_or(args->depth, 0),
                            given_or(args->prompt_tokens, 0), given_or(args->new_tokens, 0)};
}

static infer_objective objective_of(const settings *args) {
    bool is_throughput = args->objective && strcmp(args->objective, "throughput") == 0;
    return is_throughput ? INFER_OBJECTIVE_THROUGHPUT : INFER_OBJECTIVE_LATENCY;
}

static bool wants_search(const settings *args) {
    return args->search || args->tp == AUTOMATIC;
}

/* For any of the sizes that `plan` lists. */
static bool may_search(const settings *args) {
    bool is_listed = false;
    for (size_t i = 0; i < args->sweeps.tp.count; i++)
        is_listed |= strcasecmp(((const char **)args->sweeps.tp.items)[i], "auto") == 0;
    return is_listed || wants_search(args);
}

bool hardware_open(const loader *llm, infer_hardware **hardware, infer_error *error) {
    const settings *args = llm->args;
    bool searches = llm->only_plans ? may_search(args) : wants_search(args);
    if (args->objective && !may_search(args))
        return FAIL(error, INFER_ERROR_ARGUMENT, "--objective needs %s--tp auto",
                    llm->only_plans ? "--search or " : "");
    if (!args->hardware && !args->hardware_path && !searches)
        return true;
    if (args->rank_memory.items)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "--memory gives no speeds; name the cards with --hardware alone, as in 8xH100 "
                    "or, with another size, 8xH100:70GB");
    infer_engine_options engine = loader_engine_options(llm);
    engine.callbacks = (infer_callbacks){0};
    infer_hardware_options options;
    infer_hardware_options_init(&options, sizeof options);
    options.name = args->hardware;
    options.engine = &engine;
    options.machines = given_or(args->machines, llm->only_plans ? 0 : 1);
    options.untimed = !llm->only_plans && !(args->hardware && searches);
    if (infer_hardware_open(&options, hardware, error) != INFER_OK)
        return error->status == INFER_ERROR_ARGUMENT
                   ? FAIL(error, error->status, "--hardware: %s", error->message)
                   : false;
    bool on_gpu = infer_hardware_describe(*hardware)->on_gpu;
    return engine.device == INFER_DEVICE_AUTO || on_gpu == (engine.device == INFER_DEVICE_CUDA) ||
           FAIL(error, INFER_ERROR_ARGUMENT, "--device is %s, and --hardware has %s", args->device,
                on_gpu ? "GPUs" : "no GPUs");
}

/* ---- One rank for each device ---- */

static bool share_by_memory(loader *llm, settings *args, infer_error *error) {
    const infer_hardware_info *hardware = infer_hardware_describe(llm->hardware);
    infer_engine_options engine = loader_engine_options(llm);
    int ranks = args->tp * args->pp, devices[INFER_MAX_RANKS];
    double *shares = ARENA_NEW(&llm->memory, double, INFER_MAX_RANKS, error);
    if (!shares || infer_hardware_place(llm->hardware, ranks, &engine, devices, error) != INFER_OK)
        return false;
    double least = INFINITY, most = 0;
    for (int rank = 0; rank < ranks; rank++) {
        double mebibytes = (double)hardware->devices[devices[rank]].memory_bytes / MEBIBYTE;
        shares[rank] =
            fmax(mebibytes >= 8 * KIBI ? round(mebibytes / KIBI) : mebibytes / KIBI, 1e-6);
        least = fmin(least, mebibytes);
        most = fmax(most, mebibytes);
    }
    if (hardware->on_gpu && most > (1 + ALIKE_PERCENT / 100.0) * least)
        args->tensor_split = (value_list){shares, (size_t)ranks};
    return true;
}

static bool take_all_devices(loader *llm, settings *args, infer_error *error) {
    const infer_hardware_info *hardware = infer_hardware_describe(llm->hardware);
    int count =
        args->gpus.count ? (int)args->gpus.count * hardware->machines : hardware->device_count;
    if (args->tensor_split.items)
        return true;
    infer_plan_options plan = loader_plan_options(llm);
    int tp = 0, pp = 0;
    if (infer_plan_file_sizes(&plan, &tp, &pp, error) != INFER_OK)
        return false;
    if (hardware->on_gpu && MAX(tp, 1) * MAX(pp, 1) > count)
        tp = pp = 0; /* planning then says what the file asked for */
    args->pp = given_or(args->pp, pp ? pp : 1);
    args->tp = given_or(args->tp, tp ? tp : MAX(count / args->pp, 1));
    return share_by_memory(llm, args, error);
}

/* ---- The search's winner ---- */

static void leave_room(const loader *llm, infer_engine_options *engine, infer_workload *work) {
    int context = MIN(infer_model_describe(llm->model)->max_context, ROOMY_CONTEXT);
    if (engine->max_context || context < PROMPT_TOKENS + NEW_TOKENS)
        return;
    engine->max_context = context;
    *work = (infer_workload){.prompt_tokens = PROMPT_TOKENS, .new_tokens = NEW_TOKENS};
}

static bool run_search(loader *llm, infer_error *error) {
    const settings *args = llm->args;
    infer_plan_options plan = loader_plan_options(llm);
    infer_engine_options engine = loader_engine_options(llm);
    engine.saved_states = args->saved_states; /* by default, as many as a server would keep */
    /* A group for each rank, however many there turn out to be. */
    plan.moe_ep = given_or(args->moe_ep, 0);
    if (args->expert_parallel && !plan.path && !plan.moe_ep)
        plan.text = "tp_plan: {experts: expert}";
    infer_search_options options;
    infer_search_options_init(&options, sizeof options);
    options.objective = objective_of(args);
    options.work = llm->describes_work ? hardware_workload(args) : options.work;
    options.tp = given_or(args->tp, 0);
    options.pp = given_or(args->pp, 0);
    options.plan = &plan;
    options.engine = &engine;
    if (!llm->describes_work)
        leave_room(llm, &engine, &options.work);
    return infer_search_run(llm->model, llm->hardware, &options, &llm->search, error) == INFER_OK;
}

void hardware_format_candidate(const infer_candidate *shown, buffer *out) {
    const infer_plan_options *plan = shown->plan;
    buffer_append_text(out, show_sizes(plan->tp, (int)plan->pp, shown->machines).text);
    buffer_format(out, plan->moe_ep ? " --moe-ep %d" : "", plan->moe_ep);
    for (int i = 0; plan->tensor_split && i < plan->tp * plan->pp; i++)
        buffer_format(out, "%s%.15g", i ? "," : " --tensor-split ", plan->tensor_split[i]);
    for (int i = 0; i < shown->engine->gpu_count; i++)
        buffer_format(out, "%s%d", i ? "," : " --gpus ", shown->engine->gpus[i]);
}

static void note_choice(const loader *llm, const infer_candidate *chosen, bool fits) {
    buffer flags = {0};
    hardware_format_candidate(chosen, &flags);
    buffer_format(&flags, chosen->replicated ? ", and to replicate: %s" : "", chosen->replicated);
    if (!flags.out_of_memory)
        note("--tp auto chose %s, on %s%s", flags.data,
             infer_hardware_describe(llm->hardware)->summary,
             fits ? "" : "; no plan has all the room wanted, and this one is nearest");
    buffer_free(&flags);
}

static void take_plan(settings *args, const infer_plan_options *plan) {
    size_t shares = plan->tensor_split ? (size_t)(plan->tp * plan->pp) : 0;
    args->search = false;
    args->tp = plan->tp;
    args->pp = (int)plan->pp;
    args->moe_ep = plan->moe_ep ? plan->moe_ep : UNSET;
    args->plan_text = plan->text;
    args->tensor_split = (value_list){(void *)plan->tensor_split, shares};
}

void hardware_follow(settings *args, const infer_plan_options *chosen) {
    if (args->hardware || wants_search(args))
        take_plan(args, chosen);
    args->hardware = args->objective = NULL;
}

static bool take_winner(loader *llm, settings *args, infer_error *error) {
    if (!run_search(llm, error))
        return false;
    const infer_search_info *found = infer_search_describe(llm->search);
    const infer_candidate *chosen = found->count ? found->candidates[0] : found->nearest;
    take_plan(args, chosen->plan);
    args->plan_text = chosen->replicated ? args->plan_text : NULL;
    args->gpus = (value_list){(void *)chosen->engine->gpus, (size_t)chosen->engine->gpu_count};
    if (!llm->only_plans) {
        if (!llm->quiet)
            note_choice(llm, chosen, found->count > 0);
        return true;
    }
    /* So that the verdict is on the very work that the search judged. */
    const infer_workload *work = &chosen->estimate->work;
    args->max_sequences = chosen->engine->max_sequences > 1 ? chosen->engine->max_sequences : UNSET;
    if (found->count == 0)
        args->max_context =
            given_or(args->max_context, work->depth + work->prompt_tokens + work->new_tokens);
    return true;
}

bool hardware_settle(loader *llm, infer_error *error) {
    if (!llm->hardware && !hardware_open(llm, &llm->own_hardware, error))
        return false;
    llm->hardware = llm->hardware ? llm->hardware : llm->own_hardware;
    if (!llm->hardware)
        return true;
    settings *settled = ARENA_NEW(&llm->memory, settings, 1, error);
    if (!settled)
        return false;
    *settled = *llm->args;
    bool ok = (wants_search(settled) ? take_winner : take_all_devices)(llm, settled, error);
    if (!infer_hardware_describe(llm->hardware)->on_gpu)
        settled->device = "cpu";
    llm->args = settled;
    return ok;
}
