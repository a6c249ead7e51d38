/* Will it fit? (docs/capacity.md) */
#pragma once

#ifndef INFER_H
#error "include <infer.h>, which includes this"
#endif

/* What a rank needs, in the device's own layout, to hold the sequences that were asked for; or,
 * where no context was, what an engine would allocate. */
typedef struct {
    uint64_t weight_bytes, kv_bytes, state_bytes, work_bytes;
    uint64_t reserved_bytes; /* left to the driver, the libraries and the rest of the process */
    uint64_t needed_bytes;   /* all of those */
    uint64_t short_bytes;    /* what its memory lacks, for all the ranks that share it; or 0 */
} infer_rank_need;

#define INFER_MAX_REMEDIES 8

/* One change that was tried, and fits. */
typedef struct {
    const char *change; /* such as "a shorter context"; never freed */
    char flags[1024];   /* the same for the command, such as "--max-context 4096" */
    int64_t kv_tokens;  /* that there is then room for */
} infer_remedy;

typedef struct infer_fit {
    size_t size; /* set by the caller */
    bool on_gpu;
    uint64_t rank_bytes[INFER_MAX_RANKS]; /* the memory open to each rank */
    /* The longest that fits, up to the options' or else the model's own; 0 if none does. */
    int max_context;
    int shared_context; /* the same, with `max_sequences` of that length all held at once */
    int saved_states;   /* for which memory is set aside as well */
    /* It holds `max_sequences` at once: of the options' context, or else of any. */
    bool fits;
    int longest_context; /* as shared_context, but up to the model's own in any case */
    int context;         /* the options', or else the one that an engine would take */
    int sequences;       /* the largest `max_sequences` that fit at once, at that length */
    int64_t kv_tokens;   /* the KV cache's room, in every layer; -1 for a model with none */
    int64_t pool_tokens; /* the part of that which an engine with these options takes */
    int tight_rank;      /* the one that is shortest, or whose memory limits the room */
    infer_rank_need ranks[INFER_MAX_RANKS];
    char shortage[512]; /* unless it fits: what is short, where, and by how much */
    /* With `advise`: the nearest things that fit. If it fits already, those with far more room. */
    int remedy_count;
    infer_remedy remedies[INFER_MAX_REMEDIES];
    int smallest_tp; /* for a miss, the fewest ranks that fit; 0 if no number does */
} infer_fit;

typedef struct {
    size_t size;
    /* Each rank's free memory, or NULL for the devices that the engine's options would choose.
     * With it no device is opened: they are GPUs, unless those options ask for the CPU. */
    const uint64_t *rank_bytes;
    const int *memory_ids; /* with that: ranks with equal ids share one memory; NULL if none do */
    bool quick;  /* try nothing but the options, which then cap the contexts and sequences */
    bool advise; /* look for remedies */
} infer_fit_options;

void infer_fit_options_init(infer_fit_options *options, size_t size);

/* Works out what fits, by the accounting that infer_engine_open uses, and loads nothing. For the
 * devices here it also reads the weights' headers, if the model's folder has them. */
infer_status infer_plan_capacity(const infer_plan *plan, const infer_engine_options *options,
                                 const infer_fit_options *fit_options, infer_fit *fit,
                                 infer_error *error);
/* The same, where each rank has `rank_bytes` of memory; or, when that is 0, on the devices here. */
infer_status infer_plan_fit(const infer_plan *plan, const infer_engine_options *options,
                            uint64_t rank_bytes, infer_fit *fit, infer_error *error);
