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
    /* What a draft model takes of each rank's memory: in all, and for each page of the pool. */
    uint64_t extra_bytes[INFER_MAX_RANKS], extra_page_bytes[INFER_MAX_RANKS];
} budget_request;

typedef struct {
    int max_context; /* 0 if not even one page fits */
    int idle_pages;  /* the most unused pages of the pool that may keep their memory */
    int tight_rank;  /* the one whose memory sets the limit */
    uint64_t needed; /* of that memory, for one sequence of the context asked for */
    bool capped;     /* kv_memory sets the limit */
    bool on_host;    /* where more ranks bring no more memory */
    uint64_t open_bytes[INFER_MAX_RANKS]; /* each rank's share of its memory */
    footprint ranks[INFER_MAX_RANKS];     /* what each is to allocate */
    size_t workspace_bytes;               /* and what its back end takes besides */
    uint64_t fixed_bytes[INFER_MAX_RANKS]; /* all that each rank needs, but for the pool */
} budget;

/* Fills in the spec's limits, tables, pages and saved states. `devices` has one entry for each
 * rank. */
bool budget_plan(budget *self, runtime_spec *spec, const device_facts *devices,
                 const budget_request *request, infer_error *error);

/* Fails, saying what would fit, unless the request is met. */
bool budget_check(const budget *self, const device_facts *devices, const budget_request *request,
                  infer_error *error);
