#include "engine/machines/lead.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/machines/check_messages.h"
#include "engine/machines/fingerprint.h"
#include "runtime/profile.h"

#define PROGRESS_SECONDS 0.1
enum { POLLS_BEFORE_NOTE = 50 };
/* Above any machine's own ids. */
enum { MEMORY_IDS = 1 << 16 };

struct followers {
    infer_machines *machines;
    world *world;
    int count; /* with the first */
    int ranks;
    runtime_spec spec;
    int vocabulary, exact_rows;
    uint64_t own_bytes; /* of this machine's weights, for reports of progress */
    infer_observer *observe;
    void *observe_user;

    /* The loop's own. */
    step_queue unfinished;
    timing timing;
    bool in_trial;
    message results;
};

static bool order_all(followers *self, const void *order, size_t bytes, message_part rest,
                      infer_error *error) {
    message_part parts[] = {{order, bytes}, rest};
    return world_send_to_others(self->world, CHANNEL_ORDERS, parts, COUNT_OF(parts), error);
}

static bool order_step(followers *self, step_order order, infer_error *error) {
    return order_all(self, &order, sizeof order, (message_part){0}, error);
}

static bool refuse_reply(followers *self, int from, message got, infer_error *error) {
    free(got.data);
    world_refuse(self->world, from, "a reply", error);
    return false;
}

static bool take_reply(followers *self, int from, int channel, bool (*is_valid)(message),
                       message *got, infer_error *error) {
    return world_receive(self->world, from, channel, (wait_options){0}, got, error) &&
           (is_valid(*got) || refuse_reply(self, from, *got, error));
}

/* ---- Opening ---- */

/* A follower may have a download or a slow disk to wait for. The caller can cancel meanwhile. */
static bool wait_for_reply(followers *self, int machine, bool loaded,
                           const infer_callbacks *callbacks, message *got, infer_error *error) {
    wait_options briefly = {.seconds = PROGRESS_SECONDS};
    for (int polls = 1; !world_receive(self->world, machine, CHANNEL_REPLIES, briefly, got, error);
         polls++) {
        if (error->status != INFER_TIMEOUT)
            return false;
        if (polls == POLLS_BEFORE_NOTE)
            log_line(callbacks, INFER_LOG_NOTE, "waiting for %s to %s",
                     world_label(self->world, machine),
                     loaded ? "load its weights" : "fetch the model and open its devices");
        if (callbacks->progress &&
            !callbacks->progress(callbacks->user, loaded ? self->own_bytes : 0, self->own_bytes))
            return FAIL(error, INFER_CANCELLED, "loading was cancelled");
    }
    infer_range ranks = ranks_of_machine(self->ranks, self->count, machine);
    return (loaded ? loaded_reply_is_valid(*got) : devices_reply_is_valid(*got, ranks)) ||
           refuse_reply(self, machine, *got, error);
}

static bool order_opening(followers *self, const setup *s, const infer_plan *plan,
                          infer_error *error) {
    const infer_engine_options *o = &s->options;
    const plan_request *recipe = &plan->request;
    open_order order = {.kind = ORDER_OPEN,
                        .max_context = s->request.max_context,
                        .max_sequences = s->request.max_sequences,
                        .step_tokens = s->request.step_tokens,
                        .allreduce = o->allreduce,
                        .gpu_plain = o->gpu_plain,
                        .gpu_tiles = o->gpu_tiles,
                        .observed = o->observe != NULL,
                        .tp = plan->plan.tp,
                        .pp = plan->plan.pp,
                        .moe_ep = recipe->moe_ep,
                        .has_shares = recipe->shares != NULL};
    for (int rank = 0; recipe->shares && rank < plan->plan.ranks; rank++)
        order.shares[rank] = recipe->shares[rank];
    const char *text = plan->text ? plan->text : "";
    return order_all(self, &order, sizeof order, (message_part){text, strlen(text) + 1}, error);
}

bool followers_open(followers **opened, setup *s, const infer_plan *plan, infer_error *error) {
    infer_machines *machines = s->options.machines;
    if (!machines)
        return true;
    if (plan->plan.ranks < machines->info.count)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "%d machines need a rank each, and the plan has %d; raise tp or pp",
                    machines->info.count, plan->plan.ranks);
    followers *self = malloc(sizeof *self);
    if (!self || !machines_take(machines, true, error)) {
        free(self);
        return self ? false : FAIL_MEMORY(error);
    }
    *self = (followers){.machines = machines,
                        .world = machines->world,
                        .count = machines->info.count,
                        .ranks = plan->plan.ranks,
                        .vocabulary = plan->model->info.vocab_size,
                        .exact_rows = INT_MAX,
                        .observe = s->options.observe,
                        .observe_user = s->options.observe_user};
    *opened = self;
    s->peers = world_peers(self->world);
    for (int rank = 0; rank < peers_own_ranks(s->peers, plan->plan.ranks).end; rank++)
        self->own_bytes += plan->info.ranks[rank].weight_bytes;
    return order_opening(self, s, plan, error);
}

