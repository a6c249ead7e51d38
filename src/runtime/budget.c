#include "runtime/budget.h"

#include "backend/batch.h"
#include "base/numbers.h"
#include "base/quantity.h"
#include "base/thread.h"
#include "sample_search.h"

/* A step returns as many rows of logits as fit in this, and at least one for each sequence. */
#define LOGITS_BYTES (16 * MEBIBYTE)
/* Left for the rest of the process, and for libraries: this share of memory, up to a cap. */
enum { RESERVE_DIVISOR = 16 };
#define MAX_RESERVE (2048 * MEBIBYTE)
/* By default, pages that are only cached take at most this share of the host's free memory. */
enum { IDLE_DIVISOR = 8 };
enum { MAX_PAGES = 1 << 24 };
/* A sequence leaves windows and states near its prompt's end, near its reply's end, and at a fork.
 * The windows at its reply's end are those that it ran with; and it saves a new state before it
 * drops an old one. */
enum { KEPT_WINDOWS = 2, STATES_FOR_EACH_SEQUENCE = 4 };
/* By default, saved states take at most this share of what the model leaves of a GPU. */
enum { SAVED_STATES_DIVISOR = 4 };

/* That a sequence can use: with whole steps, and with `kept` more of each window in the cache. */
static int64_t most_pages(const page_tables *tables, const budget_request *request, int rows,
                          int kept) {
    int context = request->max_context;
    int64_t pages = 0;
    for (const page_table *table = tables->of; table < tables->of + tables->count; table++)
        pages += MIN(page_table_most(table, context, rows) +
                         kept * page_table_most(table, context, PAGE_TOKENS),
                     DIVIDE_UP(context, PAGE_TOKENS));
    return pages;
}

static step_limits find_limits(const sharding *p, const page_tables *tables,
                               const budget_request *request) {
    const program *code = &p->program;
    int64_t most_tokens = (int64_t)request->max_context * request->max_sequences;
    step_limits limits = {.rows = (int)MIN(request->step_tokens, most_tokens)};
    limits.sequences = MIN(request->max_sequences, limits.rows);
    limits.page_stride = DIVIDE_UP(request->max_context, PAGE_TOKENS);
    limits.tables = tables->count;
    limits.page_words =
        (int)MIN(limits.sequences * most_pages(tables, request, limits.rows, 0), INT32_MAX);
    size_t vocabulary = (size_t)code->axes[code->ops[code->op_count - 1].axis].channels;
    limits.mask_words = (int)mask_words((int)vocabulary);
    int logit_rows = (int)(LOGITS_BYTES / sizeof(float) / vocabulary);
    limits.outputs = MIN(MAX(logit_rows, limits.sequences), limits.rows);

    limits.collective_floats = (size_t)limits.outputs * (size_t)p->tp * TALLY_FLOATS;
    for (value x = 0; x < code->op_count; x++) {
        const op_traits *traits = &OP_TABLE[code->ops[x].kind];
        for (int rank = 0; rank < p->ranks; rank++) {
            op_shard shard = plan_shard(p, x, rank);
            traits->workspace(&shard, &limits);
            limits.recurrent |= traits->state(&shard).kind == STATE_RECURRENT;
        }
    }
    return limits;
}

/* What a rank, or all the ranks on one memory, need. */
typedef struct {
    uint64_t fixed, page, saved_state;
    int ranks;
} demand;

/* The footprint's cache is of one page, and it has no saved states. */
static demand demand_of(const footprint *rank, size_t workspace_bytes) {
    const size_t *bytes = rank->bytes;
    return (demand){.fixed = bytes[REGION_WEIGHTS] + bytes[REGION_STATE] + bytes[REGION_VALUES] +
                             workspace_bytes,
                    .page = bytes[REGION_CACHE],
                    .saved_state = rank->saved_state_bytes};
}

/* Rlimits count thread stacks in full, and the threads start only after memory is measured. */
static uint64_t stack_bytes(int threads) {
    return threads > 0 ? LARGE_STACK + (uint64_t)(threads - 1) * SMALL_STACK : 0;
}

static demand shared_demand(const demand *needs, const device_facts *devices, int ranks, int rank) {
    demand total = {0};
    for (int other = 0; other < ranks; other++) {
        if (devices[other].memory_id == devices[rank].memory_id) {
            total.fixed += needs[other].fixed;
            total.page += needs[other].page;
            total.saved_state += needs[other].saved_state;
            total.ranks++;
        }
    }
    return total;
}

/* The engine's large arrays: the logits and a batch's copy for each step in flight, the batch, and
 * the slots' prefixes and pages. */
