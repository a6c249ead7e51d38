/* `infer plan`: the layout, from config.json alone. */
#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/hardware.h"
#include "cli/output_file.h"
#include "cli/plan/speed.h"
#include "cli/plan/view.h"
#include "cli/sweep.h"

/* ---- The verdict ---- */

static uint64_t greatest_common_divisor(uint64_t a, uint64_t b) {
    return b ? greatest_common_divisor(b, a % b) : a;
}

/* Several sizes give the number of ranks; and their shares, unless --tensor-split does. */
static bool follow_memory(settings *args, arena *memory, infer_error *error) {
    const uint64_t *sizes = args->rank_memory.items;
    size_t count = args->rank_memory.count;
    if (count < 2)
        return true;
    args->pp = given_or(args->pp, 1);
    args->tp = given_or(args->tp, MAX((int)count / args->pp, 1));
    uint64_t unit = 0;
    bool equal = true;
    for (size_t i = 0; i < count; i++) {
        equal &= sizes[i] == sizes[0];
        unit = greatest_common_divisor(unit, sizes[i]);
    }
    if (count != (size_t)args->tp * (size_t)args->pp)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "--memory needs one size, or one for each rank: it has %zu, and --tp%s is %d",
                    count, args->pp > 1 ? " times --pp" : "", args->tp * args->pp);
    if (equal || args->tensor_split.items)
        return true;
    double *shares = ARENA_NEW(memory, double, count, error);
    for (size_t i = 0; shares && i < count; i++)
        shares[i] = (double)sizes[i] / (double)unit;
    args->tensor_split = (value_list){shares, count};
    return shares;
}

/* Asking a GPU for its free memory starts CUDA, which is slow, so only a flag turns it on. */
static bool wants_verdict(const settings *args) {
    return args->rank_memory.items || args->device || args->gpus.items;
}

/* The other machines are taken to be like this one. */
static bool judge_machines(const loader *llm, const infer_engine_options *engine,
                           const infer_fit_options *how, infer_fit *fit, infer_error *error) {
    infer_hardware_options here;
    infer_hardware_options_init(&here, sizeof here);
    here.engine = engine;
    here.machines = llm->args->machines;
    here.untimed = true;
    infer_hardware *hardware = NULL;
    bool ok = infer_hardware_open(&here, &hardware, error) == INFER_OK &&
              infer_hardware_capacity(hardware, llm->plan, engine, how, fit, error) == INFER_OK;
    infer_hardware_close(hardware);
    return ok;
}

static bool judge(loader *llm, const plan_view *view, bool advise, infer_fit *fit,
                  infer_error *error) {
    const settings *args = llm->args;
    int longest = infer_model_describe(llm->model)->max_context;
    if (args->max_context > longest)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--max-context %d is more than the model's %d",
                    args->max_context, longest);
    uint64_t sizes[INFER_MAX_RANKS];
    const uint64_t *given = args->rank_memory.items;
    for (size_t rank = 0; given && rank < COUNT_OF(sizes); rank++)
        sizes[rank] = given[rank % args->rank_memory.count];
    const infer_hardware_info *hardware =
        llm->hardware ? infer_hardware_describe(llm->hardware) : NULL;
    bool is_described = hardware && (!hardware->is_here || hardware->machines > 1);
    /* A run would have its tokenizer in memory too. */
    if (!given && !is_described && !llm->tokenizer)
        infer_tokenizer_open(llm->folder, &llm->tokenizer, error);

    llm->reuses_prompts = true;
    infer_engine_options options = loader_engine_options(llm);
    options.max_sequences = view->sequences;
    options.max_context = given_or(args->max_context, view->plan->max_context);
    infer_fit_options how = {
        .size = sizeof how, .rank_bytes = given ? sizes : NULL, .advise = advise};
    *fit = (infer_fit){.size = sizeof *fit};
    if (is_described)
        return infer_hardware_capacity(llm->hardware, llm->plan, &options, &how, fit, error) ==
               INFER_OK;
    if (!given && args->machines > 1)
        return judge_machines(llm, &options, &how, fit, error);
    return infer_plan_capacity(llm->plan, &options, &how, fit, error) == INFER_OK;
}

