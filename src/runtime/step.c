/* Runs a batch through each rank's calls. */
#include "base/clock.h"
#include "runtime/profile.h"
#include "runtime/workers.h"
#include "sample_search.h"

static bool read_rows(const runtime *self, const worker *w, float *to, activation from, int rows,
                      infer_error *error) {
    size_t bytes = (size_t)rows * (size_t)from.width * sizeof(float);
    return self->api->read(w->device, to, from.data, bytes, error);
}

static bool observe(const runtime *self, const worker *w, const observe_args *args, int rows,
                    infer_error *error) {
    if (!read_rows(self, w, self->observed, args->values, rows, error))
        return false;
    self->options.observe(self->options.observe_user, args->name, self->observed, rows,
                          args->values.width);
    return true;
}

/* `count` is 1, unless the calls are the device's own. */
static bool dispatch(const runtime *self, const worker *w, const call *c, int count, int rows,
                     infer_error *error) {
    switch (c->kind) {
    case OP_ALL_REDUCE:
        return w->comm->all_reduce(w->comm, c->all_reduce.data, (size_t)rows * c->all_reduce.width,
                                   c->bf16_in, error);
    case OP_ALL_GATHER:
        return w->comm->all_gather(w->comm, &c->all_gather, rows, error);
    case OP_OBSERVE:
        return w->comm->rank > 0 || observe(self, w, &c->observe, rows, error);
    default:
        return self->api->run(w->device, c, count, error);
    }
}

static bool is_timed(const open_step *step, const call *c) {
    op_runner runner = OP_TABLE[c->kind].runner;
    return runner == ON_ALL_RANKS ? step->timing != TIME_NOTHING
                                  : runner == ON_DEVICE && step->timing == TIME_OPS;
}

/* How many calls, from `c` on, go to the device at once. */
static int run_length(const open_step *step, const call *c, const call *end) {
    const call *last = c;
    while (last < end && OP_TABLE[last->kind].runner == ON_DEVICE &&
           last->on_outputs == c->on_outputs && !is_timed(step, last))
        last++;
    return MAX((int)(last - c), 1);
}

static bool run_calls(const runtime *self, worker *w, infer_range calls, int outputs,
                      infer_error *error) {
    const call *c = w->binding.calls + calls.first, *end = w->binding.calls + calls.end;
    for (int count; c < end; c += count) {
        count = run_length(w->step, c, end);
        int rows = c->on_outputs ? outputs : w->step->batch.rows;
        if (rows == 0)
            continue;
        bool timed = is_timed(w->step, c);
        double start = timed ? clock_seconds() : 0;
        if (!dispatch(self, w, c, count, rows, error) ||
            (timed && self->api->queues_work && !self->api->finish(w->device, error)))
            return false;
        if (timed)
            w->step->seconds[w - self->workers][profile_slot(c)] += clock_seconds() - start;
    }
    return true;
}

static bool fetch_logits(const runtime *self, worker *w, infer_error *error) {
    int rows = w->step->batch.logit_rows;
    return run_calls(self, w, w->binding.to_logits, rows, error) &&
           (w != self->reporter ||
            read_rows(self, w, w->step->logits, w->binding.logits, rows, error)) &&
           self->api->finish(w->device, error);
}

/* Only one worker's results go to the host. */
static int result_words(const runtime *self, const worker *w, const open_step *step) {
    size_t bytes = step->batch.needs.scores ? sizeof(scored_token) : sizeof(int32_t);
    return w == self->reporter ? step->batch.outputs * (int)(bytes / sizeof(int32_t)) : 0;
}

static bool collect(const runtime *self, const worker *w, open_step *step, infer_error *error) {
    int32_t *results = step->batch.needs.scores ? (int32_t *)step->scored : step->tokens;
    return self->api->collect(w->device, results, result_words(self, w, step), error);
}

static bool collect_job(void *context, int rank, infer_error *error) {
    runtime *self = context;
    return collect(self, worker_of(self, rank), step_of(self, self->finished), error);
}

/* A lone stage leaves its device running, and collects once the next step is queued there. */
static bool collects_later(const runtime *self) {
    return self->api->queues_work && self->options.spec.plan->pp == 1;
}

/* From the stage before, if any, to the next stage or to the tokens. */
static bool run_stage(const runtime *self, worker *w, infer_error *error) {
    const binding *bound = &w->binding;
    const batch *step = &w->step->batch;
    if (bound->received.count > 0 &&
        !w->comm->receive(w->comm, &bound->received, step->rows, error))
        return false;
    infer_range runs[STEP_RUNS];
    binding_step_runs(bound, step->needs, runs);
    for (int i = 0; i < STEP_RUNS; i++)
        if (!run_calls(self, w, runs[i], step->outputs, error))
            return false;
    return bound->sent.count == 0 || w->comm->send(w->comm, &bound->sent, step->rows, error);
}

