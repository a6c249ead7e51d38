/* A runtime's life: its ranks get their memory, connect, load their weights, and leave. */
#include <limits.h>
#include <stdlib.h>

#include "base/resources.h"
#include "runtime/workers.h"

static void stop_ranks(void *context) {
    runtime *self = context;
    self->progress.stopped = true;
    self->api->abort(self->options.spec.group);
}

static bool give_up_rank(void *context, int rank, double elapsed_seconds, infer_error *error) {
    const runtime *self = context;
    return self->api->give_up(self->options.spec.group, rank, elapsed_seconds, error);
}

/* With one stage, only one step at a time has logits. */
static bool allocate_step(runtime *self, open_step *step, infer_error *error) {
    const runtime_spec *spec = &self->options.spec;
    size_t outputs = self->reporter ? (size_t)spec->limits.outputs : 0;
    size_t width = self->reporter ? (size_t)self->reporter->binding.logits.width : 0;
    size_t copied = queues_steps(self) ? flat_batch_bytes(largest_batch(&spec->limits)) : 0;
    arena *memory = &self->memory;
    step->logits = step > self->steps && spec->plan->pp == 1
                       ? self->steps->logits
                       : ARENA_NEW(memory, float, outputs *width, error);
    step->tokens = ARENA_NEW(memory, int32_t, outputs, error);
    step->scored = ARENA_NEW(memory, scored_token, outputs, error);
    step->copy = arena_array(memory, 1, copied, error);
    step->seconds = arena_array(memory, (size_t)self->worker_count, sizeof *step->seconds, error);
    return step->logits && step->tokens && step->scored && step->copy && step->seconds;
}

static bool allocate_steps(runtime *self, infer_error *error) {
    const runtime_spec *spec = &self->options.spec;
    infer_range local = self->options.local_ranks;
    int reporter = MAX(local.first, spec->plan->ranks - spec->plan->tp);
    self->reporter = reporter < local.end ? worker_of(self, reporter) : NULL;
    size_t hidden = (size_t)range_size(plan_channels(spec->plan, 0, local.first));
    size_t observed = self->options.observe ? (size_t)spec->limits.rows * hidden : 0;
    int count = runtime_most_steps(spec->plan);
    self->observed = ARENA_NEW(&self->memory, float, observed, error);
    self->steps = ARENA_NEW(&self->memory, open_step, (size_t)count, error);
    bool ok = self->observed && self->steps;
    for (int i = 0; ok && i < count; i++)
        ok = allocate_step(self, &self->steps[i], error);
    return ok;
}

static bool allocate_job(void *context, int rank, infer_error *error) {
    runtime *self = context;
    worker *w = worker_of(self, rank);
    const runtime_spec *spec = &self->options.spec;
    w->rank = rank;
    w->device = self->api->attach(spec->group, rank, &spec->limits, error);
    if (!w->device)
        return false;
    regions memory = {0};
    const size_t *bytes = self->options.footprints[rank].bytes;
    for (region which = 0; which < REGION_COUNT; which++) {
        if (bytes[which] == 0)
            continue;
        memory.bases[which] = self->api->allocate(w->device, bytes[which], error);
        if (!memory.bases[which])
            return false;
    }
    /* An observer parts fused calls, and must do so on all ranks for them to get the same bits. */
    return bind_rank(&w->binding, spec, rank, &memory, self->options.observe != NULL, &w->memory,
                     error);
}

static bool connect_job(void *context, int rank, infer_error *error) {
    runtime *self = context;
    worker *w = worker_of(self, rank);
    w->comm = self->api->connect(w->device, error);
    return w->comm;
}

static bool load_job(void *context, int rank, infer_error *error) {
    runtime *self = context;
    const worker *w = worker_of(self, rank);
    const binding *bound = &w->binding;
    size_t list_bytes = (size_t)bound->state_array_count * sizeof(state_array);
    return load_weights(&self->options.spec, bound, w->device, &self->progress, error) &&
           (list_bytes == 0 || self->api->write(w->device, bound->device_state_arrays,
                                                bound->state_arrays, list_bytes, error)) &&
           (!self->api->queues_work || self->api->finish(w->device, error));
}

