/* A follower's side of an engine: it loads its ranks' slices, and does as the first machine says.
 */
#include <stdio.h>
#include <stdlib.h>

#include "engine/machines/check_messages.h"
#include "engine/machines/fingerprint.h"

typedef struct {
    infer_machines *machines;
    world *world;
    const infer_plan *plan;
    setup setup;
    infer_range ranks;
    runtime *runtime;

    step_queue unfinished;
    int last_outputs;
    infer_op_work work[PHASES][INFER_MAX_OPS];
} follower;

static bool reply(const follower *self, const message_part *parts, size_t count,
                  infer_error *error) {
    return world_send(self->world, 0, CHANNEL_REPLIES, parts, count, error);
}

static bool refuse_order(world *all, infer_error *error) {
    return world_refuse(all, 0, "an order", error);
}

/* ---- The next engine ---- */

static void describe_plan(infer_machines *self) {
    const open_order *order = self->next.data;
    const char *text = (const char *)(order + 1);
    infer_plan_options_init(&self->next_plan, sizeof self->next_plan);
    self->next_plan.tp = (int)order->tp;
    self->next_plan.pp = order->pp;
    self->next_plan.moe_ep = (int)order->moe_ep;
    self->next_plan.tensor_split = order->has_shares ? order->shares : NULL;
    self->next_plan.text = *text ? text : NULL;
}

/* It leaves no order if the first has closed. */
static bool wait_for_opening(infer_machines *self, infer_error *error) {
    if (self->next.data)
        return true;
    message got;
    if (!world_receive(self->world, 0, CHANNEL_ORDERS, (wait_options){.may_close = true}, &got,
                       error))
        return false;
    if (got.data && !open_order_is_valid(got)) {
        free(got.data);
        return refuse_order(self->world, error);
    }
    self->next = got;
    if (got.data)
        describe_plan(self);
    return true;
}

infer_status infer_machines_wait(infer_machines *machines, const infer_plan_options **plan,
                                 infer_error *error) {
    *plan = NULL;
    if (!machines_take(machines, false, error))
        return error->status;
    bool ok = wait_for_opening(machines, error);
    if (ok && machines->next.data)
        *plan = &machines->next_plan;
    machines_give_back(machines);
    return status_of(ok, error);
}

/* ---- Opening ---- */

/* A failure to send ends the step at its next message. */
static void send_observed(void *user, const char *name, const float *values, int rows, int width) {
    observed_reply head = {.kind = REPLY_OBSERVED, .rows = rows, .width = width};
    snprintf(head.name, sizeof head.name, "%s", name);
    message_part parts[] = {{&head, sizeof head},
                            {values, (size_t)rows * (size_t)width * sizeof *values}};
    infer_error ignored;
    reply(user, parts, COUNT_OF(parts), &ignored);
}

/* Drafts come with the batches, so their sources are the first's alone. */
static infer_engine_options follow_options(follower *self, infer_engine_options own) {
    const open_order *order = self->machines->next.data;
    own.max_context = (int)order->max_context;
    own.max_sequences = (int)order->max_sequences;
    own.step_tokens = (int)order->step_tokens;
    own.allreduce = (infer_allreduce)order->allreduce;
    own.gpu_plain = order->gpu_plain;
    own.gpu_tiles = (int)order->gpu_tiles;
    own.observe = order->observed ? send_observed : NULL;
    own.observe_user = self;
    own.draft_model = NULL;
    return own;
}

/* A budget as if all other ranks had room for anything gives the limits of a step, and the most
 * workspace that this machine's back end will take. */
