#include "engine/fit_search.h"

#include "base/numbers.h"

/* The host's free memory moves between runs, so a context that fills it is given a bit shorter. */
enum { HOST_MARGIN_DIVISOR = 50 };

typedef void setter(budget_request *request, int number);

static void set_pages(budget_request *request, int pages) {
    request->max_context = MIN(pages * PAGE_TOKENS, request->max_context);
    request->context_is_firm = true;
}

static void set_sequences(budget_request *request, int sequences) {
    request->max_sequences = sequences;
}

/* It tries the two ends first, as one of them usually settles it. */
static bool find_most(setup *trial, setter *set, int most, int *found, infer_error *error) {
    const budget_request asked = trial->request;
    *found = 0;
    for (int too_many = most + 1, next = most; too_many - *found > 1;
         next = *found ? *found + (too_many - *found) / 2 : 1) {
        trial->request = asked;
        trial->request.dry_run = true;
        set(&trial->request, next);
        if (!setup_lay_out(trial, error))
            return false;
        *(setup_fits(trial) ? found : &too_many) = next;
    }
    return true;
}

bool fit_longest_context(const setup *s, int most, int *context, infer_error *error) {
    setup trial = *s;
    trial.request.max_context = most;
    int all = DIVIDE_UP(most, PAGE_TOKENS), pages;
    if (!find_most(&trial, set_pages, all, &pages, error))
        return false;
    if (pages < all && trial.budget.on_host && !s->rank_bytes && !budget_is_capped(&trial.budget))
        pages -= pages / HOST_MARGIN_DIVISOR;
    *context = MIN(pages * PAGE_TOKENS, most);
    return true;
}

bool fit_most_sequences(const setup *s, int most, int *sequences, infer_error *error) {
    setup trial = *s;
    return find_most(&trial, set_sequences, most, sequences, error);
}
