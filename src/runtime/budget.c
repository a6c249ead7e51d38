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

static step_limits find_limits(const sharding *p, const budget_request *request) {
    const program *code = &p->program;
    int64_t most_tokens = (int64_t)request->max_context * request->max_sequences;
    step_limits limits = {.rows = (int)MIN(request->step_tokens, most_tokens)};
    limits.sequences = MIN(request->max_sequences, limits.rows);
    limits.page_stride = DIVIDE_UP(request->max_context, PAGE_TOKENS);
    limits.tables = 1;
    limits.page_words = (int)MIN((int64_t)limits.sequences * limits.page_stride, INT32_MAX);
    size_t vocabulary = (size_t)code->axes[code->ops[code->op_count - 1].axis].channels;
    limits.mask_words = (int)mask_words((int)vocabulary);
    int logit_rows = (int)(LOGITS_BYTES / sizeof(float) / vocabulary);
    limits.outputs = MIN(MAX(logit_rows, limits.sequences), limits.rows);

    limits.collective_floats = (size_t)limits.outputs * (size_t)p->ranks * TALLY_FLOATS;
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
    uint64_t fixed, page;
    int ranks;
} demand;

/* The footprint's cache is of one page. */
static demand demand_of(const footprint *rank, size_t workspace_bytes) {
    const size_t *bytes = rank->bytes;
    return (demand){.fixed = bytes[REGION_WEIGHTS] + bytes[REGION_STATE] + bytes[REGION_VALUES] +
                             workspace_bytes,
                    .page = bytes[REGION_CACHE]};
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
            total.ranks++;
        }
    }
    return total;
}

/* The engine's large arrays: a step's logits, the batch, and the page tables of the slots. */
static uint64_t engine_bytes(const runtime_spec *spec) {
    const program *code = &spec->plan->program;
    const step_limits *limits = &spec->limits;
    uint64_t vocabulary = (uint64_t)code->axes[code->ops[code->op_count - 1].axis].channels;
    uint64_t tables = (uint64_t)limits->sequences * (uint64_t)limits->page_stride;
    return (uint64_t)limits->outputs * vocabulary * sizeof(float) + tables * sizeof(int32_t) +
           flat_batch_bytes(largest_batch(limits));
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
    uint64_t left = free_bytes - MIN(need.fixed, free_bytes);
    return pages_within(free_bytes - MIN(left / 2, MAX_RESERVE), need);
}

/* A context that was asked for may be far longer than any whose pages could fit. */
static int most_counted_tokens(const budget *self, const runtime_spec *spec,
                               const device_facts *devices) {
    uint64_t pages = (uint64_t)spec->limits.page_stride;
    for (int rank = 0; rank < spec->plan->ranks; rank++)
        pages =
            MIN(pages, pages_within(devices[rank].free_bytes, demand_of(&self->ranks[rank], 0)));
    return (int)pages * PAGE_TOKENS + spec->limits.rows;
}

bool budget_plan(budget *self, runtime_spec *spec, const device_facts *devices,
                 const budget_request *request, infer_error *error) {
    int ranks = spec->plan->ranks;
    spec->limits = find_limits(spec->plan, request);
    spec->pages = 1;
    *self = (budget){.idle_pages = MAX_PAGES, .on_host = spec->backend == cpu_backend()};
    for (int rank = 0; rank < ranks; rank++)
        if (!bind_measure(&self->ranks[rank], spec, rank, error))
            return false;
    spec->limits.counted_tokens = most_counted_tokens(self, spec, devices);
    self->workspace_bytes = spec->backend->workspace_bytes(spec->group, &spec->limits);
    demand needs[INFER_MAX_RANKS] = {0};
    for (int rank = 0; rank < ranks; rank++) {
        needs[rank] = demand_of(&self->ranks[rank], self->workspace_bytes);
        if (self->on_host)
            needs[rank].fixed += stack_bytes(devices[rank].threads);
    }
    if (devices[0].host_memory)
        needs[0].fixed += engine_bytes(spec);

    uint64_t sequence_pages = (uint64_t)spec->limits.page_stride;
    uint64_t pages = MIN(sequence_pages * (uint64_t)request->max_sequences, MAX_PAGES);
    for (int rank = 0; rank < ranks; rank++) {
        demand total = shared_demand(needs, devices, ranks, rank);
        self->open_bytes[rank] = devices[rank].free_bytes / (uint64_t)MAX(total.ranks, 1);
        uint64_t free_bytes = devices[rank].free_bytes, fit = UINT64_MAX;
        if (devices[rank].host_memory && !request->kv_memory) {
            fit = MAX(default_host_pages(free_bytes, total),
                      request->context_is_firm ? sequence_pages : 1);
            uint64_t idle = pages_within(free_bytes / IDLE_DIVISOR, (demand){.page = total.page});
            self->idle_pages = (int)MIN(idle, MAX_PAGES);
        }
        total.fixed += MIN(free_bytes / RESERVE_DIVISOR, MAX_RESERVE);
        fit = MIN(fit, pages_within(free_bytes, total));
        uint64_t cap = pages_within(request->kv_memory ? request->kv_memory : UINT64_MAX,
                                    (demand){.page = needs[rank].page});
        if (MIN(fit, cap) < pages) {
            pages = MIN(fit, cap);
            self->tight_rank = rank;
            self->capped = cap < fit;
            self->needed = self->capped ? sequence_pages * needs[rank].page
                                        : total.fixed + sequence_pages * total.page;
        }
    }
    spec->pages = (int)pages;
    for (int rank = 0; rank < ranks; rank++)
        self->ranks[rank].bytes[REGION_CACHE] *= pages;
    self->max_context = (int)MIN(pages * PAGE_TOKENS, (uint64_t)request->max_context);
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
    return FAIL(error, INFER_ERROR_MEMORY, "this model, with a context of %d tokens, %s; %s",
                request->max_context, error->message, self->capped ? "raise it" : remedy);
}
