#include "engine/remedies.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "base/quantity.h"
#include "runtime/capacity.h"

enum { SHORT_STEP_TOKENS = 256, SHARE_ROUNDS = 4 };
/* Other shares must hold this many times the tokens, to be offered in place of some that fit. */
#define WORTHWHILE_GAIN 1.05

typedef struct {
    const setup *asked;
    const infer_plan *plan;
    infer_fit *fit;
    infer_error *error;
    /* The latest trial, with its plan if that is another. */
    setup trial;
    infer_plan variant;
    infer_fit found;
} adviser;

static setup *start_trial(adviser *a) {
    arena_free(&a->variant.memory);
    a->trial = *a->asked;
    a->trial.request.dry_run = true;
    a->found.fits = false;
    return &a->trial;
}

static bool judge(adviser *a, setup *trial) {
    if (!setup_lay_out(trial, a->error))
        return false;
    capacity_describe(&trial->budget, setup_held_sequences(trial), &a->found);
    return true;
}

static void add_text(char *flags, const char *format, ...) PRINTF_LIKE(2);
static void add_text(char *flags, const char *format, ...) {
    size_t used = strlen(flags);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(flags + used, sizeof(infer_remedy){0}.flags - used, format, arguments);
    va_end(arguments);
}

/* Offers the latest trial, and returns its flags to be filled in. */
static char *offer(const adviser *a, const char *change) {
    infer_remedy *made = &a->fit->remedies[a->fit->remedy_count++];
    *made = (infer_remedy){.change = change, .kv_tokens = a->found.kv_tokens};
    return made->flags;
}

static bool offer_if_it_fits(adviser *a, const char *change, const char *flag, int number) {
    if (!judge(a, &a->trial))
        return false;
    if (a->found.fits)
        add_text(offer(a, change), "%s %d", flag, number);
    return true;
}

/* ---- Asking for less ---- */

static bool try_shorter_context(adviser *a) {
    budget_request *request = &start_trial(a)->request;
    request->max_context = MIN(a->fit->longest_context, request->max_context);
    request->context_is_firm = true;
    return request->max_context == 0 ||
           offer_if_it_fits(a, "a shorter context", "--max-context", request->max_context);
}

static bool try_fewer_sequences(adviser *a) {
    int *sequences = &start_trial(a)->request.max_sequences;
    return fit_most_sequences(a->asked, *sequences - 1, sequences, a->error) &&
           (*sequences == 0 ||
            offer_if_it_fits(a, "fewer sequences", "--max-sequences", *sequences));
}

/* As many as the default takes, if those fit; or else none. */
static bool try_fewer_states(adviser *a) {
    setup *trial = start_trial(a);
    if (trial->request.saved_states == 0 || !trial->spec.limits.recurrent)
        return true;
    trial->request.saved_states = -1;
    if (!judge(a, trial))
        return false;
    int count = trial->request.saved_states = a->found.fits ? a->found.saved_states : 0;
    return offer_if_it_fits(a, "fewer saved states", "--saved-states", count);
}

/* A step still has a row for each sequence. */
static bool try_shorter_steps(adviser *a) {
    budget_request *request = &start_trial(a)->request;
    request->step_tokens = MAX(SHORT_STEP_TOKENS, request->max_sequences);
    return request->step_tokens >= a->asked->spec.limits.rows ||
           offer_if_it_fits(a, "shorter steps", "--step-tokens", request->step_tokens);
}

static bool try_larger_cap(adviser *a) {
    budget_request *request = &start_trial(a)->request;
    if (!request->kv_memory)
        return true;
    request->kv_memory = 0;
    for (int rank = 0; rank < a->plan->plan.ranks; rank++)
        request->kv_memory = MAX(request->kv_memory, a->fit->ranks[rank].kv_bytes);
    request->kv_memory = ROUND_UP(request->kv_memory, MEBIBYTE);
    if (!judge(a, &a->trial))
        return false;
    if (a->found.fits)
        add_text(offer(a, "a larger cap on the KV cache"), "--kv-memory %s",
                 show_exact_bytes(request->kv_memory).text);
    return true;
}

/* ---- Other plans ---- */

/* A plan that is refused, as a grid refuses some sizes, just does not fit. */
static bool pass_over(const adviser *a) {
    return a->error->status != INFER_ERROR_MEMORY;
}