/* ---- One plan, and several ---- */

/* All the plans have the same hardware, which is timed only once. */
static loader loader_for(const loader *llm, const settings *args) {
    return (loader){args, .only_plans = true, .describes_work = true,
                    .hardware = llm->own_hardware};
}

static bool open_view(loader *llm, bool advise, plan_view *view, infer_error *error) {
    llm->speculates = true;
    if (!loader_open_plan(llm, error))
        return false;
    const infer_plan_info *plan = infer_plan_describe(llm->plan);
    if (llm->args->machines > plan_rank_count(plan))
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "%d machines need a rank each, and the plan has %d; give --tp or --pp",
                    llm->args->machines, plan_rank_count(plan));
    *view =
        (plan_view){.args = llm->args,
                    .model_name = llm->name,
                    .model = infer_model_describe(llm->model),
                    .plan = plan,
                    .sequences = given_or(llm->args->max_sequences, MAX(plan->max_sequences, 1))};
    if (llm->hardware || wants_verdict(llm->args)) {
        infer_fit *fit = ARENA_NEW(&llm->memory, infer_fit, 1, error);
        if (!fit || !judge(llm, view, advise, fit, error))
            return false;
        view->fit = fit;
    }
    if (llm->hardware) {
        speed_view *speed = ARENA_NEW(&llm->memory, speed_view, 1, error);
        if (!speed || !speed_view_fill(speed, llm, error))
            return false;
        view->speed = speed;
    }
    return plan_fold(view, &llm->memory, error);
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

static bool show_one(loader *llm, buffer *out, infer_error *error) {
    settings args = sweep_settings(llm->args, 0);
    loader one = loader_for(llm, &args);
    plan_view view;
    bool ok = follow_memory(&args, &llm->memory, error) && open_view(&one, true, &view, error) &&
              write_files(&view, error);
    if (ok)
        (args.json ? plan_format_json : plan_format_report)(&view, out);
    loader_close(&one);
    return ok;
}

static void add_result(const plan_view *view, bool first, table *rows, buffer *out) {
    if (view->args->json) {
        buffer_append_text(out, first ? "{\"results\": [\n" : ",\n");
        plan_format_json(view, out);
        return;
    }
    if (first)
        plan_format_heading(view, false, out);
    plan_add_row(view, rows);
}

static bool show_several(loader *llm, size_t count, buffer *out, infer_error *error) {
    if (llm->args->export_path || llm->args->svg_path)
        return FAIL(error, INFER_ERROR_ARGUMENT, "%s takes one plan, and the lists make %zu",
                    llm->args->svg_path ? "--svg" : "--export", count);
    const char *model = llm->args->model;
    table rows = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        settings args = sweep_settings(llm->args, i);
        args.model = model;
        loader one = loader_for(llm, &args);
        plan_view view;
        ok = follow_memory(&args, &llm->memory, error) &&
             open_view(&one, args.json, &view, error) &&
             (model = arena_format(&llm->memory, error, "%s", one.name));
        if (ok)
            add_result(&view, i == 0, &rows, out);
        loader_close(&one);
    }
    if (llm->args->json)
        buffer_append_text(out, "]}\n");
    else
        table_finish(&rows, out, false);
    return ok;
}

static bool open_hardware(loader *llm, infer_error *error) {
    llm->only_plans = true;
    if (!hardware_open(llm, &llm->own_hardware, error))
        return false;
    if (!llm->args->hardware_path)
        return true;
    buffer yaml = {0};
    buffer_append_text(&yaml, infer_hardware_describe(llm->own_hardware)->yaml);
    return output_save(llm->args->hardware_path, &yaml, error);
}

bool run_plan(loader *llm, infer_error *error) {
    size_t count;
    buffer out = {0};
    bool ok = sweep_count(llm->args, &count, error) && open_hardware(llm, error) &&
              (count == 1 ? show_one(llm, &out, error) : show_several(llm, count, &out, error)) &&
              console_print(&out, error);
    buffer_free(&out);
    return ok;
}