static uint64_t engine_bytes(const runtime_spec *spec) {
    const program *code = &spec->plan->program;
    const step_limits *limits = &spec->limits;
    uint64_t vocabulary = (uint64_t)code->axes[code->ops[code->op_count - 1].axis].channels;
    uint64_t tables =
        (uint64_t)limits->sequences * (uint64_t)limits->page_stride + (uint64_t)limits->page_words;
    uint64_t batch_bytes = flat_batch_bytes(largest_batch(limits));
    uint64_t step = (uint64_t)limits->outputs * vocabulary * sizeof(float) +
                    (spec->plan->pp > 1 ? batch_bytes : 0);
    return step * (uint64_t)steps_in_pipeline(spec->plan) + tables * sizeof(int32_t) + batch_bytes;
}

static uint64_t bytes_left(uint64_t bytes, uint64_t taken) {
    return bytes - MIN(taken, bytes);
}

static uint64_t pages_within(uint64_t bytes, demand need) {
    if (bytes < need.fixed)
        return 0;
    return need.page ? (bytes - need.fixed) / need.page : UINT64_MAX;
}

/* In host memory the pool competes with requests and connections, and a limit on the process counts
 * all of it from the start. So by default it leaves them half of what the model left, up to a cap.
 */
static uint64_t default_host_pages(uint64_t free_bytes, demand need) {
    uint64_t left = bytes_left(free_bytes, need.fixed);
    return pages_within(free_bytes - MIN(left / 2, MAX_RESERVE), need);
}

/* A context that was asked for may be far longer than any whose pages could fit. */
static int most_counted_tokens(const budget *self, const runtime_spec *spec,
                               const device_facts *devices) {
    const step_limits *limits = &spec->limits;
    uint64_t pages = MAX_PAGES;
    for (int rank = 0; rank < spec->plan->ranks; rank++)
        pages =
            MIN(pages, pages_within(devices[rank].free_bytes, demand_of(&self->ranks[rank], 0)));
    return page_tables_longest(&spec->tables, (int64_t)pages, limits->page_stride * PAGE_TOKENS,
                               limits->rows) +
           limits->rows;
}

/* What is known before the pool and the saved states are sized. */
typedef struct {
    const budget_request *request;
    const device_facts *devices;
    int ranks;
    demand needs[INFER_MAX_RANKS];
    uint64_t sequence_pages; /* for the context that was asked for */
    uint64_t least_pages;    /* the same; or if that may be cut, for the shortest */
} sizing;

static uint64_t reserve_of(const device_facts *facts) {
    return MIN(facts->free_bytes / RESERVE_DIVISOR, MAX_RESERVE);
}

/* They give way to a context that was asked for. */
static int default_saved_states(const sizing *s, int sequences) {
    uint64_t count = (uint64_t)sequences * STATES_FOR_EACH_SEQUENCE;
    for (int rank = 0; rank < s->ranks; rank++) {
        const device_facts *facts = &s->devices[rank];
        demand total = shared_demand(s->needs, s->devices, s->ranks, rank);
        uint64_t left = bytes_left(facts->free_bytes, total.fixed + reserve_of(facts));
        uint64_t bytes = MIN(left / (facts->host_memory ? IDLE_DIVISOR : SAVED_STATES_DIVISOR),
                             bytes_left(left, s->least_pages * total.page));
        count = total.saved_state ? MIN(count, bytes / total.saved_state) : count;
    }
    return (int)count;
}

static void add_saved_states(budget *self, runtime_spec *spec, sizing *s) {
    int asked = s->request->saved_states;
    if (spec->limits.recurrent)
        spec->saved_states = asked >= 0 ? asked : default_saved_states(s, spec->limits.sequences);
    for (int rank = 0; rank < s->ranks; rank++) {
        size_t bytes = (size_t)spec->saved_states * self->ranks[rank].saved_state_bytes;
        self->ranks[rank].bytes[REGION_STATE] += bytes;
        self->fixed_bytes[rank] = s->needs[rank].fixed += bytes;
    }
}

/* Cuts `pages` to what fits the rank. */
static uint64_t fit_pages(budget *self, const sizing *s, int rank, uint64_t pages) {
    const budget_request *request = s->request;
    const device_facts *facts = &s->devices[rank];
    demand total = shared_demand(s->needs, s->devices, s->ranks, rank);
    self->open_bytes[rank] = facts->free_bytes / (uint64_t)MAX(total.ranks, 1);
    uint64_t fit = UINT64_MAX;
    if (facts->host_memory && !request->kv_memory) {
        fit = MAX(default_host_pages(facts->free_bytes, total), s->least_pages);
        uint64_t idle =
            pages_within(facts->free_bytes / IDLE_DIVISOR, (demand){.page = total.page});
        self->idle_pages = (int)MIN(idle, MAX_PAGES);
    }
    total.fixed += reserve_of(facts);
    fit = MIN(fit, pages_within(facts->free_bytes, total));
    uint64_t own_page = self->ranks[rank].bytes[REGION_CACHE];
    uint64_t cap = pages_within(request->kv_memory ? request->kv_memory : UINT64_MAX,
                                (demand){.page = own_page});
    if (MIN(fit, cap) >= pages)
        return pages;
    self->tight_rank = rank;
    self->capped = cap < fit;
    self->needed = self->capped ? s->sequence_pages * own_page
                                : total.fixed + s->sequence_pages * total.page;
    return MIN(fit, cap);
}

