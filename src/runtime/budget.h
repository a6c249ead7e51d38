/* Decides, before anything is loaded, how large a step, the KV pool and the saved states can be. */
#pragma once

#include "runtime/bind.h"

typedef struct {
    int max_context;
    bool context_is_firm; /* fail, rather than cut it to what fits */
    int max_sequences;
    int step_tokens;
    uint64_t kv_memory; /* a cap for each rank; 0 for none */
    int saved_states;   /* -1 to choose */
    /* What a draft model takes of each rank's memory: once, and for each page of the pool. */
    uint64_t extra_bytes[INFER_MAX_RANKS], extra_page_bytes[INFER_MAX_RANKS];
    bool dry_run; /* nothing will be allocated, so ranks that are alike are measured once */
} budget_request;

/* What a rank, or all the ranks on one memory, need. */
typedef struct {
    uint64_t fixed, page, saved_state;
} demand;

typedef struct {
    const runtime_spec *spec;
    const device_facts *devices;
    const budget_request *request;
    bool on_host; /* where more ranks bring no more memory */
    demand needs[INFER_MAX_RANKS];
    /* For one sequence of the context that was asked for; or if that may be cut, the shortest. */
    uint64_t least_pages;

    uint64_t room;   /* the pages that the pool could have, were there a use for them */
    int tight_rank;  /* the one that sets that limit */
    int max_context; /* 0 if not even one page fits */
    int idle_pages;  /* the most unused pages of the pool that may keep their memory */
    footprint ranks[INFER_MAX_RANKS]; /* what each is to allocate */
    size_t workspace_bytes;           /* and what its back end takes besides */
} budget;

/* Fills in the spec's limits, tables, pages and saved states. `devices` has one entry for each
 * rank. The budget borrows all three. */
bool budget_plan(budget *self, runtime_spec *spec, const device_facts *devices,
                 const budget_request *request, infer_error *error);

/* Whether the pool has room for so many sequences at once. */
bool budget_holds(const budget *self, int sequences);

/* Whether a cap, and not a memory, sets the room. */
bool budget_is_capped(const budget *self);

/* A quick test, from one rank's weights and pages, that rules out most plans which are too large.
 */
bool budget_may_hold(runtime_spec spec, const device_facts *devices, const budget_request *request,
                     int sequences, bool *may, infer_error *error);

/* What the rank's memory would allow, if it were this one. */
int budget_states_on(const budget *self, int rank, const device_facts *facts);
uint64_t budget_pages_on(const budget *self, int rank, const device_facts *facts, int saved_states);

/* What is left of a memory for the rest of the process, beside the back end's own reserve. */
uint64_t budget_reserve(const device_facts *facts);

/* The model's own part of a page, which kv_memory caps. */
static inline uint64_t budget_page_bytes(const budget *self, int rank) {
    return self->needs[rank].page - self->request->extra_page_bytes[rank];
}

/* How many tokens so many pages hold in every layer. */
static inline int64_t budget_tokens(const budget *self, uint64_t pages) {
    return (int64_t)(pages / (uint64_t)self->spec->tables.count) * PAGE_TOKENS;
}

static inline uint64_t bytes_left(uint64_t bytes, uint64_t taken) {
    return bytes - MIN(taken, bytes);
}
