#include "runtime/runtime.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/resources.h"
#include "runtime/crew.h"
#include "runtime/load.h"

typedef struct {
    arena memory;
    device *device;
    comm *comm;
    binding binding;
    double seconds[INFER_MAX_OPS]; /* by work slot, since they were last counted */
} rank_state;

struct runtime {
    runtime_options options;
    const backend *api;
    crew *crew;
    rank_state ranks[INFER_MAX_RANKS];
    load_progress progress;
    batch step;
    timing timing;
    float *logits, *observed; /* rank 0 fills these */
    int32_t *tokens;
    int token_count;
};

static void stop_ranks(void *context) {
    runtime *self = context;
    self->progress.stopped = true;
    self->api->abort(self->options.group);
}

static bool give_up_rank(void *context, int rank, double elapsed_seconds, infer_error *error) {
    const runtime *self = context;
    return self->api->give_up(self->options.group, rank, elapsed_seconds, error);
}

/* ---- Opening ---- */

static bool allocate_results(runtime *self, rank_state *first, infer_error *error) {
    const blueprint *design = &self->options.design;
    size_t logits = (size_t)design->limits.outputs * (size_t)first->binding.logits.width;
    size_t hidden = (size_t)range_size(plan_channels(design->plan, 0, 0));
    size_t observed = self->options.observe ? (size_t)design->limits.rows * hidden : 0;
    self->logits = ARENA_NEW(&first->memory, float, logits, error);
    self->observed = ARENA_NEW(&first->memory, float, observed, error);
    self->tokens = ARENA_NEW(&first->memory, int32_t, (size_t)design->limits.outputs, error);
    return self->logits && self->observed && self->tokens;
}

static bool allocate_job(void *context, int rank, infer_error *error) {
    runtime *self = context;
    rank_state *state = &self->ranks[rank];
    const blueprint *design = &self->options.design;
    bool observed = self->options.observe && rank == 0;
    char *regions[REGION_COUNT] = {0};
    state->device = self->api->attach(self->options.group, rank, &design->limits, error);
    if (!state->device)
        return false;
    const size_t *bytes = self->options.footprints[rank].bytes;
    for (region which = 0; which < REGION_COUNT; which++) {
        if (bytes[which] == 0)
            continue;
        regions[which] = self->api->allocate(state->device, bytes[which], error);
        if (!regions[which])
            return false;
    }
    return bind_rank(&state->binding, design, rank, regions, observed, &state->memory, error) &&
           (rank > 0 || allocate_results(self, state, error));
}

static bool connect_job(void *context, int rank, infer_error *error) {
    runtime *self = context;
    self->ranks[rank].comm = self->api->connect(self->ranks[rank].device, error);
    return self->ranks[rank].comm;
}

static bool load_job(void *context, int rank, infer_error *error) {
    runtime *self = context;
    const rank_state *state = &self->ranks[rank];
    return load_weights(&self->options.design, &state->binding, state->device, &self->progress,
                        error) &&
           (!self->api->queues_work || self->api->finish(state->device, error));
}

/* The caller hears of progress meanwhile, and may cancel. */
static bool run_reported(runtime *self, crew_job *job, infer_error *error) {
    const infer_callbacks *callbacks = self->options.callbacks;
    uint64_t total = 0;
    for (int rank = 0; rank < self->options.design.plan->ranks; rank++)
        total += load_bytes(&self->options.design, &self->ranks[rank].binding);
    crew_start(self->crew, job);
    for (bool finished = !callbacks->progress; !finished;) {
        finished = crew_wait_briefly(self->crew);
        if (!callbacks->progress(callbacks->user, self->progress.bytes_done, total)) {
            stop_ranks(self);
            break;
        }
    }
    if (!crew_finish(self->crew, error) && error->status != INFER_CANCELLED)
        return false;
    return !self->progress.stopped || FAIL(error, INFER_CANCELLED, "loading was cancelled");
}

static bool connect_all(runtime *self, infer_error *error) {
    if (!run_reported(self, connect_job, error))
        return false;
    if (self->ranks[0].comm->report)
        log_line(self->options.callbacks, INFER_LOG_DETAIL, "%s", self->ranks[0].comm->report);
    return true;
}