/* Reports progress to the caller while the job runs, and lets it cancel. */
static bool run_reported(runtime *self, rank_job *job, infer_error *error) {
    const infer_callbacks *callbacks = self->options.callbacks;
    uint64_t total = 0;
    for (int i = 0; i < self->worker_count; i++)
        total += load_bytes(&self->options.spec, &self->workers[i].binding);
    job_ticket ticket = rank_threads_start(self->threads, job);
    for (bool finished = !callbacks->progress; !finished;) {
        finished = rank_threads_wait_briefly(self->threads, ticket);
        if (!callbacks->progress(callbacks->user, self->progress.bytes_done, total)) {
            stop_ranks(self);
            break;
        }
    }
    if (!rank_threads_finish(self->threads, ticket, error) && error->status != INFER_CANCELLED)
        return false;
    return !self->progress.stopped || FAIL(error, INFER_CANCELLED, "loading was cancelled");
}

static void log_links(const comm *links, const infer_callbacks *callbacks) {
    if (links->report)
        log_line(callbacks, INFER_LOG_DETAIL, "%s", links->report);
    if (links->notice)
        log_line(callbacks, links->notice_is_warning ? INFER_LOG_WARNING : INFER_LOG_NOTE, "%s",
                 links->notice);
}

static bool connect_all(runtime *self, infer_error *error) {
    if (self->api->log_checks)
        self->api->log_checks(self->options.spec.group, self->options.callbacks);
    if (!run_reported(self, connect_job, error))
        return false;
    for (const worker *w = self->workers; w < self->workers + self->worker_count; w++)
        if (w == self->workers || w->comm->rank == 0)
            log_links(w->comm, self->options.callbacks);
    return true;
}

runtime *runtime_open(const runtime_options *options, infer_error *error) {
    runtime *self = calloc(1, sizeof *self);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    self->options = *options;
    self->api = options->spec.backend;
    self->worker_count = range_size(options->local_ranks);
    bool spin = !self->api->queues_work && self->worker_count <= resources_cores("");
    rank_hooks hooks = {self, stop_ranks, self->api->give_up ? give_up_rank : NULL};
    self->threads =
        rank_threads_open(options->local_ranks, options->spec.plan->ranks, spin, hooks, error);
    /* Allocating while another rank waits in a collective can deadlock GPUs, hence the phases. */
    if (self->threads && rank_threads_run(self->threads, allocate_job, error) &&
        allocate_steps(self, error) && connect_all(self, error))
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
    worker *w = worker_of(self, rank);
    if (w->device)
        self->api->detach(w->device);
    arena_free(&w->memory);
    return true;
}

void runtime_close(runtime *self) {
    infer_error ignored;
    if (!self)
        return;
    if (self->threads) {
        rank_threads_drain(self->threads);
        rank_threads_run(self->threads, detach_job, &ignored);
        if (!rank_threads_close(self->threads))
            return; /* a thread that is stuck in a driver may still read its calls */
    }
    for (int i = 0; self->steps && i < runtime_most_steps(self->options.spec.plan); i++)
        buffer_free(&self->steps[i].discards);
    buffer_free(&self->discards);
    arena_free(&self->memory);
    free(self);
}

const char *runtime_transport(const runtime *self) {
    return self->options.spec.plan->ranks > 1 ? self->workers[0].comm->transport : NULL;
}

int runtime_exact_rows(const runtime *self) {
    int rows = INT_MAX;
    for (int i = 0; self->api->exact_rows && i < self->worker_count; i++)
        rows = MIN(rows, self->api->exact_rows(self->workers[i].device));
    return rows;
}

bool runtime_is_synchronous(const runtime *self) {
    const sharding *plan = self->options.spec.plan;
    infer_range local = self->options.local_ranks;
    return !self->api->queues_work &&
           plan_stage(plan, local.first) == plan_stage(plan, local.end - 1);
}