static void add_pool(budget *self, runtime_spec *spec, const sizing *s) {
    const page_tables *tables = &spec->tables;
    int rows = spec->limits.rows;
    int rows_in_flight = rows * steps_in_pipeline(spec->plan);
    int64_t wanted =
        most_pages(tables, s->request, rows_in_flight, KEPT_WINDOWS) * s->request->max_sequences;
    uint64_t pages = (uint64_t)MIN(ROUND_UP(wanted, tables->count), MAX_PAGES);
    for (int rank = 0; rank < s->ranks; rank++)
        pages = fit_pages(self, s, rank, pages);
    spec->pages = (int)pages;
    for (int rank = 0; rank < s->ranks; rank++)
        self->ranks[rank].bytes[REGION_CACHE] *= pages;
    self->max_context = page_tables_longest(tables, spec->pages, s->request->max_context, rows);
}

bool budget_plan(budget *self, runtime_spec *spec, const device_facts *devices,
                 const budget_request *request, infer_error *error) {
    sizing s = {request, devices, .ranks = spec->plan->ranks};
    spec->tables = page_tables_choose(spec->plan, request->max_context);
    spec->limits = find_limits(spec->plan, &spec->tables, request);
    spec->pages = 1;
    spec->saved_states = 0;
    *self = (budget){.idle_pages = MAX_PAGES, .on_host = spec->backend == cpu_backend()};
    for (int rank = 0; rank < s.ranks; rank++)
        if (!bind_measure(&self->ranks[rank], &spec->limits.quantized, spec, rank, error))
            return false;
    spec->limits.counted_tokens = most_counted_tokens(self, spec, devices);
    self->workspace_bytes = spec->backend->workspace_bytes(spec->group, &spec->limits);
    for (int rank = 0; rank < s.ranks; rank++) {
        s.needs[rank] = demand_of(&self->ranks[rank], self->workspace_bytes);
        if (self->on_host)
            s.needs[rank].fixed += stack_bytes(devices[rank].threads);
    }
    if (devices[0].host_memory)
        s.needs[0].fixed += engine_bytes(spec);
    for (int rank = 0; rank < s.ranks; rank++) {
        s.needs[rank].fixed += request->extra_bytes[rank];
        s.needs[rank].page += request->extra_page_bytes[rank];
    }
    s.sequence_pages =
        (uint64_t)page_tables_needed(&spec->tables, request->max_context, spec->limits.rows);
    s.least_pages = request->context_is_firm ? s.sequence_pages : (uint64_t)spec->tables.count;
    add_saved_states(self, spec, &s);
    add_pool(self, spec, &s);
    return true;
}

bool budget_check(const budget *self, const device_facts *devices, const budget_request *request,
                  infer_error *error) {
    if (self->max_context >= (request->context_is_firm ? request->max_context : 1))
        return true;
    const device_facts *tight = &devices[self->tight_rank];
    if (self->capped)
        error_set(error, INFER_ERROR_MEMORY, "needs %s of KV cache, and --kv-memory is %s",
                  show_bytes(self->needed).text, show_bytes(request->kv_memory).text);
    else
        error_set(error, INFER_ERROR_MEMORY, "needs %s of memory on %s, which has %s free",
                  show_bytes(self->needed).text, tight->name, show_bytes(tight->free_bytes).text);
    if (self->max_context > 0)
        return FAIL(error, INFER_ERROR_MEMORY, "a context of %d tokens %s; --max-context %d fits",
                    request->max_context, error->message, self->max_context);
    const char *remedy = self->on_host
                             ? "no context fits: free some memory, or take a smaller model"
                             : "no context fits: `infer plan` finds a --tp that does";
    if (request->saved_states > 0 && self->ranks[self->tight_rank].saved_state_bytes > 0)
        remedy = "no context fits: lower --saved-states";
    return FAIL(error, INFER_ERROR_MEMORY, "this model, with a context of %d tokens, %s; %s",
                request->max_context, error->message, self->capped ? "raise it" : remedy);
}