static bool describe_devices(follower *self, const checkpoint *files, infer_error *error) {
    setup *s = &self->setup;
    for (int rank = 0; rank < s->spec.plan->ranks; rank++)
        if (rank < self->ranks.first || rank >= self->ranks.end)
            s->devices[rank] = (device_facts){.memory_id = -1 - rank, .free_bytes = INT64_MAX};
    if (!setup_lay_out(s, error))
        return false;
    devices_reply head = {.kind = REPLY_DEVICES};
    for (int rank = self->ranks.first; rank < self->ranks.end; rank++) {
        head.devices[rank] = s->devices[rank];
        head.devices[rank].workspace_bytes = s->budget.workspace_bytes;
    }
    buffer print = {0};
    bool ok =
        fingerprint_take(&print, s, self->plan, files, error) &&
        reply(self, (message_part[]){{&head, sizeof head}, {print.data, print.length}}, 2, error);
    buffer_free(&print);
    return ok;
}

static bool adopt_budget(follower *self, const load_order *order, infer_error *error) {
    runtime_spec *spec = &self->setup.spec;
    spec->pages = (int)order->pages;
    spec->saved_states = (int)order->saved_states;
    spec->limits.counted_tokens = (int)order->counted_tokens;
    for (int rank = self->ranks.first; rank < self->ranks.end; rank++) {
        footprint *needed = &self->setup.budget.ranks[rank];
        if (!bind_measure(needed, &spec->limits.quantized, spec, rank, error))
            return false;
        for (region which = 0; which < REGION_COUNT; which++)
            if (needed->bytes[which] != order->bytes[rank][which])
                return world_refuse(self->world, 0, "a budget", error);
    }
    return true;
}

static bool take_budget(follower *self, infer_error *error) {
    message got;
    if (!world_receive(self->world, 0, CHANNEL_ORDERS, (wait_options){0}, &got, error))
        return false;
    bool ok = load_order_is_valid(got, &self->setup.spec.limits)
                  ? adopt_budget(self, got.data, error)
                  : refuse_order(self->world, error);
    free(got.data);
    return ok;
}

static bool load_ranks(follower *self, const checkpoint *files, infer_error *error) {
    setup *s = &self->setup;
    machines_guard(self->machines, s->spec.backend, s->spec.group);
    runtime_options options = setup_runtime_options(s);
    self->runtime = runtime_open(&options, error);
    if (!self->runtime || !checkpoint_check_unchanged(files, error) ||
        !runtime_load(self->runtime, error) || !checkpoint_check_unchanged(files, error))
        return false;
    loaded_reply loaded = {REPLY_LOADED, runtime_exact_rows(self->runtime)};
    return reply(self, &(message_part){&loaded, sizeof loaded}, 1, error);
}

static bool open_ranks(follower *self, const infer_engine_options *options, infer_error *error) {
    setup *s = &self->setup;
    checkpoint files = {0};
    bool ok = setup_begin(s, self->plan, options, error);
    s->peers = world_peers(self->world);
    ok = ok && setup_find_weights(s, self->plan, &files, error) &&
         setup_choose_devices(s, self->plan, error) && describe_devices(self, &files, error) &&
         take_budget(self, error) && load_ranks(self, &files, error);
    checkpoint_close(&files);
    return ok;
}

/* ---- Steps ---- */

static bool finish(follower *self, const step_order *order, infer_error *error) {
    if (step_queue_length(&self->unfinished) == 0)
        return refuse_order(self->world, error);
    finished_reply head = {REPLY_FINISHED, step_queue_take(&self->unfinished)};
    step_results results;
    if (!runtime_finish(self->runtime, &results, error))
        return false;
    if (order->phase != NO_PHASE)
        runtime_count_time(self->runtime, self->work[order->phase]);
    const infer_machines_info *place = &self->machines->info;
    message_part parts[] = {{&head, sizeof head},
                            {results.tokens, token_bytes(head.counts)},
                            {results.scored, scored_bytes(head.counts)},
                            {results.logits, logit_bytes(head.counts)}};
    if (machine_with_results(&self->plan->plan, place->count) == place->index)
        return reply(self, parts, COUNT_OF(parts), error);
    return !self->setup.options.observe || reply(self, parts, 1, error);
}

