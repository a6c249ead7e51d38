#include "engine/setup.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "engine/machines/machines.h"

static const infer_engine_options DEFAULT_OPTIONS = {
    .size = sizeof(infer_engine_options), .max_sequences = 1, .saved_states = -1};

void infer_engine_options_init(infer_engine_options *options, size_t size) {
    sized_init(options, size, &DEFAULT_OPTIONS);
}

static bool check_count(const char *flag, int count, int least, int most, infer_error *error) {
    return (count >= least && count <= most) ||
           FAIL(error, INFER_ERROR_ARGUMENT, "%s must be from 1 to %d, not %d", flag, most, count);
}

bool setup_read_options(infer_engine_options *to, const infer_engine_options *options,
                        infer_error *error) {
    const infer_engine_options *o = to;
    *to = DEFAULT_OPTIONS;
    return sized_read(to, options, error) &&
           check_count("--max-context", o->max_context, 0, CONFIG_MAX_SIZE, error) &&
           check_count("--max-sequences", o->max_sequences, 1, INFER_MAX_SEQUENCES, error) &&
           check_count("--step-tokens", o->step_tokens, 0, INFER_MAX_STEP_TOKENS, error) &&
           check_count("--threads", o->threads, 0, INFER_MAX_THREADS, error) &&
           ((o->gpu_memory_share >= 0 && o->gpu_memory_share <= 1) ||
            FAIL(error, INFER_ERROR_ARGUMENT, "the share of a GPU's memory must be from 0 to 1")) &&
           ((o->saved_states >= -1 && o->saved_states <= INFER_MAX_SAVED_STATES) ||
            FAIL(error, INFER_ERROR_ARGUMENT, "--saved-states must be from 0 to %d, not %" PRId64,
                 INFER_MAX_SAVED_STATES, o->saved_states));
}

static budget_request make_request(const infer_engine_options *o, const infer_plan *plan) {
    int context = o->max_context;
    return (budget_request){.max_context = context ? context : plan->model->model.max_context,
                            .context_is_firm = context > 0,
                            .max_sequences = o->max_sequences,
                            .step_tokens = o->step_tokens,
                            .kv_memory = o->kv_memory,
                            .saved_states = o->no_prefix_cache ? 0 : (int)o->saved_states};
}

bool setup_begin(setup *self, const infer_plan *plan, const infer_engine_options *options,
                 infer_error *error) {
    *self = (setup){0};
    if (!setup_read_options(&self->options, options, error))
        return false;
    const infer_engine_options *o = &self->options;
    self->request = make_request(o, plan);
    self->spec = (runtime_spec){
        .plan = &plan->plan,
        .sources = sources_random(&plan->plan.program, &self->scratch, error),
        .max_context = self->request.max_context,
        .cache_type = o->float32 ? DTYPE_F32 : DTYPE_BF16,
    };
    return self->spec.sources && draft_setup_begin(self, error);
}

bool setup_find_weights(setup *self, const infer_plan *plan, checkpoint *files,
                        infer_error *error) {
    const model_spec *m = &plan->model->model;
    const infer_callbacks *callbacks = &self->options.callbacks;
    if (self->options.random_weights)
        return true;
    if (!checkpoint_open(files, m->folder, callbacks, error))
        return false;
    const weight_source *found = sources_find(&plan->plan.program, &m->quantization, files,
                                              &self->scratch, callbacks, error);
    if (found)
        self->spec.sources = found;
    return found;
}

const backend *setup_choose_backend(const infer_engine_options *options, bool is_described,
                                    infer_error *error) {
    const infer_engine_options *o = options;
    if (o->device == INFER_DEVICE_CPU)
        return cpu_backend();
    if (o->device == INFER_DEVICE_CUDA || o->gpu_count > 0) {
        if (!o->float32)
            return is_described ? described_gpu_backend() : cuda_backend(error);
        error_set(error, INFER_ERROR_UNSUPPORTED,
                  "--dtype float32 is not supported on CUDA; use --device cpu");
        return NULL;
    }
    if (is_described)
        return o->float32 ? cpu_backend() : described_gpu_backend();
    infer_error why;
    const backend *cuda = o->float32 ? NULL : cuda_backend(&why);
    if (cuda)
        log_line(&o->callbacks, INFER_LOG_NOTE, "using CUDA: a GPU was found");
    else
        log_line(&o->callbacks, INFER_LOG_NOTE, "using the CPU: %s",
                 o->float32 ? "--dtype float32 runs only there" : why.message);
    return cuda ? cuda : cpu_backend();
}

