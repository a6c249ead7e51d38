/* The search. It judges each size with the default plan; then it takes the best few, and changes
 * one thing at a time, keeping each change that helps. */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "engine/setup.h"
#include "search/reason.h"

enum { REFINED_SIZES = 3, MOST_SHOWN = 8, MOST_BATCH = 256, FEW_STAGES = 4, FEW_RANKS = 8 };
/* Each doubling of the ranks, and each departure from the default plan, must gain this much. So
 * noise in a measured rate does not change the winner. */
#define LEAST_GAIN 1.02

struct infer_search {
    arena memory;
    infer_search_info info;
};

typedef struct {
    search_space space;
    infer_search_options options;
    uint64_t least_bytes; /* of the weights, on however many ranks */
    candidate **judged;
    int count;
    infer_search_info *info;
    infer_error refusal; /* of the last, and so smallest, layout that could not be planned */
    infer_error *error;
} searcher;

/* ---- Ranking ---- */

static double score_of(const candidate *c) {
    int departures = __builtin_popcount(c->layout.replicated) + (c->layout.moe_ep > 0);
    return seconds_for_each_token(&c->estimate) *
           pow(LEAST_GAIN, log2(c->layout.tp * c->layout.pp) + departures);
}

/* Those that fit come first, and the others by how nearly they do. */
static bool ranks_above(const candidate *a, const candidate *b) {
    if (a->fits != b->fits)
        return a->fits;
    return !a->fits && a->short_bytes != b->short_bytes ? a->short_bytes < b->short_bytes
                                                        : score_of(a) < score_of(b);
}

static bool keep(searcher *s, candidate *fresh) {
    s->judged =
        arena_extend(s->space.memory, s->judged, (size_t)s->count, sizeof(candidate *), s->error);
    if (!s->judged)
        return false;
    int place = s->count++;
    for (; place > 0 && ranks_above(fresh, s->judged[place - 1]); place--)
        s->judged[place] = s->judged[place - 1];
    s->judged[place] = fresh;
    return true;
}

/* ---- Trying a layout ---- */

static bool has_same_size(const candidate *a, const candidate *b) {
    return a->layout.tp == b->layout.tp && a->layout.pp == b->layout.pp;
}

static bool has_same_options(const candidate *a, const candidate *b) {
    size_t bytes = (size_t)(a->layout.tp * a->layout.pp) * sizeof(double);
    const double *own = a->plan.tensor_split, *other = b->plan.tensor_split;
    return has_same_size(a, b) && a->layout.moe_ep == b->layout.moe_ep &&
           a->layout.replicated == b->layout.replicated &&
           (own && other ? memcmp(own, other, bytes) == 0 : own == other);
}

/* Such as a grid that is the default's under another name. */
static bool has_same_outcome(const candidate *a, const candidate *b) {
    return has_same_size(a, b) && a->estimate.total_seconds == b->estimate.total_seconds &&
           a->short_bytes == b->short_bytes && a->fits == b->fits;
}

/* A change that neither helps nor hurts would only crowd real rivals out of the list. */
static bool changes_little(const candidate *changed, const candidate *from) {
    double ratio =
        seconds_for_each_token(&changed->estimate) / seconds_for_each_token(&from->estimate);
    return changed->fits && from->fits && !ranks_above(changed, from) && ratio < LEAST_GAIN;
}

static bool repeats(const searcher *s, const candidate *fresh,
                    bool (*is_same)(const candidate *, const candidate *)) {
    for (int i = 0; i < s->count; i++)
        if (is_same(s->judged[i], fresh))
            return true;
    return false;
}

/* A layout that the hardware or the caller's own plan rules out is no fault. */
static bool skip_if_refused(searcher *s) {
    if (s->error->status != INFER_ERROR_ARGUMENT && s->error->status != INFER_ERROR_UNSUPPORTED)
        return false;
    s->refusal = *s->error;
    return true;
}

/* Makes it `*best` if it is better. Unless there is none yet, one whose devices cannot hold even
 * the weights is not worth planning. */
