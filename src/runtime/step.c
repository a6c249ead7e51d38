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
        return w != self->workers || observe(self, w, &c->observe, rows, error);
    default:
        return self->api->run(w->device, c, count, error);
    }
}

static bool is_timed(const runtime *self, const call *c) {
    op_runner runner = OP_TABLE[c->kind].runner;
    return runner == ON_ALL_RANKS ? self->timing != TIME_NOTHING
                                  : runner == ON_DEVICE && self->timing == TIME_OPS;
}

/* How many calls, from `c` on, go to the device at once. */
static int run_length(const runtime *self, const call *c, const call *end) {
    const call *last = c;
    while (last < end && OP_TABLE[last->kind].runner == ON_DEVICE &&
           last->on_outputs == c->on_outputs && !is_timed(self, last))
        last++;
    return MAX((int)(last - c), 1);
}

static bool run_calls(const runtime *self, worker *w, infer_range calls, int outputs,
                      infer_error *error) {
    const call *c = w->binding.calls + calls.first, *end = w->binding.calls + calls.end;
    for (int count; c < end; c += count) {
        count = run_length(self, c, end);
        int rows = c->on_outputs ? outputs : self->step.rows;
        if (rows == 0)
            continue;
        bool timed = is_timed(self, c);
        double start = timed ? clock_seconds() : 0;
        if (!dispatch(self, w, c, count, rows, error) ||
            (timed && self->api->queues_work && !self->api->finish(w->device, error)))
            return false;
        if (timed)
            w->seconds[profile_slot(c)] += clock_seconds() - start;
    }
    return true;
}

static bool fetch_logits(const runtime *self, worker *w, infer_error *error) {
    int rows = self->step.logit_rows;
    return run_calls(self, w, w->binding.to_logits, rows, error) &&
           (w != self->workers ||
            read_rows(self, w, self->logits, w->binding.logits, rows, error)) &&
           self->api->finish(w->device, error);
}

/* Only the first worker's results go to the host. */
static int result_words(const runtime *self, const worker *w, step_shape step) {
    size_t bytes = step.scored ? sizeof(scored_token) : sizeof(int32_t);
    return w == self->workers ? step.outputs * (int)(bytes / sizeof(int32_t)) : 0;
}

static bool collect_job(void *context, int rank, infer_error *error) {
    runtime *self = context;
    const worker *w = worker_of(self, rank);
    step_shape oldest = self->unfinished[0];
    return self->api->collect(w->device, oldest.scored ? (int32_t *)self->scored : self->tokens,
                              result_words(self, w, oldest), error);
}

static bool run_to_tokens(const runtime *self, worker *w, infer_error *error) {
    infer_range runs[STEP_RUNS];
    binding_step_runs(&w->binding, self->step.needs, runs);
    for (int i = 0; i < STEP_RUNS; i++)
        if (!run_calls(self, w, runs[i], self->step.outputs, error))
            return false;
    return true;
}

static bool copy_states(const runtime *self, const worker *w, infer_range list,
                        infer_error *error) {
    const binding *bound = &w->binding;
    for (int at = list.first; bound->state_array_count > 0 && at < list.end;
         at += STATE_COPY_WORDS) {
        state_copy copy = {self->step.lists[at], self->step.lists[at + 1]};
        if (!self->api->copy_state(w->device, bound->device_state_arrays, bound->state_array_count,
                                   copy, error))
            return false;
    }
    return true;
}

static bool start_job(void *context, int rank, infer_error *error) {
    runtime *self = context;
    worker *w = worker_of(self, rank);
    step_shape newest = self->unfinished[self->unfinished_count - 1];
    const int32_t *results = newest.scored ? (int32_t *)w->binding.scored : w->binding.sampled;
    return copy_states(self, w, self->restores, error) &&
           self->api->begin(w->device, &self->step, error) && run_to_tokens(self, w, error) &&
           self->api->post(w->device, results, result_words(self, w, newest), error) &&
           copy_states(self, w, self->saves, error) &&
           (self->step.logit_rows == 0 || fetch_logits(self, w, error)) &&
           (self->api->queues_work || collect_job(context, rank, error));
}

bool runtime_start(runtime *self, const flat_batch *step, infer_error *error) {
    self->step = flat_batch_view(step);
    self->restores = step->header.restores;
    self->saves = step->header.saves;
    self->step.needs = find_sampling_needs(&self->step);
    self->step.routine = !self->options.observe && self->timing == TIME_NOTHING;
    self->unfinished[self->unfinished_count++] =
        (step_shape){self->step.outputs, self->step.needs.scores};
    return (self->api->queues_work ? rank_threads_run
                                   : rank_threads_run_as_first)(self->threads, start_job, error);
}

/* A synchronous back end's ranks collected in start_job, which saves waking them again. */
bool runtime_finish(runtime *self, step_results *results, infer_error *error) {
    if (self->api->queues_work && !rank_threads_run(self->threads, collect_job, error))
        return false;
    for (int i = 0; self->unfinished[0].scored && i < self->unfinished[0].outputs; i++)
        self->tokens[i] = self->scored[i].token;
    self->unfinished[0] = self->unfinished[1];
    self->unfinished_count--;
    *results = (step_results){self->tokens, self->scored, self->logits};
    return true;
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
        for (int slot = 0; slot < INFER_MAX_OPS; slot++) {
            ops[slot].seconds += w->seconds[slot] / self->worker_count;
            w->seconds[slot] = 0;
        }
    }
}