static infer_allreduce choose_allreduce(infer_allreduce given, const sharding *plan) {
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

/* Gives a device the memory that was described, in place of its own. */
static void resize_device(setup *self, int rank) {
    const backend *api = self->spec.backend;
    device_facts *facts = &self->devices[rank];
    uint64_t bytes = self->rank_bytes[rank];
    uint64_t reserve = api->reserve_bytes ? api->reserve_bytes(self->spec.group, bytes) : 0;
    facts->name[0] = '\0';
    facts->memory_id = self->memory_ids ? self->memory_ids[rank] : rank;
    facts->total_bytes = bytes;
    facts->reserved_bytes = MIN(reserve, bytes);
    facts->free_bytes = bytes - facts->reserved_bytes;
}

bool setup_choose_devices(setup *self, const infer_plan *plan, infer_error *error) {
    const infer_engine_options *o = &self->options;
    const backend *api = self->spec.backend = setup_choose_backend(o, self->rank_bytes, error);
    infer_allreduce allreduce = choose_allreduce(o->allreduce, &plan->plan);
    bool oneshot = allreduce != INFER_ALLREDUCE_NCCL;
    group_options wanted = {.ranks = plan->plan.ranks,
                            .stages = plan->plan.pp,
                            .threads = o->threads,
                            .kernels = machines_choose_kernels(o),
                            .float32 = o->float32,
                            .gpus = o->gpus,
                            .gpu_count = o->gpu_count,
                            .callbacks = &o->callbacks,
                            .reference = cpu_backend(),
                            .switches = {o->gpu_plain, oneshot, o->gpu_tiles},
                            .peers = self->peers};
    wanted.switches.oneshot_may_fall_back = allreduce != INFER_ALLREDUCE_ONESHOT;
    wanted.switches.deterministic = plan->deterministic;
    self->spec.group = api ? api->open(&wanted, error) : NULL;
    if (!self->spec.group)
        return false;
    infer_range own = peers_own_ranks(wanted.peers, wanted.ranks);
    for (int rank = own.first; rank < own.end; rank++) {
        api->describe(self->spec.group, rank, &self->devices[rank]);
        if (self->rank_bytes)
            resize_device(self, rank);
        keep_to_share(&self->devices[rank], o->gpu_memory_share);
    }
    if (self->request.step_tokens == 0)
        self->request.step_tokens = api->default_step_tokens;
    if (!self->draft)
        return true;
    self->draft->options.device = api == cpu_backend() ? INFER_DEVICE_CPU : INFER_DEVICE_CUDA;
    self->draft->request.step_tokens = self->request.step_tokens;
    if (self->rank_bytes && !draft_describe_devices(self, error))
        return false;
    return setup_choose_devices(self->draft, o->draft_model, error) || draft_failed(error);
}

bool setup_lay_out(setup *self, infer_error *error) {
    return (!self->draft || draft_set_aside(self, error)) &&
           budget_plan(&self->budget, &self->spec, self->devices, &self->request, error);
}

bool setup_budget(setup *self, infer_error *error) {
    const backend *api = self->spec.backend;
    do {
        if (!setup_lay_out(self, error))
            return false;
    } while (setup_held_sequences(self) == 1 && !setup_fits(self) &&
             !budget_is_capped(&self->budget) && api->shrink_workspace &&
             api->shrink_workspace(self->spec.group, &self->options.callbacks));
    return true;
}

runtime_options setup_runtime_options(const setup *self) {
    const infer_engine_options *o = &self->options;
    return (runtime_options){.spec = self->spec,
                             .local_ranks = peers_own_ranks(self->peers, self->spec.plan->ranks),
                             .observe = o->observe,
                             .observe_user = o->observe_user,
                             .footprints = self->budget.ranks,
                             .callbacks = &o->callbacks};
}

void setup_end(setup *self) {
    if (self->draft)
        setup_end(self->draft);
    if (self->spec.backend && self->spec.group)
        self->spec.backend->close(self->spec.group);
    arena_free(&self->scratch);
}