runtime *runtime_open(const runtime_options *options, infer_error *error) {
    runtime *self = calloc(1, sizeof *self);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    self->options = *options;
    self->api = options->design.backend;
    int ranks = options->design.plan->ranks;
    bool spin = !self->api->queues_work && ranks <= resources_cores("");
    crew_hooks hooks = {self, stop_ranks, self->api->give_up ? give_up_rank : NULL};
    self->crew = crew_open(ranks, spin, hooks, error);
    /* Allocating while another rank waits in a collective can deadlock GPUs, hence the phases. */
    if (self->crew && crew_run(self->crew, allocate_job, error) && connect_all(self, error))
        return self;
    runtime_close(self);
    return NULL;
}

bool runtime_load(runtime *self, infer_error *error) {
    return run_reported(self, load_job, error);
}

static bool detach_job(void *context, int rank, infer_error *error) {
    (void)error;
    runtime *self = context;
    if (self->ranks[rank].device)
        self->api->detach(self->ranks[rank].device);
    arena_free(&self->ranks[rank].memory);
    return true;
}

void runtime_close(runtime *self) {
    infer_error ignored;
    if (self && self->crew) {
        crew_run(self->crew, detach_job, &ignored);
        if (!crew_close(self->crew))
            return; /* a thread that is stuck in a driver may still read its calls */
    }
    free(self);
}

const char *runtime_transport(const runtime *self) {
    return self->options.design.plan->ranks > 1 ? self->ranks[0].comm->transport : NULL;
}

/* ---- A step ---- */

static bool read_rows(const runtime *self, float *to, activation from, int rows,
                      infer_error *error) {
    size_t bytes = (size_t)rows * (size_t)from.width * sizeof(float);
    return self->api->read(self->ranks[0].device, to, from.data, bytes, error);
}

static bool end_stage(const runtime *self, const rank_state *state, const stage *s, int rows,
                      infer_error *error) {
    comm *ranks = state->comm;
    switch (s->then) {
    case THEN_ALL_REDUCE:
        return ranks->all_reduce(ranks, s->out.data, (size_t)rows * s->out.width, error);
    case THEN_ALL_GATHER:
        return ranks->all_gather(ranks, &(gather_args){s->in, s->out, s->held}, rows, error);
    case THEN_OBSERVE:
        if (!read_rows(self, self->observed, s->out, rows, error))
            return false;
        self->options.observe(self->options.observe_user, s->name, self->observed, rows,
                              s->out.width);
        return true;
    default:
        return true;
    }
}

/* Gives the time since `start` to a slot, once the device has done its work. */
static bool charge(const runtime *self, rank_state *state, int slot, double start,
                   infer_error *error) {
    bool ok = !self->api->queues_work || self->api->finish(state->device, error);
    state->seconds[slot] += clock_seconds() - start;
    return ok;
}

static bool run_calls(const runtime *self, rank_state *state, const stage *s, infer_error *error) {
    if (self->timing != TIME_OPS)
        return s->call_count == 0 || self->api->run(state->device, s->calls, s->call_count, error);
    for (const call *c = s->calls; c < s->calls + s->call_count; c++) {
        double start = clock_seconds();
        if (!self->api->run(state->device, c, 1, error) ||
            !charge(self, state, work_slot(c), start, error))
            return false;
    }
    return true;
}

static bool run_stage(const runtime *self, rank_state *state, const stage *s, infer_error *error) {
    int rows = s->on_outputs ? self->step.outputs : self->step.rows;
    if (rows == 0)
        return true;
    if (!run_calls(self, state, s, error))
        return false;
    if (self->timing == TIME_NOTHING || (s->then != THEN_ALL_REDUCE && s->then != THEN_ALL_GATHER))
        return end_stage(self, state, s, rows, error);
    int slot = s->then == THEN_ALL_REDUCE ? SLOT_ALL_REDUCE : SLOT_ALL_GATHER;
    double start = clock_seconds();
    return end_stage(self, state, s, rows, error) && charge(self, state, slot, start, error);
}

