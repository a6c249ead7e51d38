#include "engine/fit.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "engine/remedies.h"
#include "runtime/capacity.h"

static const infer_fit_options DEFAULT_OPTIONS = {.size = sizeof(infer_fit_options)};

void infer_fit_options_init(infer_fit_options *options, size_t size) {
    sized_init(options, size, &DEFAULT_OPTIONS);
}

bool fit_describe(const setup *s, infer_fit *fit, infer_error *error) {
    capacity_describe(&s->budget, s->request.max_sequences, fit);
    if (fit->context == 0)
        return true;
    setup at_once = *s;
    at_once.holds_all = at_once.request.context_is_firm = true;
    at_once.request.max_context = fit->context;
    int most = MIN(s->request.step_tokens, INFER_MAX_SEQUENCES);
    return fit_most_sequences(&at_once, most, &fit->sequences, error);
}

bool fit_refuse(const setup *s, const infer_plan *plan, infer_error *error) {
    infer_fit *fit = malloc(sizeof *fit);
    if (!fit)
        return FAIL_MEMORY(error);
    capacity_describe(&s->budget, 1, fit);
    if (fit_longest_context(s, s->request.max_context, &fit->longest_context, error) &&
        remedies_find(s, plan, fit, error)) {
        error_set(error, INFER_ERROR_MEMORY, "the model does not fit: %s", fit->shortage);
        for (const infer_remedy *r = fit->remedies; r < fit->remedies + fit->remedy_count; r++)
            error_set(error, INFER_ERROR_MEMORY, "%s; with %s, %s fits", error->message, r->change,
                      r->flags);
        if (fit->remedy_count == 0)
            error_set(error, INFER_ERROR_MEMORY,
                      "%s; no one change makes it fit: free some memory, or take a smaller model",
                      error->message);
    }
    free(fit);
    return false;
}

/* To hold one sequence, an engine would give up the workspace that is only for speed. */
static bool find_context_of_one(setup *s, int most, int *context, infer_error *error) {
    const backend *api = s->spec.backend;
    if (api->shrink_workspace)
        api->shrink_workspace(s->spec.group, NULL);
    setup alone = *s;
    alone.holds_all = false;
    return fit_longest_context(&alone, most, context, error);
}

static bool find_contexts(setup *s, const infer_plan *plan, bool advise, infer_fit *fit,
                          infer_error *error) {
    int asked = s->request.max_context, most = MAX(asked, plan->model->model.max_context);
    bool several = s->request.max_sequences > 1;
    if (advise && fit->fits && !remedies_find(s, plan, fit, error))
        return false;
    if (!(several ? fit_longest_context(s, most, &fit->longest_context, error)
                  : find_context_of_one(s, most, &fit->longest_context, error)))
        return false;
    if (fit->fits && s->request.context_is_firm)
        fit->longest_context = MAX(fit->longest_context, asked);
    fit->max_context = fit->shared_context = MIN(fit->longest_context, asked);
    return (!advise || fit->fits || remedies_find(s, plan, fit, error)) &&
           (!several || fit->max_context == asked ||
            find_context_of_one(s, asked, &fit->max_context, error));
}

static bool judge(setup *s, const infer_plan *plan, const infer_fit_options *how, infer_fit *fit,
                  infer_error *error) {
    s->rank_bytes = how->rank_bytes;
    s->memory_ids = how->memory_ids;
    s->holds_all = s->request.dry_run = true;
    if (!setup_choose_devices(s, plan, error) || !setup_budget(s, error))
        return false;
    if (!how->quick)
        return fit_describe(s, fit, error) && find_contexts(s, plan, how->advise, fit, error);
    capacity_describe(&s->budget, s->request.max_sequences, fit);
    return !how->advise || remedies_find(s, plan, fit, error);
}

infer_status infer_plan_capacity(const infer_plan *plan, const infer_engine_options *options,
                                 const infer_fit_options *fit_options, infer_fit *fit,
                                 infer_error *error) {
    infer_fit_options how = DEFAULT_OPTIONS;
    infer_fit found;
    checkpoint files = {0};
    setup s;
    bool ok = setup_begin(&s, plan, options, error) && sized_read(&how, fit_options, error);
    /* A limit on addresses counts the mapped files. A model needs none for a plan, though. */
    if (ok && !how.rank_bytes && !how.quick)
        setup_find_weights(&s, plan, &files, error);
    ok = ok && judge(&s, plan, &how, &found, error);
    if (ok)
        sized_copy(fit, &found);
    checkpoint_close(&files);
    setup_end(&s);
    return status_of(ok, error);
}

infer_status infer_plan_fit(const infer_plan *plan, const infer_engine_options *options,
                            uint64_t rank_bytes, infer_fit *fit, infer_error *error) {
    uint64_t sizes[INFER_MAX_RANKS];
    for (size_t rank = 0; rank < COUNT_OF(sizes); rank++)
        sizes[rank] = rank_bytes;
    infer_fit_options how = {.size = sizeof how, .rank_bytes = rank_bytes ? sizes : NULL};
    return infer_plan_capacity(plan, options, &how, fit, error);
}
