#include "engine/setup.h"

#include <inttypes.h>

#include "base/numbers.h"

/* For a device that is only described by its memory. */
enum { ASSUMED_STEP_TOKENS = 2048 };

static const infer_engine_options DEFAULT_OPTIONS = {
    .size = sizeof(infer_engine_options), .max_sequences = 1, .saved_states = -1};

void infer_engine_options_init(infer_engine_options *options, size_t size) {
    sized_init(options, size, &DEFAULT_OPTIONS);
}

static bool check_count(const char *flag, int count, int least, int most, infer_error *error) {
    return (count >= least && count <= most) ||
           FAIL(error, INFER_ERROR_ARGUMENT, "%s must be from 1 to %d, not %d", flag, most, count);
}

bool setup_begin(setup *self, const infer_plan *plan, const infer_engine_options *options,
                 infer_error *error) {
    *self = (setup){.options = DEFAULT_OPTIONS};
    if (!sized_read(&self->options, options, error))
        return false;
    const infer_engine_options *o = &self->options;
    const model_spec *m = &plan->model->model;
    self->request =
        (budget_request){.max_context = o->max_context ? o->max_context : m->max_context,
                         .context_is_firm = o->max_context > 0,
                         .max_sequences = o->max_sequences,
                         .step_tokens = o->step_tokens,
                         .kv_memory = o->kv_memory,
                         .saved_states = o->no_prefix_cache ? 0 : (int)o->saved_states};
    self->spec = (runtime_spec){
        .plan = &plan->plan,
        .sources = sources_random(&plan->plan.program, &self->scratch, error),
        .max_context = self->request.max_context,
        .cache_type = o->float32 ? DTYPE_F32 : DTYPE_BF16,
    };
    return self->spec.sources &&
           check_count("--max-context", o->max_context, 0, CONFIG_MAX_SIZE, error) &&
           check_count("--max-sequences", o->max_sequences, 1, INFER_MAX_SEQUENCES, error) &&
           check_count("--step-tokens", o->step_tokens, 0, INFER_MAX_STEP_TOKENS, error) &&
           check_count("--threads", o->threads, 0, INFER_MAX_THREADS, error) &&
           ((o->gpu_memory_share >= 0 && o->gpu_memory_share <= 1) ||
            FAIL(error, INFER_ERROR_ARGUMENT, "the share of a GPU's memory must be from 0 to 1")) &&
           ((o->saved_states >= -1 && o->saved_states <= INFER_MAX_SAVED_STATES) ||
            FAIL(error, INFER_ERROR_ARGUMENT, "--saved-states must be from 0 to %d, not %" PRId64,
                 INFER_MAX_SAVED_STATES, o->saved_states)) &&
           draft_setup_begin(self, error);
}

static const backend *choose_backend(const setup *self, infer_error *error) {
    const infer_engine_options *o = &self->options;
    if (o->device == INFER_DEVICE_CPU)
        return cpu_backend();
    if (o->device == INFER_DEVICE_CUDA || o->gpu_count > 0) {
        if (!o->float32)
            return cuda_backend(error);
        error_set(error, INFER_ERROR_UNSUPPORTED,
                  "--dtype float32 is not supported on CUDA; use --device cpu");
        return NULL;
    }
    infer_error why;
    const backend *cuda = o->float32 ? NULL : cuda_backend(&why);
    if (cuda)
        log_line(&o->callbacks, INFER_LOG_NOTE, "using CUDA: a GPU was found");
    else
        log_line(&o->callbacks, INFER_LOG_NOTE, "using the CPU: %s",
                 o->float32 ? "--dtype float32 runs only there" : why.message);
    return cuda ? cuda : cpu_backend();
}

static infer_allreduce choose_allreduce(infer_allreduce given, const infer_plan_info *plan) {
    if (given != INFER_ALLREDUCE_PLAN)
        return given;
    return plan->oneshot ? INFER_ALLREDUCE_ONESHOT
           : plan->nccl  ? INFER_ALLREDUCE_NCCL
                         : INFER_ALLREDUCE_AUTO;
}

/* What the back end reserves counts towards the share. */
static void keep_to_share(device_facts *facts, double share) {
    uint64_t most = (uint64_t)(share * (double)facts->total_bytes);
    if (share > 0 && !facts->host_memory)
        facts->free_bytes = MIN(facts->free_bytes, most - MIN(most, facts->reserved_bytes));
}