static bool start(follower *self, const step_order *order, infer_error *error) {
    const flat_batch *step = (const flat_batch *)(order + 1);
    step_queue_add(&self->unfinished, step, self->plan->model->info.vocab_size);
    self->last_outputs = step->header.outputs;
    runtime_set_timing(self->runtime, (timing)order->timing);
    if (!runtime_start(self->runtime, step, error))
        return false;
    batch view = flat_batch_view(step);
    if (order->phase != NO_PHASE)
        runtime_count_work(self->runtime, &view, self->work[order->phase]);
    return !runtime_is_synchronous(self->runtime) || finish(self, order, error);
}

static bool send_counts(follower *self, infer_error *error) {
    counted_reply counted = {.kind = REPLY_COUNTED};
    for (step_phase phase = 0; phase < PHASES; phase++) {
        for (int slot = 0; slot < INFER_MAX_OPS; slot++) {
            infer_op_work *work = &self->work[phase][slot];
            counted.ops[phase][slot] =
                (counted_op){work->name != NULL, work->seconds, work->bytes, work->flops};
            *work = (infer_op_work){0};
        }
    }
    message_part whole = {&counted, sizeof counted};
    return world_send(self->world, 0, CHANNEL_COUNTS, &whole, 1, error);
}

static bool obey(follower *self, message got, bool *closed, infer_error *error) {
    const step_order *order = got.data;
    if (!step_order_is_valid(got, &self->setup.spec, step_queue_length(&self->unfinished),
                             self->last_outputs))
        return refuse_order(self->world, error);
    switch (order->kind) {
    case ORDER_START:
        return start(self, order, error);
    case ORDER_FINISH:
        return runtime_is_synchronous(self->runtime) || finish(self, order, error);
    case ORDER_DISCARD:
        runtime_discard_pages(self->runtime, order->pages);
        return true;
    case ORDER_COUNT:
        return send_counts(self, error);
    default: /* ORDER_CLOSE */
        return *closed = true;
    }
}

static bool obey_until_closed(follower *self, infer_error *error) {
    bool ok = true;
    for (bool closed = false; ok && !closed;) {
        message got;
        wait_options how = {.spin = may_spin(self->runtime, &self->setup.spec, &self->unfinished)};
        ok = world_receive(self->world, 0, CHANNEL_ORDERS, how, &got, error) &&
             obey(self, got, &closed, error);
        free(got.data);
    }
    return ok;
}

/* The others hear of a failure before this machine cleans up, which a stuck GPU may make slow. */
static bool follow(follower *self, infer_engine_options own, infer_error *error) {
    infer_engine_options options = follow_options(self, own);
    self->ranks = peers_own_ranks(world_peers(self->world), self->plan->plan.ranks);
    bool ok = (range_size(self->ranks) > 0 ||
               FAIL(error, INFER_ERROR_ARGUMENT,
                    "its plan differs from the first's, and has no rank for it; give every machine "
                    "the same options")) &&
              open_ranks(self, &options, error) && obey_until_closed(self, error);
    if (!ok)
        machines_fail(self->machines, error);
    world_on_failure(self->world, NULL, NULL);
    runtime_close(self->runtime);
    setup_end(&self->setup);
    int64_t closed = REPLY_CLOSED;
    return ok && reply(self, &(message_part){&closed, sizeof closed}, 1, error);
}

infer_status infer_engine_follow(const infer_plan *plan, const infer_engine_options *options,
                                 infer_error *error) {
    infer_engine_options own;
    infer_engine_options_init(&own, sizeof own);
    if (!sized_read(&own, options, error))
        return error->status;
    infer_machines *machines = own.machines;
    if (!machines)
        return status_of(FAIL(error, INFER_ERROR_ARGUMENT, "the options name no machines"), error);
    if (!machines_take(machines, false, error))
        return error->status;
    bool ok = wait_for_opening(machines, error);
    if (ok && machines->next.data) {
        follower self = {.machines = machines, .world = machines->world, .plan = plan};
        ok = follow(&self, own, error);
    }
    free(machines->next.data);
    machines->next = (message){0};
    machines_give_back(machines);
    return status_of(ok, error);
}