static bool run_stages(const runtime *self, rank_state *state, const stage *stages, int count,
                       infer_error *error) {
    for (const stage *s = stages; s < stages + count; s++)
        if (!run_stage(self, state, s, error))
            return false;
    return true;
}

static bool run_layers(const runtime *self, rank_state *state, infer_error *error) {
    return self->api->begin(state->device, &self->step, error) &&
           run_stages(self, state, state->binding.stages, state->binding.stage_count, error);
}

static void take_step(runtime *self, const batch *step) {
    self->step = *step;
    self->step.routine = !self->options.observe && self->timing == TIME_NOTHING;
}

static bool run_step(runtime *self, crew_job *job, infer_error *error) {
    return (self->api->queues_work ? crew_run : crew_run_as_first)(self->crew, job, error);
}

static bool logits_job(void *context, int rank, infer_error *error) {
    runtime *self = context;
    rank_state *state = &self->ranks[rank];
    int rows = rank == 0 ? self->step.outputs : 0;
    return run_layers(self, state, error) &&
           run_stage(self, state, &state->binding.to_logits, error) &&
           (rows == 0 || read_rows(self, self->logits, state->binding.logits, rows, error)) &&
           self->api->finish(state->device, error);
}

const float *runtime_logits(runtime *self, const batch *step, infer_error *error) {
    take_step(self, step);
    return run_step(self, logits_job, error) ? self->logits : NULL;
}

static bool collect_job(void *context, int rank, infer_error *error) {
    const runtime *self = context;
    return self->api->collect(self->ranks[rank].device, self->tokens,
                              rank == 0 ? self->token_count : 0, error);
}

static bool start_job(void *context, int rank, infer_error *error) {
    runtime *self = context;
    rank_state *state = &self->ranks[rank];
    const binding *bound = &state->binding;
    return run_layers(self, state, error) &&
           run_stages(self, state, bound->to_tokens, COUNT_OF(bound->to_tokens), error) &&
           self->api->post(state->device, bound->chosen, rank == 0 ? self->step.outputs : 0,
                           error) &&
           (self->api->queues_work || collect_job(context, rank, error));
}

bool runtime_start(runtime *self, const batch *step, infer_error *error) {
    take_step(self, step);
    self->token_count = step->outputs;
    return run_step(self, start_job, error);
}

/* Where the step has already run, its ranks collected at once, which spares waking them again. */
const int32_t *runtime_tokens(runtime *self, int count, infer_error *error) {
    self->token_count = count;
    return !self->api->queues_work || crew_run(self->crew, collect_job, error) ? self->tokens
                                                                               : NULL;
}

static void discard_in_layer(const runtime *self, const attention_args *layer, infer_range pages) {
    size_t page = PAGE_TOKENS * (size_t)layer->k.width * dtype_size(layer->cache.type);
    size_t offset = (size_t)pages.first * page, bytes = (size_t)range_size(pages) * page;
    self->api->discard((char *)layer->cache.keys + offset, bytes);
    self->api->discard((char *)layer->cache.values + offset, bytes);
}

void runtime_discard_pages(runtime *self, infer_range pages) {
    for (int rank = 0; rank < self->options.design.plan->ranks; rank++) {
        const binding *bound = &self->ranks[rank].binding;
        for (const stage *s = bound->stages; s < bound->stages + bound->stage_count; s++)
            for (const call *c = s->calls; c < s->calls + s->call_count; c++)
                if (c->kind == CALL_ATTENTION)
                    discard_in_layer(self, &c->attention, pages);
    }
}

/* ---- Measuring ---- */

void runtime_set_timing(runtime *self, timing what) {
    self->timing = what;
}

void runtime_count_work(runtime *self, const batch *step, infer_op_work ops[INFER_MAX_OPS]) {
    const blueprint *design = &self->options.design;
    int ranks = design->plan->ranks;
    for (rank_state *state = self->ranks; state < self->ranks + ranks; state++) {
        work_count(&state->binding, &design->limits, step, ops);
        for (int slot = 0; slot < INFER_MAX_OPS; slot++) {
            ops[slot].seconds += state->seconds[slot] / ranks;
            state->seconds[slot] = 0;
        }
    }
}
