#include "search/candidate.h"

#include <math.h>
#include <stdio.h>

#include "base/numbers.h"
#include "search/fit.h"

/* Devices that are this close get equal shares: free memory, for one, is never quite the same. */
#define ALIKE 1.05
#define GIGA 1e9
#define TERA 1e12
#define GIBIBYTE (1024.0 * MEBIBYTE)

/* ---- Devices ---- */

static bool is_better(const device_spec *a, const device_spec *b) {
    double own = a->rates->bandwidth.many, other = b->rates->bandwidth.many;
    return own != other ? own > other : (double)a->memory > ALIKE * (double)b->memory;
}

/* On one machine, the fastest of the GPUs that it may use, in their order. */
static void choose_gpus(candidate *self, const hardware_spec *hardware, int ranks) {
    rank_place open[INFER_MAX_RANKS];
    infer_error unplaced;
    int count = self->engine.gpu_count ? self->engine.gpu_count : hardware->device_count;
    if (!hardware_has_gpus(hardware) || hardware->machine_count > 1 || count < ranks ||
        count > hardware->device_count ||
        !hardware_place(hardware, count, &self->engine, open, &unplaced))
        return;
    bool taken[INFER_MAX_RANKS] = {0}, are_first = true;
    for (int rank = 0; rank < ranks; rank++) {
        int best = NONE;
        for (int i = 0; i < count; i++)
            if (!taken[i] && (best == NONE || is_better(open[i].device, open[best].device)))
                best = i;
        taken[best] = true;
    }
    for (int i = 0, rank = 0; i < count; i++) {
        if (taken[i]) {
            self->gpus[rank] = open[i].device->number;
            are_first &= self->gpus[rank] == rank;
            rank++;
        }
    }
    if (!are_first || self->engine.gpu_count) {
        self->engine.gpus = self->gpus;
        self->engine.gpu_count = ranks;
    }
}

static bool shares_its_device(const candidate *self, int rank) {
    return rank > 0 && self->places[rank].device == self->places[rank - 1].device;
}

/* In round numbers, so that a command line gives the very same plan. */
static double share_of(const rank_place *place, share_basis basis) {
    const device_spec *own = place->device;
    double whole = basis == BY_MEMORY      ? (double)own->memory / GIBIBYTE
                   : basis == BY_BANDWIDTH ? own->rates->bandwidth.many / GIGA
                   : basis == BY_FLOPS     ? own->rates->flops.many / TERA
                                           : 1;
    double share = whole / (own->cores && basis != EQUALLY ? place->neighbours : 1);
    double scale = pow(10, 2 - floor(log10(share)));
    return scale >= 1 ? round(share * scale) / scale : round(share);
}

static void choose_shares(candidate *self, int ranks) {
    double least = INFINITY, most = 0;
    for (int rank = 0; rank < ranks; rank++) {
        self->shares[rank] = share_of(&self->places[rank], self->layout.shares);
        least = fmin(least, self->shares[rank]);
        most = fmax(most, self->shares[rank]);
    }
    if (!self->plan.tensor_split && most > ALIKE * least)
        self->plan.tensor_split = self->shares;
}

/* ---- Replicated blocks ---- */

static bool is_mixer_input(const module *m) {
    return m->kind == MODULE_MIXER_INPUT || m->kind == MODULE_DELTA_INPUT;
}

static bool is_in_block(const program *p, const module *m, block_kind kind) {
    if (m->kind == MODULE_EMBEDDING)
        return kind == BLOCK_EMBEDDING;
    if (is_mixer_input(m) || is_mixer_input(m - 1))
        return kind == BLOCK_MIXERS;
    if (m->kind != MODULE_PROJECTION)
        return false;
    axis_kind inside = kind == BLOCK_ATTENTION ? AXIS_HEADS : AXIS_INNER;
    return m->in_mla ? kind == BLOCK_ATTENTION
                     : (kind == BLOCK_ATTENTION || kind == BLOCK_MLPS) &&
                           (p->axes[m->in].kind == inside || p->axes[m->out].kind == inside);
}

bool model_has_block(const infer_model *model, block_kind kind) {
    const program *p = &model->model.program;
    for (const module *m = p->modules; m < p->modules + p->module_count; m++)
        if (is_in_block(p, m, kind))
            return true;
    return false;
}

/* One rule serves the module in every layer. */
static void add_rule(buffer *rules, const module *m) {
    char number[sizeof ".2147483647."];
    snprintf(number, sizeof number, ".%d.", m->layer);
    const char *layer = strstr(m->name, number);
    size_t start = rules->length;
    if (layer)
        buffer_format(rules, "  \"%.*s.*.%s\": replicate\n", (int)(layer - m->name), m->name,
                      layer + strlen(number));
    else
        buffer_format(rules, "  \"%s\": replicate\n", m->name);
    if (!rules->out_of_memory &&
        memmem(rules->data, start, rules->data + start, rules->length - start))
        buffer_truncate(rules, start);
}

