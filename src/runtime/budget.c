#include "runtime/budget.h"

#include "backend/batch.h"
#include "base/numbers.h"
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
    for (int rank = 0; rank < p->ranks; rank++) {
        infer_range ops = plan_stage(p, rank)->ops;
        for (value x = ops.first; p->first_alike[rank] == rank && x < ops.end; x++) {
            const op_traits *traits = &OP_TABLE[code->ops[x].kind];
            op_shard shard = plan_shard(p, x, rank);
            traits->workspace(&shard, &limits);
            limits.recurrent |= traits->state(&shard).kind == STATE_RECURRENT;
        }
    }
    return limits;
}

/* Rlimits count thread stacks in full, and the threads start only after memory is measured. */
static uint64_t stack_bytes(int threads) {
    return threads > 0 ? LARGE_STACK + (uint64_t)(threads - 1) * SMALL_STACK : 0;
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

static uint64_t pages_within(uint64_t bytes, demand need) {
    if (bytes < need.fixed)
        return 0;
    return need.page ? (bytes - need.fixed) / need.page : UINT64_MAX;
}

/* A context that was asked for may be far longer than any whose pages could fit. */
static int most_counted_tokens(const budget *self) {
    const step_limits *limits = &self->spec->limits;
    uint64_t pages = MAX_PAGES;
    for (int rank = 0; rank < self->spec->plan->ranks; rank++)
        pages = MIN(pages, pages_within(self->devices[rank].free_bytes, self->needs[rank]));
    return page_tables_longest(&self->spec->tables, (int64_t)pages,
                               limits->page_stride * PAGE_TOKENS, limits->rows) +
           limits->rows;
}

/* Each footprint's cache is of one page, and it has no saved states. */
static bool measure_ranks(budget *self, runtime_spec *spec, infer_error *error) {
    const budget_request *request = self->request;
    for (int rank = 0; rank < spec->plan->ranks; rank++) {
        footprint *held = &self->ranks[rank];
        int alike = request->dry_run ? spec->plan->first_alike[rank] : rank;
        *held = self->ranks[alike];
        if (alike == rank && !bind_measure(held, &spec->limits.quantized, spec, rank, error))
            return false;
        self->needs[rank] = (demand){held->bytes[REGION_WEIGHTS] + held->bytes[REGION_STATE] +
                                         held->bytes[REGION_VALUES] + request->extra_bytes[rank],
                                     held->bytes[REGION_CACHE] + request->extra_page_bytes[rank],
                                     held->saved_state_bytes};
    }
    spec->limits.counted_tokens = most_counted_tokens(self);
    self->workspace_bytes = spec->backend->workspace_bytes(spec->group, &spec->limits);
    for (int rank = 0; rank < spec->plan->ranks; rank++) {
        const device_facts *facts = &self->devices[rank];
        bool is_elsewhere = facts->workspace_bytes > 0;
        self->needs[rank].fixed += (is_elsewhere ? facts->workspace_bytes : self->workspace_bytes) +
                                   (self->on_host ? stack_bytes(facts->threads) : 0);
        if (facts->host_memory &&
            (rank == 0 || (is_elsewhere && facts->memory_id != facts[-1].memory_id)))
            self->needs[rank].fixed += engine_bytes(spec); /* a follower's are no larger */
    }
    return true;
}

/* ---- What one memory allows ---- */

static demand shared_demand(const budget *self, int rank) {
    demand total = {0};
    for (int other = 0; other < self->spec->plan->ranks; other++) {
        if (self->devices[other].memory_id == self->devices[rank].memory_id) {
            total.fixed += self->needs[other].fixed;
            total.page += self->needs[other].page;
            total.saved_state += self->needs[other].saved_state;
        }
    }
    return total;
}

uint64_t budget_reserve(const device_facts *facts) {
    return MIN(facts->free_bytes / RESERVE_DIVISOR, MAX_RESERVE);
}

/* Unless they were asked for, they give way to a context that was. */
int budget_states_on(const budget *self, int rank, const device_facts *facts) {
    const step_limits *limits = &self->spec->limits;
    if (!limits->recurrent || self->request->saved_states >= 0)
        return limits->recurrent ? self->request->saved_states : 0;
    demand total = shared_demand(self, rank);
    uint64_t left = bytes_left(facts->free_bytes, total.fixed + budget_reserve(facts));
    uint64_t bytes = MIN(left / (facts->host_memory ? IDLE_DIVISOR : SAVED_STATES_DIVISOR),
                         bytes_left(left, self->least_pages * total.page));
    uint64_t count = (uint64_t)limits->sequences * STATES_FOR_EACH_SEQUENCE;
    return (int)(total.saved_state ? MIN(count, bytes / total.saved_state) : count);
}

/* In host memory the pool competes with requests and connections, and a limit on the process counts
 * all of it from the start. So by default it leaves them half of what the model left, up to a cap.
 * That gives way to a context that was asked for. */
uint64_t budget_pages_on(const budget *self, int rank, const device_facts *facts,
                         int saved_states) {
    const budget_request *request = self->request;
    demand total = shared_demand(self, rank);
    total.fixed += (uint64_t)saved_states * total.saved_state;
    uint64_t usable = facts->free_bytes - budget_reserve(facts), spare = 0;
    uint64_t left = bytes_left(facts->free_bytes, total.fixed);
    if (facts->host_memory && !request->kv_memory)
        spare = MIN(left / 2, MAX_RESERVE);
    uint64_t wanted = MAX(pages_within(facts->free_bytes - spare, total), self->least_pages);
    return MIN(wanted, pages_within(usable, total));
}

/* ---- The saved states and the pool ---- */

static void add_saved_states(budget *self, runtime_spec *spec) {
    int count = INFER_MAX_SAVED_STATES;
    for (int rank = 0; rank < spec->plan->ranks; rank++)
        count = MIN(count, budget_states_on(self, rank, &self->devices[rank]));
    spec->saved_states = count;
    for (int rank = 0; rank < spec->plan->ranks; rank++)
        self->ranks[rank].bytes[REGION_STATE] += (size_t)count * self->needs[rank].saved_state;
}

static void find_room(budget *self) {
    const budget_request *request = self->request;
    self->room = MAX_PAGES;
    for (int rank = 0; rank < self->spec->plan->ranks; rank++) {
        const device_facts *facts = &self->devices[rank];
        uint64_t pages = budget_pages_on(self, rank, facts, self->spec->saved_states);
        if (request->kv_memory) {
            demand own = {.page = budget_page_bytes(self, rank)};
            pages = MIN(pages, pages_within(request->kv_memory, own));
        } else if (facts->host_memory) {
            demand all = {.page = shared_demand(self, rank).page};
            uint64_t idle = pages_within(facts->free_bytes / IDLE_DIVISOR, all);
            self->idle_pages = (int)MIN(idle, (uint64_t)self->idle_pages);
        }
        if (pages < self->room) {
            self->room = pages;
            self->tight_rank = rank;
        }
    }
}

static void add_pool(budget *self, runtime_spec *spec) {
    const budget_request *request = self->request;
    const page_tables *tables = &spec->tables;
    int rows = spec->limits.rows, rows_in_flight = rows * steps_in_pipeline(spec->plan);
    int64_t wanted =
        most_pages(tables, request, rows_in_flight, KEPT_WINDOWS) * request->max_sequences;
    find_room(self);
    spec->pages = (int)MIN((uint64_t)ROUND_UP(wanted, tables->count), self->room);
    for (int rank = 0; rank < spec->plan->ranks; rank++)
        self->ranks[rank].bytes[REGION_CACHE] *= (size_t)spec->pages;
    self->max_context = page_tables_longest(tables, spec->pages, request->max_context, rows);
}

/* Returns the pages that one sequence must have. */
static uint64_t prepare_spec(runtime_spec *spec, const budget_request *request) {
    spec->max_context = request->max_context;
    spec->tables = page_tables_choose(spec->plan, request->max_context);
    spec->limits = find_limits(spec->plan, &spec->tables, request);
    spec->pages = 1;
    spec->saved_states = 0;
    int context = request->context_is_firm ? request->max_context : 1;
    return (uint64_t)page_tables_needed(&spec->tables, context, spec->limits.rows);
}

bool budget_plan(budget *self, runtime_spec *spec, const device_facts *devices,
                 const budget_request *request, infer_error *error) {
    *self = (budget){spec,
                     devices,
                     request,
                     .on_host = spec->backend == cpu_backend(),
                     .least_pages = prepare_spec(spec, request),
                     .idle_pages = MAX_PAGES};
    if (!measure_ranks(self, spec, error))
        return false;
    add_saved_states(self, spec);
    add_pool(self, spec);
    return true;
}

bool budget_holds(const budget *self, int sequences) {
    return self->room / self->least_pages >= (uint64_t)sequences;
}

bool budget_is_capped(const budget *self) {
    int rank = self->tight_rank;
    return self->room < budget_pages_on(self, rank, &self->devices[rank], self->spec->saved_states);
}

bool budget_may_hold(runtime_spec spec, const device_facts *devices, const budget_request *request,
                     int sequences, bool *may, infer_error *error) {
    spec.tables = page_tables_choose(spec.plan, request->max_context);
    spec.limits = (step_limits){.rows = 1, .sequences = 1, .outputs = 1};
    spec.pages = 1;
    spec.saved_states = 0;
    footprint first;
    if (!bind_measure(&first, &spec.limits.quantized, &spec, 0, error))
        return false;
    int context = request->context_is_firm ? request->max_context : 1;
    int64_t pages = page_tables_needed(&spec.tables, context, 1);
    demand need = {first.bytes[REGION_WEIGHTS], first.bytes[REGION_CACHE], 0};
    *may = pages_within(devices->free_bytes, need) >= (uint64_t)(pages * sequences);
    return true;
}