static bool copy_states(const runtime *self, const worker *w, infer_range list,
                        infer_error *error) {
    const binding *bound = &w->binding;
    const int32_t *lists = w->step->batch.lists;
    for (int at = list.first; bound->state_array_count > 0 && at < list.end;
         at += STATE_COPY_WORDS) {
        state_copy copy = {lists[at], lists[at + 1]};
        if (!self->api->copy_state(w->device, bound->device_state_arrays, bound->state_array_count,
                                   copy, error))
            return false;
    }
    return true;
}

static void discard_pages(const runtime *self, const worker *w, infer_range pages) {
    const pool_layout *layout = &w->binding.pool;
    for (const lane *l = layout->lanes; l < layout->lanes + layout->lane_count; l++)
        self->api->discard(w->binding.cache +
                               lane_offset(*l, self->options.spec.pages, pages.first),
                           (size_t)range_size(pages) * (l->end - l->first));
}

static bool step_job(void *context, int rank, infer_error *error) {
    runtime *self = context;
    worker *w = worker_of(self, rank);
    if (self->progress.stopped)
        return FAIL(error, INFER_CANCELLED, "cancelled");
    open_step *step = w->step = step_of(self, w->begun++);
    for (size_t i = 0; i < step->discards.length / sizeof(infer_range); i++)
        discard_pages(self, w, ((const infer_range *)step->discards.data)[i]);
    const int32_t *results =
        step->batch.needs.scores ? (int32_t *)w->binding.scored : w->binding.sampled;
    return copy_states(self, w, step->restores, error) &&
           self->api->begin(w->device, &step->batch, error) && run_stage(self, w, error) &&
           self->api->post(w->device, results, result_words(self, w, step), error) &&
           copy_states(self, w, step->saves, error) &&
           (step->batch.logit_rows == 0 || fetch_logits(self, w, error)) &&
           (collects_later(self) || collect(self, w, step, error));
}

bool runtime_start(runtime *self, const flat_batch *step, infer_error *error) {
    open_step *next = step_of(self, self->started++);
    if (queues_steps(self))
        step = memcpy(next->copy, step, flat_batch_bytes(step->header));
    next->batch = flat_batch_view(step);
    next->batch.needs = find_sampling_needs(&next->batch);
    next->batch.routine = !self->options.observe && self->timing == TIME_NOTHING;
    next->restores = step->header.restores;
    next->saves = step->header.saves;
    if (next->timing != TIME_NOTHING)
        memset(next->seconds, 0, (size_t)self->worker_count * sizeof *next->seconds);
    next->timing = self->timing;
    buffer_free(&next->discards);
    next->discards = self->discards;
    self->discards = (buffer){0};
    if (runtime_is_synchronous(self))
        return rank_threads_run_as_first(self->threads, step_job, error);
    next->job = rank_threads_start(self->threads, step_job);
    return queues_steps(self) || rank_threads_finish(self->threads, next->job, error);
}

bool runtime_finish(runtime *self, step_results *results, infer_error *error) {
    const open_step *oldest = step_of(self, self->finished);
    if ((collects_later(self) && !rank_threads_run(self->threads, collect_job, error)) ||
        (queues_steps(self) && !rank_threads_finish(self->threads, oldest->job, error)))
        return false;
    for (int i = 0; self->reporter && oldest->batch.needs.scores && i < oldest->batch.outputs; i++)
        oldest->tokens[i] = oldest->scored[i].token;
    self->finished++;
    *results = (step_results){oldest->tokens, oldest->scored, oldest->logits};
    return true;
}

void runtime_drain(runtime *self) {
    rank_threads_drain(self->threads);
}

/* A step in the queue may still read the pages. If the list cannot grow, they just keep their
 * memory. */
void runtime_discard_pages(runtime *self, infer_range pages) {
    if (queues_steps(self) && self->started > self->finished) {
        buffer_append(&self->discards, &pages, sizeof pages);
        return;
    }
    for (const worker *w = self->workers; w < self->workers + self->worker_count; w++)
        discard_pages(self, w, pages);
}

void runtime_set_timing(runtime *self, timing what) {
    self->timing = what;
}

void runtime_count_work(runtime *self, const batch *step, infer_op_work ops[INFER_MAX_OPS]) {
    dtype cache_type = self->options.spec.cache_type;
    for (worker *w = self->workers; w < self->workers + self->worker_count; w++) {
        const binding *bound = &w->binding;
        infer_range runs[STEP_RUNS];
        binding_step_runs(bound, find_sampling_needs(step), runs);
        for (int i = 0; i < STEP_RUNS; i++)
            profile_count(bound, runs[i], cache_type, step, ops);
        if (step->logit_rows > 0)
            profile_count(bound, bound->to_logits, cache_type, step, ops);
    }
}

void runtime_count_time(runtime *self, infer_op_work ops[INFER_MAX_OPS]) {
    const open_step *last = step_of(self, self->finished - 1);
    for (int i = 0; i < self->worker_count; i++)
        for (int slot = 0; slot < INFER_MAX_OPS; slot++)
            ops[slot].seconds += last->seconds[i][slot] / self->worker_count;
}