static bool try_layout(searcher *s, layout chosen, const candidate **best) {
    candidate *fresh = ARENA_NEW(s->space.memory, candidate, 1, s->error);
    if (!fresh || !candidate_prepare(fresh, &s->space, chosen, s->error))
        return skip_if_refused(s);
    bool is_hopeless = s->count > 0 && fresh->memory < s->least_bytes;
    if (is_hopeless ? chosen.shares != BY_MEMORY : repeats(s, fresh, has_same_options))
        return true;
    if (!is_hopeless && !candidate_judge(fresh, &s->space, s->error))
        return skip_if_refused(s);
    if (!is_hopeless && repeats(s, fresh, has_same_outcome))
        return true;
    s->info->tried++;
    s->info->too_large += !fresh->fits;
    if (is_hopeless || (*best && changes_little(fresh, *best)))
        return true;
    *best = !*best || ranks_above(fresh, *best) ? fresh : *best;
    return keep(s, fresh);
}

/* ---- Sizes ---- */

static bool is_power_of_two(int number) {
    return (number & (number - 1)) == 0;
}

static int most_ranks(const searcher *s) {
    const hardware_spec *hardware = s->space.hardware;
    if (hardware_has_gpus(hardware))
        return hardware->device_count;
    int threads = s->space.engine.threads, cores = hardware->devices->cores;
    return MIN(hardware->machine_count * (threads ? MIN(threads, cores) : cores), INFER_MAX_RANKS);
}

/* A plan takes time for each rank that differs. So past a few, only round sizes and those that use
 * all the devices are tried, and those add up to a small multiple of the devices. */
static bool is_usual_tp(int tp, int per_machine, int devices) {
    return tp == devices ||
           ((tp <= per_machine || tp % per_machine == 0) &&
            (tp <= FEW_RANKS || is_power_of_two(tp) || devices % tp == 0 || tp == per_machine));
}

/* A CPU's ranks share its cores, so only a few counts on each machine can differ much. */
static bool is_worth_trying(const searcher *s, int tp, int pp) {
    const hardware_spec *hardware = s->space.hardware;
    const infer_search_options *o = &s->options;
    int ranks = tp * pp, most = most_ranks(s), machines = hardware->machine_count;
    if ((o->tp && tp != o->tp) || (o->pp && pp != o->pp))
        return false;
    if (s->space.plan.tensor_split || (o->tp && o->pp))
        return true;
    bool is_least = (o->tp || tp == 1) && (o->pp || pp == 1);
    if (!is_least && (ranks > most || (!o->pp && pp > s->space.model->info.layers)))
        return false;
    if (!hardware_has_gpus(hardware))
        return is_least || ranks <= machines || ranks == 2 * machines ||
               ranks == hardware->devices->nodes * machines;
    int per_machine = range_size(hardware->machines->devices);
    return (o->tp || is_usual_tp(tp, per_machine, most)) &&
           (o->pp || pp <= FEW_STAGES || is_power_of_two(pp) || pp == most / tp);
}

/* From the most ranks down, so that the one most likely to fit is planned in any case. */
static bool try_sizes(searcher *s) {
    for (int ranks = INFER_MAX_RANKS; ranks > 0; ranks--) {
        for (int tp = ranks; tp > 0; tp--) {
            const candidate *best = NULL;
            bool wanted = ranks % tp == 0 && is_worth_trying(s, tp, ranks / tp);
            for (share_basis basis = 0; wanted && basis < SHARE_BASES; basis++)
                if (!try_layout(s, (layout){tp, ranks / tp, .shares = basis}, &best))
                    return false;
        }
    }
    return true;
}

/* ---- Changes to the default plan ---- */

static bool refine(searcher *s, const candidate *best) {
    const search_space *space = &s->space;
    layout start = best->layout;
    bool has_grid = program_find(&space->model->model.program, OP_EXPERTS) && !space->plan.moe_ep &&
                    !space->plan.deterministic;
    for (start.moe_ep = 1; has_grid && start.moe_ep <= start.tp; start.moe_ep++)
        if (start.tp % start.moe_ep == 0 && !try_layout(s, start, &best))
            return false;
    /* Copies never help a plan to fit. */
    for (block_kind kind = 0; best->fits && kind < BLOCK_KINDS; kind++) {
        layout changed = best->layout;
        changed.replicated |= 1U << kind;
        if (model_has_block(space->model, kind) && !try_layout(s, changed, &best))
            return false;
    }
    return true;
}

static bool refine_best_sizes(searcher *s) {
    const candidate *starts[REFINED_SIZES];
    int count = 0;
    for (int i = 0; i < s->count && count < REFINED_SIZES; i++) {
        bool is_new = s->judged[i]->layout.tp > 1;
        for (int earlier = 0; earlier < count; earlier++)
            is_new &= !has_same_size(starts[earlier], s->judged[i]);
        if (is_new)
            starts[count++] = s->judged[i];
    }
    for (int i = 0; i < count; i++)
        if (!refine(s, starts[i]))
            return false;
    return true;
}