/* On the same devices. */
static bool try_plan(adviser *a, const plan_request *request) {
    setup *trial = start_trial(a);
    if (!plan_vary(&a->variant, a->plan, request, a->error))
        return pass_over(a);
    trial->spec.plan = &a->variant.plan;
    if (request->quantize != a->plan->request.quantize)
        trial->spec.sources =
            sources_random(&a->variant.plan.program, &a->variant.memory, a->error);
    return trial->spec.sources && judge(a, trial);
}

static bool try_quantizing(adviser *a) {
    plan_request request = a->plan->request;
    while (!a->plan->model->model.quantization.label && request.quantize < INFER_QUANTIZE_INT4) {
        request.quantize++;
        if (!try_plan(a, &request))
            return false;
        if (a->found.fits) {
            add_text(offer(a, "smaller weights"), "--quantize %s",
                     request.quantize == INFER_QUANTIZE_INT8 ? "int8" : "int4");
            break;
        }
    }
    return true;
}

static bool has_shared_memory(const setup *s) {
    for (int rank = 0; rank < s->spec.plan->ranks; rank++)
        for (int earlier = 0; earlier < rank; earlier++)
            if (s->devices[earlier].memory_id == s->devices[rank].memory_id)
                return true;
    return false;
}

static bool has_equal_memories(const adviser *a) {
    for (int rank = 1; rank < a->plan->plan.ranks; rank++)
        if (a->fit->rank_bytes[rank] != a->fit->rank_bytes[0])
            return false;
    return true;
}

/* What a rank has for the things that follow its share. */
static double usable_bytes(const adviser *a, int rank) {
    const device_facts *facts = &a->asked->devices[rank];
    uint64_t taken = budget_reserve(facts) + a->fit->ranks[rank].work_bytes;
    return (double)bytes_left(facts->free_bytes, taken);
}

/* And what those took in the latest trial, with all the tokens that it had room for. */
static double used_bytes(const adviser *a, int rank) {
    const infer_rank_need *need = &a->found.ranks[rank];
    const budget *b = &a->trial.budget;
    return (double)(need->weight_bytes + need->state_bytes) +
           fmax((double)need->kv_bytes, (double)b->room * (double)b->needs[rank].page);
}

/* As they will be printed: in tenths, and with 100 for the largest. Returns whether all are. */
static bool round_shares(double *shares, int ranks) {
    enum { LARGEST = 100, TENTHS = 10 };
    double most = 1;
    bool equal = true;
    for (int rank = 0; rank < ranks; rank++)
        most = fmax(most, shares[rank]);
    for (int rank = 0; rank < ranks; rank++) {
        shares[rank] = fmax(round(shares[rank] / most * LARGEST * TENTHS), 1) / TENTHS;
        equal &= shares[rank] == LARGEST;
    }
    return equal;
}

static void add_shares(char *flags, const double *shares, int ranks) {
    add_text(flags, "--tensor-split ");
    for (int rank = 0; rank < ranks; rank++)
        add_text(flags, "%s%g", rank ? "," : "", shares ? shares[rank] : 1);
}