static void name_with_host(device_facts *facts, const char *host) {
    size_t length = strlen(facts->name);
    snprintf(facts->name + length, sizeof facts->name - length, " at %s", host);
}

static bool compare_one(followers *self, int machine, setup *s, fingerprint ours,
                        infer_error *error) {
    message got;
    if (!wait_for_reply(self, machine, false, &s->options.callbacks, &got, error))
        return false;
    const devices_reply *reply = got.data;
    fingerprint theirs = {(const char *)(reply + 1), got.bytes - sizeof *reply,
                          world_label(self->world, machine)};
    bool alike = fingerprint_compare(ours, theirs, error);
    infer_range ranks = ranks_of_machine(self->ranks, self->count, machine);
    for (int rank = ranks.first; alike && rank < ranks.end; rank++) {
        device_facts *facts = &s->devices[rank];
        *facts = reply->devices[rank];
        facts->host_memory = s->devices[0].host_memory;
        facts->threads = MIN(facts->threads, INFER_MAX_THREADS);
        facts->memory_id = machine * MEMORY_IDS + (int)((unsigned)facts->memory_id % MEMORY_IDS);
        name_with_host(facts, world_host(self->world, machine));
    }
    free(got.data);
    return alike;
}

bool followers_compare(followers *self, setup *s, const infer_plan *plan, const checkpoint *files,
                       infer_error *error) {
    if (!self)
        return true;
    for (int rank = 0; rank < peers_own_ranks(s->peers, plan->plan.ranks).end; rank++)
        name_with_host(&s->devices[rank], world_host(self->world, 0));
    buffer own = {0};
    bool ok = fingerprint_take(&own, s, plan, files, error);
    fingerprint ours = {own.data, own.length, world_label(self->world, 0)};
    for (int machine = 1; ok && machine < self->count; machine++)
        ok = compare_one(self, machine, s, ours, error);
    buffer_free(&own);
    if (ok && s->spec.backend == cpu_backend() && !s->options.cpu_kernels &&
        !self->machines->kernels_are_fastest)
        log_line(&s->options.callbacks, INFER_LOG_NOTE,
                 "using the kernel set %s, the fastest that all machines have",
                 self->machines->kernels);
    return ok;
}

bool followers_load(followers *self, const setup *s, infer_error *error) {
    if (!self)
        return true;
    self->spec = s->spec;
    machines_guard(self->machines, s->spec.backend, s->spec.group);
    load_order order = {ORDER_LOAD, s->spec.pages, s->spec.saved_states,
                        s->spec.limits.counted_tokens, .bytes = {{0}}};
    for (int rank = 0; rank < s->spec.plan->ranks; rank++)
        for (region which = 0; which < REGION_COUNT; which++)
            order.bytes[rank][which] = s->budget.ranks[rank].bytes[which];
    return order_all(self, &order, sizeof order, (message_part){0}, error);
}

bool followers_wait_until_loaded(followers *self, const infer_callbacks *callbacks,
                                 infer_error *error) {
    for (int machine = 1; self && machine < self->count; machine++) {
        message got;
        if (!wait_for_reply(self, machine, true, callbacks, &got, error))
            return false;
        self->exact_rows =
            (int)MIN(self->exact_rows, MAX(((loaded_reply *)got.data)->exact_rows, 1));
        free(got.data);
    }
    return true;
}

/* ---- Steps ---- */

int followers_exact_rows(const followers *self, const runtime *own) {
    return MIN(runtime_exact_rows(own), self ? self->exact_rows : INT_MAX);
}

static step_order order_in_phase(const followers *self, message_kind kind, bool is_prefill) {
    step_phase phase = !self->in_trial ? NO_PHASE : is_prefill ? PHASE_PREFILL : PHASE_DECODE;
    return (step_order){.kind = kind, .phase = (int32_t)phase, .timing = (int32_t)self->timing};
}

bool followers_start(followers *self, runtime *own, const flat_batch *step, bool is_prefill,
                     infer_error *error) {
    if (self) {
        step_order order = order_in_phase(self, ORDER_START, is_prefill);
        message_part whole = {step, flat_batch_bytes(step->header)};
        step_queue_add(&self->unfinished, step, self->vocabulary);
        if (!order_all(self, &order, sizeof order, whole, error))
            return false;
    }
    return runtime_start(own, step, error);
}

