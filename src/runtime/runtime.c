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

static bool allocate_results(runtime *self, worker *first, infer_error *error) {
    const runtime_spec *spec = &self->options.spec;
    size_t logits = (size_t)spec->limits.outputs * (size_t)first->binding.logits.width;
    size_t hidden = (size_t)range_size(plan_channels(spec->plan, 0, first->rank));
    size_t observed = self->options.observe ? (size_t)spec->limits.rows * hidden : 0;
    self->logits = ARENA_NEW(&first->memory, float, logits, error);
    self->observed = ARENA_NEW(&first->memory, float, observed, error);
    self->tokens = ARENA_NEW(&first->memory, int32_t, (size_t)spec->limits.outputs, error);
    self->scored = ARENA_NEW(&first->memory, scored_token, (size_t)spec->limits.outputs, error);
    return self->logits && self->observed && self->tokens && self->scored;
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
    bool first = w == self->workers;
    /* An observer parts fused calls, and must do so on all ranks for them to get the same bits. */
    return bind_rank(&w->binding, spec, rank, &memory, self->options.observe != NULL, &w->memory,
                     error) &&
           (!first || allocate_results(self, w, error));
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
    rank_threads_start(self->threads, job);
    for (bool finished = !callbacks->progress; !finished;) {
        finished = rank_threads_wait_briefly(self->threads);
        if (!callbacks->progress(callbacks->user, self->progress.bytes_done, total)) {
            stop_ranks(self);
            break;
        }
    }
    if (!rank_threads_finish(self->threads, error) && error->status != INFER_CANCELLED)
        return false;
    return !self->progress.stopped || FAIL(error, INFER_CANCELLED, "loading was cancelled");
}

static bool connect_all(runtime *self, infer_error *error) {
    if (self->api->log_checks)
        self->api->log_checks(self->options.spec.group, self->options.callbacks);
    if (!run_reported(self, connect_job, error))
        return false;
    const comm *first = self->workers[0].comm;
    if (first->report)
        log_line(self->options.callbacks, INFER_LOG_DETAIL, "%s", first->report);
    if (first->notice)
        log_line(self->options.callbacks,
                 first->notice_is_warning ? INFER_LOG_WARNING : INFER_LOG_NOTE, "%s",
                 first->notice);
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
        connect_all(self, error))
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
    if (self && self->threads) {
        rank_threads_run(self->threads, detach_job, &ignored);
        if (!rank_threads_close(self->threads))
            return; /* a thread that is stuck in a driver may still read its calls */
    }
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

void runtime_discard_pages(runtime *self, infer_range pages) {
    for (const worker *w = self->workers; w < self->workers + self->worker_count; w++) {
        const pool_layout *layout = &w->binding.pool;
        for (const lane *l = layout->lanes; l < layout->lanes + layout->lane_count; l++)
            self->api->discard(w->binding.cache +
                                   lane_offset(*l, self->options.spec.pages, pages.first),
                               (size_t)range_size(pages) * (l->end - l->first));
    }
}