static bool write_rules(candidate *self, const search_space *space, infer_error *error) {
    static const char *const names[BLOCK_KINDS] = {"attention", "mixers", "MLPs", "embedding"};
    const program *p = &space->model->model.program;
    buffer rules = {0}, blocks = {0};
    buffer_append_text(&rules, "tp_plan:\n");
    for (block_kind kind = 0; kind < BLOCK_KINDS; kind++) {
        if (!(self->layout.replicated >> kind & 1))
            continue;
        buffer_format(&blocks, "%s%s", blocks.length ? ", " : "", names[kind]);
        for (const module *m = p->modules; m < p->modules + p->module_count; m++)
            if (is_in_block(p, m, kind))
                add_rule(&rules, m);
    }
    bool ok =
        buffer_check(&rules, error) && buffer_check(&blocks, error) &&
        (self->plan.text = arena_copy(space->memory, rules.data, rules.length, error)) &&
        (self->shown.replicated = arena_copy(space->memory, blocks.data, blocks.length, error));
    buffer_free(&rules);
    buffer_free(&blocks);
    return ok;
}

bool candidate_prepare(candidate *self, const search_space *space, layout chosen,
                       infer_error *error) {
    int ranks = chosen.tp * chosen.pp;
    *self = (candidate){chosen,
                        {&self->plan, &self->engine, .estimate = &self->estimate},
                        space->plan,
                        space->engine,
                        .fits = false};
    self->plan.tp = chosen.tp;
    self->plan.pp = chosen.pp;
    self->plan.moe_ep = chosen.moe_ep ? chosen.moe_ep : self->plan.moe_ep;
    if (!self->plan.tensor_split)
        choose_gpus(self, space->hardware, ranks);
    if (!hardware_place(space->hardware, ranks, &self->engine, self->places, error))
        return false;
    self->shown.machines = self->places[ranks - 1].machine + 1;
    for (int rank = 0; rank < ranks; rank++) {
        self->shown.device_count += !shares_its_device(self, rank);
        self->memory += shares_its_device(self, rank) ? 0 : self->places[rank].device->memory;
    }
    choose_shares(self, ranks);
    return !chosen.replicated || write_rules(self, space, error);
}

/* ---- Judging ---- */

static bool ask_budget(const candidate *self, const search_space *space, const infer_plan *plan,
                       int sequences, infer_fit *fit, infer_error *error) {
    infer_engine_options engine = self->engine;
    if (!engine.max_context)
        engine.max_context = MAX(workload_context(&space->work), plan->info.max_context);
    engine.max_sequences = sequences;
    engine.callbacks = (infer_callbacks){0};
    return hardware_fit(plan, self->places, engine, (infer_fit_options){.quick = true}, fit, error);
}

/* Lowers `*sequences` to the most that fit, or to 1, and leaves their verdict. The budget's own
 * count is usually right, but it is 0 if the sequences' recurrent states take all the room. */
static bool find_largest_batch(const candidate *self, const search_space *space,
                               const infer_plan *plan, int *sequences, infer_fit *fit,
                               infer_error *error) {
    int fitting = 0, failing = *sequences, guess = fit->sequences;
    if (guess == 0 && fit->ranks[fit->tight_rank].state_bytes == 0)
        guess = 1;
    infer_fit tried = {.size = sizeof tried};
    for (int next = guess; fitting + 1 < failing; next = next == guess ? next + 1 : 0) {
        next = next > fitting && next < failing ? next : (fitting + failing) / 2;
        if (!ask_budget(self, space, plan, next, &tried, error))
            return false;
        *(tried.fits ? &fitting : &failing) = next;
        if (tried.fits || next == 1)
            *fit = tried;
    }
    *sequences = MAX(fitting, 1);
    return true;
}

static bool judge_plan(candidate *self, const search_space *space, const infer_plan *plan,
                       infer_error *error) {
    infer_workload work = space->work;
    int sequences = MAX(work.batch, self->engine.max_sequences);
    sequences = sequences > 1 ? sequences : MAX(plan->info.max_sequences, 1);
    infer_fit fit = {.size = sizeof fit};
    if (!ask_budget(self, space, plan, sequences, &fit, error) ||
        (space->fills_memory && !fit.fits &&
         !find_largest_batch(self, space, plan, &sequences, &fit, error)))
        return false;
    work.batch = MIN(work.batch, sequences);
    self->fits = fit.fits;
    self->engine.max_sequences = sequences;
    for (int rank = 0; rank < plan->plan.ranks; rank++)
        self->short_bytes += shares_its_device(self, rank) ? 0 : fit.ranks[rank].short_bytes;
    self->estimate = estimate_plan(plan, space->hardware, self->places, &self->engine, &work);
    return true;
}

bool candidate_judge(candidate *self, const search_space *space, infer_error *error) {
    infer_plan_options quiet = self->plan;
    quiet.callbacks = (infer_callbacks){0};
    infer_plan *plan = NULL;
    bool ok = infer_plan_create(space->model, &quiet, &plan, error) == INFER_OK &&
              judge_plan(self, space, plan, error);
    infer_plan_close(plan);
    return ok;
}