/* It starts from the memory that each rank has left, and moves shares away from the fuller ones. */
static bool try_other_shares(adviser *a) {
    int ranks = a->plan->plan.ranks, place = a->fit->remedy_count;
    plan_request request = a->plan->request;
    if (ranks == 1 || has_shared_memory(a->asked) ||
        (a->fit->fits && (a->fit->kv_tokens < 0 || (!request.shares && has_equal_memories(a)))))
        return true;
    double shares[INFER_MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        shares[rank] = has_equal_memories(a) ? 1 : usable_bytes(a, rank);
    request.shares = shares;
    double to_beat = a->fit->fits ? (double)a->fit->kv_tokens * WORTHWHILE_GAIN : -INFINITY;
    for (int round = 0; round < SHARE_ROUNDS; round++) {
        bool equal = round_shares(shares, ranks);
        if (!try_plan(a, &request))
            return false;
        if (a->found.fits && (double)a->found.kv_tokens > to_beat) {
            to_beat = fmax((double)a->found.kv_tokens * WORTHWHILE_GAIN, 0);
            a->fit->remedy_count = place;
            add_shares(offer(a, equal ? "equal shares" : "other shares"), equal ? NULL : shares,
                       ranks);
        }
        for (int rank = 0; rank < ranks; rank++)
            shares[rank] *= usable_bytes(a, rank) / fmax(used_bytes(a, rank), 1);
    }
    return true;
}

/* ---- Other numbers of ranks ---- */

/* `*exhausted` is set once the devices here have no memory to add. */
static bool try_devices(adviser *a, const plan_request *request, const uint64_t *rank_bytes,
                        bool *exhausted) {
    infer_engine_options options = a->asked->options;
    options.callbacks = (infer_callbacks){0};
    setup *trial = start_trial(a);
    if (!plan_vary(&a->variant, a->plan, request, a->error))
        return pass_over(a);
    bool may = false, ok = setup_begin(trial, &a->variant, &options, a->error);
    trial->spec.sources = a->asked->spec.sources;
    trial->rank_bytes = rank_bytes;
    trial->holds_all = a->asked->holds_all;
    trial->request.dry_run = true;
    ok = ok && setup_choose_devices(trial, &a->variant, a->error);
    *exhausted = request->tp > a->plan->plan.tp && (!ok || has_shared_memory(trial));
    ok = ok &&
         (*exhausted || budget_may_hold(trial->spec, trial->devices, &trial->request,
                                        setup_held_sequences(trial), &may, a->error)) &&
         (!may || judge(a, trial));
    setup_end(trial);
    return ok || pass_over(a);
}

/* Each stage keeps its own, and gets more like the largest. */
static void describe_more(const adviser *a, int tp, uint64_t *sizes, double *shares) {
    const sharding *now = &a->plan->plan;
    const device_facts *devices = a->asked->devices;
    uint64_t largest = 0;
    for (int rank = 0; rank < now->ranks; rank++)
        largest = MAX(largest, devices[rank].total_bytes);
    for (int rank = 0; rank < tp * now->pp; rank++) {
        int stage = rank / tp, place = rank % tp;
        sizes[rank] = place < now->tp ? devices[stage * now->tp + place].total_bytes : largest;
        shares[rank] = (double)sizes[rank];
    }
}

static void offer_ranks(const adviser *a, int tp, const uint64_t *unequal_sizes) {
    int ranks = tp * a->plan->plan.pp;
    char *flags = offer(a, tp > a->plan->plan.tp ? "more ranks" : "fewer ranks");
    add_text(flags, "--tp %d", tp);
    for (int rank = 0; unequal_sizes && rank < ranks; rank++)
        add_text(flags, "%s%s", rank ? "," : " --memory ",
                 show_exact_bytes(unequal_sizes[rank]).text);
    if (!unequal_sizes && a->plan->request.shares && ranks > 1) {
        add_text(flags, " ");
        add_shares(flags, NULL, ranks);
    }
}

/* With equal shares; or, for unequal devices that are described, with shares to match. */
static bool try_other_sizes(adviser *a) {
    const sharding *now = &a->plan->plan;
    bool described = a->asked->rank_bytes, unequal = described && !has_equal_memories(a);
    bool exhausted = a->asked->peers || (described && has_shared_memory(a->asked));
    uint64_t sizes[INFER_MAX_RANKS] = {0};
    double shares[INFER_MAX_RANKS] = {0};
    plan_request request = a->plan->request;
    request.shares = unequal ? shares : NULL;
    for (request.tp = unequal ? now->tp + 1 : 1;
         !exhausted && request.tp * now->pp <= INFER_MAX_RANKS; request.tp++) {
        describe_more(a, request.tp, sizes, shares);
        if (!try_devices(a, &request, described ? sizes : NULL, &exhausted))
            return false;
        if (!a->found.fits)
            continue;
        a->fit->smallest_tp = request.tp;
        if (request.tp != now->tp)
            offer_ranks(a, request.tp, unequal ? sizes : NULL);
        break;
    }
    return true;
}

bool remedies_find(const setup *s, const infer_plan *plan, infer_fit *fit, infer_error *error) {
    static bool (*const changes[])(adviser * a) = {
        try_larger_cap,    try_shorter_context, try_fewer_sequences, try_fewer_states,
        try_shorter_steps, try_other_shares,    try_other_sizes,     try_quantizing};
    _Static_assert(COUNT_OF(changes) <= INFER_MAX_REMEDIES, "each offers at most one");
    arena memory = {0};
    adviser *a = ARENA_NEW(&memory, adviser, 1, error);
    if (!a)
        return false;
    a->asked = s;
    a->plan = plan;
    a->fit = fit;
    a->error = error;
    bool ok = !fit->fits || try_other_shares(a);
    for (size_t i = 0; ok && !fit->fits && i < COUNT_OF(changes); i++)
        ok = changes[i](a);
    arena_free(&a->variant.memory);
    arena_free(&memory);
    return ok;
}
