#include "runtime/capacity.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/numbers.h"
#include "base/quantity.h"

/* More than any memory, and small enough to add up. */
#define MOST_BYTES ((uint64_t)1 << 56)

static uint64_t bytes_of_pages(uint64_t pages, uint64_t page_bytes) {
    return page_bytes && pages > MOST_BYTES / page_bytes ? MOST_BYTES : pages * page_bytes;
}

/* Before the back end takes its reserve. */
static uint64_t open_bytes(const device_facts *facts) {
    return facts->free_bytes + facts->reserved_bytes;
}

static device_facts with_more(const budget *self, int rank, uint64_t bytes) {
    const backend *api = self->spec->backend;
    device_facts larger = self->devices[rank];
    uint64_t reserve =
        api->reserve_bytes ? api->reserve_bytes(self->spec->group, larger.total_bytes + bytes) : 0;
    larger.free_bytes = bytes_left(open_bytes(&larger) + bytes, reserve);
    return larger;
}

/* The reserves and the saved states grow with the memory, so this is more than the difference. */
static uint64_t shortfall(const budget *self, int rank, uint64_t pages) {
    if (budget_pages_on(self, rank, &self->devices[rank], self->spec->saved_states) >= pages)
        return 0;
    uint64_t too_little = 0, enough = MOST_BYTES;
    while (enough - too_little > 1) {
        uint64_t middle = too_little + (enough - too_little) / 2;
        device_facts larger = with_more(self, rank, middle);
        uint64_t room = budget_pages_on(self, rank, &larger, budget_states_on(self, rank, &larger));
        *(room >= pages ? &enough : &too_little) = middle;
    }
    return enough;
}

static uint64_t own_bytes(const infer_rank_need *need) {
    return need->weight_bytes + need->kv_bytes + need->state_bytes + need->work_bytes;
}

/* If its memory is short, with the saved states that it would have once that was made up. */
static infer_rank_need own_need(const budget *self, int rank, uint64_t pages, uint64_t lacking) {
    const demand *each = &self->needs[rank];
    const size_t *held = self->ranks[rank].bytes;
    device_facts enough = with_more(self, rank, lacking);
    int states = lacking ? budget_states_on(self, rank, &enough) : self->spec->saved_states;
    infer_rank_need need = {
        .weight_bytes = held[REGION_WEIGHTS] + self->request->extra_bytes[rank],
        .kv_bytes = bytes_of_pages(pages, each->page),
        .state_bytes = held[REGION_STATE] - (uint64_t)self->spec->saved_states * each->saved_state,
    };
    need.work_bytes = each->fixed - need.weight_bytes - need.state_bytes;
    need.state_bytes += (uint64_t)states * each->saved_state;
    return need;
}

/* The sum for all the ranks on one memory. Returns how many they are. */
static int shared_need(const budget *self, int rank, uint64_t pages, infer_rank_need *sum) {
    const device_facts *facts = &self->devices[rank];
    *sum = (infer_rank_need){.short_bytes = shortfall(self, rank, pages)};
    int sharers = 0;
    for (int other = 0; other < self->spec->plan->ranks; other++) {
        if (self->devices[other].memory_id != facts->memory_id)
            continue;
        infer_rank_need need = own_need(self, other, pages, sum->short_bytes);
        sum->weight_bytes += need.weight_bytes;
        sum->kv_bytes += need.kv_bytes;
        sum->state_bytes += need.state_bytes;
        sum->work_bytes += need.work_bytes;
        sharers++;
    }
    sum->reserved_bytes = sum->short_bytes
                              ? bytes_left(open_bytes(facts) + sum->short_bytes, own_bytes(sum))
                              : facts->reserved_bytes + budget_reserve(facts);
    sum->needed_bytes = own_bytes(sum) + sum->reserved_bytes;
    return MAX(sharers, 1);
}

/* ---- What is short, in words ---- */

/* Adds to the fit's `shortage`, as far as that has room. */
__attribute__((format(printf, 2, 3))) static void say(infer_fit *fit, const char *format, ...) {
    size_t length = strlen(fit->shortage);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fit->shortage + length, sizeof fit->shortage - length, format, arguments);
    va_end(arguments);
}

static void say_demand(const budget *self, int sequences, infer_fit *fit) {
    int context = self->request->max_context;
    if (self->request->context_is_firm && sequences > 1)
        say(fit, "for %d sequences of %d tokens", sequences, context);
    else if (self->request->context_is_firm)
        say(fit, "for a context of %d tokens", context);
    else if (sequences > 1)
        say(fit, "for %d sequences of even the shortest context", sequences);
    else
        say(fit, "even with the shortest context");
}