bool setup_choose_devices(setup *self, const infer_plan *plan, infer_error *error) {
    const infer_engine_options *o = &self->options;
    const backend *api = self->spec.backend = choose_backend(self, error);
    infer_allreduce allreduce = choose_allreduce(o->allreduce, &plan->info);
    bool oneshot = allreduce != INFER_ALLREDUCE_NCCL;
    group_options wanted = {.ranks = plan->plan.ranks,
                            .stages = plan->plan.pp,
                            .threads = o->threads,
                            .kernels = o->cpu_kernels,
                            .float32 = o->float32,
                            .gpus = o->gpus,
                            .gpu_count = o->gpu_count,
                            .callbacks = &o->callbacks,
                            .reference = cpu_backend(),
                            .switches = {o->gpu_plain, oneshot, o->gpu_tiles}};
    wanted.switches.oneshot_may_fall_back = allreduce != INFER_ALLREDUCE_ONESHOT;
    wanted.switches.deterministic = plan->deterministic;
    self->spec.group = api ? api->open(&wanted, error) : NULL;
    if (!self->spec.group)
        return false;
    for (int rank = 0; rank < wanted.ranks; rank++) {
        api->describe(self->spec.group, rank, &self->devices[rank]);
        keep_to_share(&self->devices[rank], o->gpu_memory_share);
    }
    if (self->request.step_tokens == 0)
        self->request.step_tokens = api->default_step_tokens;
    if (!self->draft)
        return true;
    self->draft->options.device = api == cpu_backend() ? INFER_DEVICE_CPU : INFER_DEVICE_CUDA;
    self->draft->request.step_tokens = self->request.step_tokens;
    return setup_choose_devices(self->draft, o->draft_model, error) || draft_failed(error);
}

bool setup_budget(setup *self, infer_error *error) {
    const backend *api = self->spec.backend;
    infer_error shortage;
    if (self->draft && !draft_set_aside(self, error))
        return false;
    do {
        if (!budget_plan(&self->budget, &self->spec, self->devices, &self->request, error))
            return false;
    } while (!budget_check(&self->budget, self->devices, &self->request, &shortage) &&
             !self->budget.capped && api->shrink_workspace &&
             api->shrink_workspace(self->spec.group, &self->options.callbacks));
    return true;
}

void setup_end(setup *self) {
    if (self->draft)
        setup_end(self->draft);
    if (self->spec.backend && self->spec.group)
        self->spec.backend->close(self->spec.group);
    arena_free(&self->scratch);
}

/* Stands in for devices that are not here: the CPU's layout, in separate memories. */
static bool assume_devices(setup *self, const infer_plan *plan, uint64_t bytes,
                           infer_error *error) {
    self->options.device = INFER_DEVICE_CPU;
    if (self->request.step_tokens == 0)
        self->request.step_tokens = ASSUMED_STEP_TOKENS;
    if (!setup_choose_devices(self, plan, error))
        return false;
    for (int rank = 0; rank < plan->plan.ranks; rank++)
        self->devices[rank] = (device_facts){.memory_id = rank, .free_bytes = bytes};
    for (int rank = 0; self->draft && rank < self->draft->spec.plan->ranks; rank++)
        self->draft->devices[rank] = self->devices[rank % plan->plan.ranks];
    return true;
}

infer_status infer_plan_fit(const infer_plan *plan, const infer_engine_options *options,
                            uint64_t rank_bytes, infer_fit *fit, infer_error *error) {
    setup s;
    bool ok = setup_begin(&s, plan, options, error) &&
              (rank_bytes ? assume_devices(&s, plan, rank_bytes, error)
                          : setup_choose_devices(&s, plan, error)) &&
              setup_budget(&s, error);
    if (ok) {
        infer_fit found = {.size = sizeof found,
                           .on_gpu = !s.budget.on_host,
                           .max_context = s.budget.max_context,
                           .shared_context = page_tables_longest(
                               &s.spec.tables, s.spec.pages / s.request.max_sequences,
                               s.budget.max_context, s.spec.limits.rows),
                           .saved_states = s.spec.saved_states};
        memcpy(found.rank_bytes, s.budget.open_bytes, sizeof found.rank_bytes);
        sized_copy(fit, &found);
    }
    setup_end(&s);
    return status_of(ok, error);
}