/* ---- The whole search ---- */

static bool check_size(const char *name, int size, infer_error *error) {
    return (size >= 0 && size <= INFER_MAX_RANKS) ||
           FAIL(error, INFER_ERROR_ARGUMENT, "%s must be from 1 to %d, or 0 for any, not %d", name,
                INFER_MAX_RANKS, size);
}

static bool read_options(searcher *s, const infer_search_options *given) {
    infer_search_options *o = &s->options;
    search_space *space = &s->space;
    infer_search_options_init(o, sizeof *o);
    infer_plan_options_init(&space->plan, sizeof space->plan);
    if (!sized_read(o, given, s->error) || !sized_read(&space->plan, o->plan, s->error) ||
        !setup_read_options(&space->engine, o->engine, s->error))
        return false;
    if ((unsigned)o->objective > INFER_OBJECTIVE_THROUGHPUT)
        return FAIL(s->error, INFER_ERROR_ARGUMENT, "the objective cannot be %d",
                    (int)o->objective);
    if (space->plan.tensor_split) {
        o->tp = space->plan.tp;
        o->pp = (int)MAX(space->plan.pp, 1);
    }
    space->fills_memory = o->objective == INFER_OBJECTIVE_THROUGHPUT && !o->work.batch;
    if (space->fills_memory && space->engine.max_sequences == 1)
        o->work.batch = MOST_BATCH;
    if (!check_size("tp", o->tp, s->error) || !check_size("pp", o->pp, s->error))
        return false;
    return (o->tp * o->pp <= INFER_MAX_RANKS ||
            FAIL(s->error, INFER_ERROR_ARGUMENT, "tp times pp must be at most %d",
                 INFER_MAX_RANKS)) &&
           workload_settle(&space->work, &o->work, space->model, &space->engine, s->error);
}

/* A GPU holds float32 weights in half as many bytes. */
static bool weigh_model(searcher *s) {
    infer_plan_options whole;
    infer_plan_options_init(&whole, sizeof whole);
    whole.quantize = s->space.plan.quantize;
    infer_plan *plan = NULL;
    if (infer_plan_create(s->space.model, &whole, &plan, s->error) != INFER_OK)
        return false;
    bool halves =
        hardware_has_gpus(s->space.hardware) && s->space.model->model.stored_type == DTYPE_F32;
    s->least_bytes = plan->info.ranks->weight_bytes / (halves ? 2 : 1);
    infer_plan_close(plan);
    return true;
}

static bool publish(searcher *s) {
    infer_search_info *info = s->info;
    if (s->count == 0) {
        *s->error = s->refusal;
        return false;
    }
    const infer_candidate **shown =
        ARENA_NEW(s->space.memory, const infer_candidate *, MOST_SHOWN, s->error);
    if (!shown)
        return false;
    for (int i = 0; i < MIN(s->count, MOST_SHOWN) && s->judged[i]->fits; i++)
        shown[info->count++] = &s->judged[i]->shown;
    info->candidates = shown;
    info->nearest = info->count == 0 ? &s->judged[0]->shown : NULL;
    return info->count < 2 ||
           (info->reason = reason_for(shown[0]->estimate, shown[1]->estimate, s->options.objective,
                                      s->space.memory, s->error));
}

void infer_search_options_init(infer_search_options *options, size_t size) {
    sized_init(options, size, &(infer_search_options){.size = sizeof *options});
}

infer_status infer_search_run(const infer_model *model, const infer_hardware *hardware,
                              const infer_search_options *options, infer_search **search,
                              infer_error *error) {
    *search = NULL;
    infer_search *self = calloc(1, sizeof *self);
    if (!self)
        return status_of(FAIL_MEMORY(error), error);
    searcher s = {
        {model, &hardware->spec, .memory = &self->memory}, .info = &self->info, .error = error};
    bool ok = read_options(&s, options) && weigh_model(&s) && try_sizes(&s) &&
              (s.space.plan.path || s.space.plan.text || refine_best_sizes(&s)) && publish(&s);
    if (!ok)
        infer_search_close(self);
    *search = ok ? self : NULL;
    return status_of(ok, error);
}

void infer_search_close(infer_search *search) {
    if (search)
        arena_free(&search->memory);
    free(search);
}

const infer_search_info *infer_search_describe(const infer_search *search) {
    return &search->info;
}