/* Hands on what the machine has observed, up to its word that the step has finished. */
static bool wait_for_finish(followers *self, int machine, wait_options how, message *got,
                            infer_error *error) {
    for (;; free(got->data)) {
        if (!world_receive(self->world, machine, CHANNEL_REPLIES, how, got, error))
            return false;
        if (message_is(*got, REPLY_FINISHED, sizeof(finished_reply)))
            return true;
        if (!self->observe || !observed_reply_is_valid(*got, &self->spec.limits))
            return refuse_reply(self, machine, *got, error);
        const observed_reply *reply = got->data;
        self->observe(self->observe_user, reply->name, (const float *)(reply + 1), reply->rows,
                      reply->width);
    }
}

bool followers_finish(followers *self, runtime *own, bool is_prefill, step_results *results,
                      infer_error *error) {
    if (!self)
        return runtime_finish(own, results, error);
    result_counts counts = step_queue_take(&self->unfinished);
    if (!order_step(self, order_in_phase(self, ORDER_FINISH, is_prefill), error) ||
        !runtime_finish(own, results, error))
        return false;
    wait_options how = {.spin = may_spin(own, &self->spec, &self->unfinished)};
    int source = machine_with_results(self->spec.plan, self->count);
    for (int machine = 1; machine < self->count; machine++) {
        message got = {0};
        if ((machine == source || self->observe) &&
            !wait_for_finish(self, machine, how, &got, error))
            return false;
        if (machine == source) {
            if (!finished_reply_read(got, counts, results))
                return refuse_reply(self, machine, got, error);
            message earlier = self->results;
            self->results = got;
            got = earlier;
        }
        free(got.data);
    }
    return true;
}

/* A failure to send shows again in the next step. */
void followers_discard_pages(followers *self, runtime *own, infer_range pages) {
    infer_error ignored;
    if (self)
        order_step(self, (step_order){.kind = ORDER_DISCARD, .pages = pages}, &ignored);
    runtime_discard_pages(own, pages);
}

/* ---- Trials ---- */

void followers_set_timing(followers *self, runtime *own, timing what, bool in_trial) {
    if (self) {
        self->timing = what;
        self->in_trial = in_trial;
    }
    runtime_set_timing(own, what);
}

/* Each machine's seconds are the mean of its own ranks. */
static double share_of_ranks(const followers *self, int machine) {
    return (double)range_size(ranks_of_machine(self->ranks, self->count, machine)) / self->ranks;
}

static void add_ops(infer_op_work *ops, const counted_op *theirs, double share) {
    for (int slot = 0; slot < INFER_MAX_OPS; slot++) {
        if (theirs[slot].used)
            ops[slot].name = profile_slot_name(slot);
        ops[slot].seconds += theirs[slot].seconds * share;
        ops[slot].bytes += theirs[slot].bytes;
        ops[slot].flops += theirs[slot].flops;
    }
}

void followers_add_work(followers *self, infer_trial *trial) {
    infer_error ignored;
    if (!self || !order_step(self, (step_order){.kind = ORDER_COUNT}, &ignored))
        return;
    infer_phase_work *phases[PHASES] = {&trial->prefill, &trial->decode};
    for (step_phase phase = 0; phase < PHASES; phase++)
        for (int slot = 0; slot < INFER_MAX_OPS; slot++)
            phases[phase]->ops[slot].seconds *= share_of_ranks(self, 0);
    for (int machine = 1; machine < self->count; machine++) {
        message got;
        if (!take_reply(self, machine, CHANNEL_COUNTS, counted_reply_is_valid, &got, &ignored))
            return;
        for (step_phase phase = 0; phase < PHASES; phase++)
            add_ops(phases[phase]->ops, ((counted_reply *)got.data)->ops[phase],
                    share_of_ranks(self, machine));
        free(got.data);
    }
    for (step_phase phase = 0; phase < PHASES; phase++)
        if (phases[phase]->collective_seconds >= 0)
            phases[phase]->collective_seconds = profile_collective_seconds(phases[phase]->ops);
}

/* ---- The end ---- */

bool followers_fail(followers *self, infer_error *error) {
    return self && machines_fail(self->machines, error);
}

bool followers_check(followers *self, infer_error *error) {
    return !self || world_check(self->world, error);
}

static bool says_closed(message got) {
    return message_is(got, REPLY_CLOSED, 0);
}

void followers_close(followers *self) {
    if (!self)
        return;
    infer_error ignored;
    bool ok = order_step(self, (step_order){.kind = ORDER_CLOSE}, &ignored);
    for (int machine = 1; ok && machine < self->count; machine++) {
        message got;
        ok = take_reply(self, machine, CHANNEL_REPLIES, says_closed, &got, &ignored);
        if (ok)
            free(got.data);
    }
    machines_give_back(self->machines);
    free(self->results.data);
    free(self);
}