static void say_parts(const infer_rank_need *need, infer_fit *fit) {
    const struct {
        const char *name;
        uint64_t bytes;
    } parts[] = {{"KV cache", need->kv_bytes},
                 {"recurrent state", need->state_bytes},
                 {"workspace", need->work_bytes},
                 {"reserve", need->reserved_bytes}};
    say(fit, " (weights %s", show_bytes(need->weight_bytes).text);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i].bytes > 0)
            say(fit, ", %s %s", parts[i].name, show_bytes(parts[i].bytes).text);
    say(fit, ")");
}

static void say_memory(const budget *self, uint64_t pages, infer_fit *fit) {
    const device_facts *facts = &self->devices[fit->tight_rank];
    infer_rank_need need;
    int sharers = shared_need(self, fit->tight_rank, pages, &need), others = -sharers;
    for (int rank = 0; rank < self->spec->plan->ranks; rank++)
        others += fit->ranks[rank].short_bytes > 0;
    if (sharers > 1)
        say(fit, ", the memory that %d ranks share", sharers);
    else
        say(fit, ", rank %d", fit->tight_rank);
    if (*facts->name)
        say(fit, " on %s", facts->name);
    say(fit, " is %s short: it has %s, and needs %s", show_bytes(need.short_bytes).text,
        show_bytes(open_bytes(facts)).text, show_bytes(need.needed_bytes).text);
    say_parts(&need, fit);
    if (others > 0)
        say(fit, "; %d more rank%s short", others, others > 1 ? "s are" : " is");
}

static void say_cap(const budget *self, uint64_t pages, infer_fit *fit) {
    uint64_t cap = self->request->kv_memory;
    uint64_t bytes = bytes_of_pages(pages, budget_page_bytes(self, fit->tight_rank));
    if (cap && bytes > cap)
        say(fit, ", the KV cache of rank %d is %s short: it needs %s, and --kv-memory is %s",
            fit->tight_rank, show_bytes(bytes - cap).text, show_bytes(bytes).text,
            show_bytes(cap).text);
    else
        say(fit, ", the KV cache needs room for %" PRId64 " tokens, and its limit is %" PRId64,
            budget_tokens(self, pages), budget_tokens(self, self->room));
}

static void say_shortage(const budget *self, int sequences, infer_fit *fit) {
    uint64_t pages = (uint64_t)sequences * self->least_pages;
    say_demand(self, sequences, fit);
    if (fit->ranks[fit->tight_rank].short_bytes)
        say_memory(self, pages, fit);
    else
        say_cap(self, pages, fit);
}

/* ---- The figures ---- */

static void describe_ranks(const budget *self, uint64_t pages, infer_fit *fit) {
    for (int rank = 0; rank < self->spec->plan->ranks; rank++) {
        infer_rank_need shared, *need = &fit->ranks[rank];
        uint64_t sharers = (uint64_t)shared_need(self, rank, pages, &shared);
        *need = own_need(self, rank, pages, shared.short_bytes);
        need->reserved_bytes = shared.reserved_bytes / sharers;
        need->needed_bytes = own_bytes(need) + need->reserved_bytes;
        need->short_bytes = shared.short_bytes;
        fit->rank_bytes[rank] = open_bytes(&self->devices[rank]) / sharers;
    }
    for (int rank = 0; rank < self->spec->plan->ranks; rank++)
        if (fit->ranks[rank].short_bytes > fit->ranks[fit->tight_rank].short_bytes)
            fit->tight_rank = rank;
}

void capacity_describe(const budget *self, int sequences, infer_fit *fit) {
    const runtime_spec *spec = self->spec;
    const budget_request *request = self->request;
    int rows = spec->limits.rows;
    *fit = (infer_fit){
        .size = sizeof *fit,
        .on_gpu = !self->on_host,
        .max_context = self->max_context,
        .shared_context = page_tables_longest(&spec->tables, spec->pages / request->max_sequences,
                                              self->max_context, rows),
        .saved_states = spec->saved_states,
        .fits = budget_holds(self, sequences),
        .context = request->context_is_firm ? request->max_context : self->max_context,
        .kv_tokens = -1,
        .tight_rank = self->tight_rank,
    };
    fit->longest_context = fit->shared_context;
    if (fit->context > 0)
        fit->sequences =
            (int)MIN(spec->pages / page_tables_needed(&spec->tables, fit->context, rows),
                     spec->limits.sequences);
    for (int rank = 0; rank < spec->plan->ranks; rank++) {
        if (self->needs[rank].page > 0) {
            fit->kv_tokens = budget_tokens(self, self->room);
            fit->pool_tokens = budget_tokens(self, (uint64_t)spec->pages);
        }
    }
    bool as_asked = request->context_is_firm || !fit->fits;
    describe_ranks(self, as_asked ? (uint64_t)sequences * self->least_pages : (uint64_t)spec->pages,
                   fit);
    if (!fit->fits)
        say_shortage(self, sequences, fit);
}
