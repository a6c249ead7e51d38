/* A plan, loaded on its devices. */
#pragma once

#ifndef INFER_H
#error "include <infer.h>, which includes this"
#endif

/* ---- Engine ---- */

typedef struct infer_engine infer_engine;

typedef enum { INFER_DEVICE_AUTO, INFER_DEVICE_CPU, INFER_DEVICE_CUDA } infer_device;

/* How GPUs exchange values in a decode step. Prompts of over 16 tokens use NCCL, or copies where
 * ranks share a GPU. The CPU has one way, and ignores this. */
typedef enum {
    INFER_ALLREDUCE_PLAN, /* as the plan's allreduce_strategy says, or else AUTO */
    INFER_ALLREDUCE_NCCL,
    INFER_ALLREDUCE_ONESHOT, /* through each other's memory; the GPUs need peer access */
    INFER_ALLREDUCE_AUTO,    /* ONESHOT where it passes its start-up test, and else NCCL */
} infer_allreduce;

/* Where a step's draft tokens come from (docs/speculation.md). They never change a reply. */
typedef enum {
    /* AUTO. But unless drafts are asked for by another option, a trial or an observer gets none. */
    INFER_SPECULATE_DEFAULT,
    INFER_SPECULATE_AUTO, /* the request's text, its constraint and any draft model, by the clock */
    INFER_SPECULATE_OFF,
    INFER_SPECULATE_NGRAM, /* the text and the constraint, by their acceptance alone */
} infer_speculate;

/* Receives the hidden state after the block `name`, as [rows][width], on a thread of the engine. */
typedef void infer_observer(void *user, const char *name, const float *values, int rows, int width);

typedef struct {
    size_t size;
    const infer_tokenizer *tokenizer; /* without one, requests take and give token ids only */
    infer_device device;
    const int *gpus; /* CUDA device numbers; default all. Ranks share them if there are too few */
    int gpu_count;
    int threads;             /* CPU threads in all, at least one a rank; 0 for the usable cores */
    const char *cpu_kernels; /* a set that docs/cli.md lists; NULL for the fastest */
    bool float32;            /* the exact mode: float32 inputs and KV cache (CPU only) */
    int max_context;         /* longest sequence; 0 for the model's own, cut to what fits */
    int max_sequences;       /* most sequences at once; default 1 */
    int step_tokens;         /* most tokens in one step; 0 for the device's default */
    uint64_t kv_memory;      /* a cap on each rank's KV pool in bytes; 0 for none */
    bool random_weights;     /* seeded weights, the same under any plan, in place of the files' */
    infer_observer *observe; /* for diagnosis: it slows every step */
    void *observe_user;
    infer_callbacks callbacks;
    infer_allreduce allreduce;
    bool gpu_plain; /* for diagnosis: no CUDA graphs, fused kernels or early launches */
    bool gpu_pdl;   /* ignored: programmatic dependent launch is on by default */
    int gpu_tiles;  /* a row of the kernels' table of tile sizes; default 0 */
    /* Copies of a sequence's recurrent state, from which a later prompt that starts the same way
     * goes on. 0 for none; default -1, for 4 x max_sequences, cut to a share of the memory. */
    int64_t saved_states;
    bool no_prefix_cache; /* no request reuses what another has computed, and no state is saved */
    /* The most that it takes of each GPU's whole memory, up to 1; 0 for all that is free. */
    double gpu_memory_share;
    infer_speculate speculate;
    int draft_tokens; /* fixes their number, up to INFER_MAX_DRAFT_TOKENS; 0 to choose each time */
    /* The plan of a small model with the same tokenizer, or NULL. The engine borrows it, and runs
     * it on its own kind of device. OFF and NGRAM leave it unloaded. */
    const infer_plan *draft_model;
    const int *draft_gpus; /* default: as `gpus` */
    int draft_gpu_count;
    bool describe_fit;        /* fills in infer_engine_info.fit, which takes a moment */
    infer_machines *machines; /* the ranks are dealt to these in order; NULL for this one alone */
} infer_engine_options;

typedef struct {
    const char *name;    /* the GPU with its PCI address, or the CPU with its kernel set */
    int memory_id;       /* ranks with equal ids share the same memory */
    uint64_t free_bytes; /* of that memory, before anything was loaded */
    uint64_t weight_bytes, kv_bytes, state_bytes, work_bytes; /* what the rank allocated */
} infer_device_info;

typedef struct {
    const char *device; /* "cpu" or "cuda" */
    int tp;
    int threads;
    int max_context, max_sequences, step_tokens;
    /* The pool has room for this many tokens in every layer. Layers with a window give pages back,
     * so it may hold longer sequences than that: see infer_engine_capacity. */
    int kv_pages, page_tokens;
    const infer_device_info *ranks;
    /* How the ranks exchange values: "shared memory" on the CPU; "NCCL", or "copies" where ranks
     * share a GPU, either perhaps after "one-shot and ". NULL for one rank; never freed. */
    const char *transport;
    double device_seconds;       /* the part of opening that started and connected the devices */
    int saved_states;            /* they are part of each rank's state_bytes */
    int pp;                      /* `ranks` has tp x pp entries */
    const struct infer_fit *fit; /* with describe_fit: as infer_plan_capacity gives its room */
} infer_engine_info;

/* Totals since the engine opened. A step with any prompt token in it counts as prefill. Drafts that
 * were rejected count in neither. */
typedef struct {
    size_t size; /* set by the caller */
    uint64_t prefill_tokens, decode_tokens;
    double prefill_seconds, decode_seconds;
    int running, waiting; /* requests, now */
    int free_pages;
    uint64_t draft_tokens, accepted_tokens; /* the drafts that steps checked, and the right ones */
} infer_engine_stats;

void infer_engine_options_init(infer_engine_options *options, size_t size);

/* Checks the weights against the config, lays out memory, and loads each rank's slices. */
infer_status infer_engine_open(const infer_plan *plan, const infer_engine_options *options,
                               infer_engine **engine, infer_error *error);
/* On each machine but the first: runs its ranks of the first's next engine, until that closes. The
 * devices, threads and callbacks are this machine's own, and the sizes are the first's. If the
 * first closes its machines instead, it succeeds at once. */
infer_status infer_engine_follow(const infer_plan *plan, const infer_engine_options *options,
                                 infer_error *error);
/* Close its requests first. */
void infer_engine_close(infer_engine *engine);
const infer_engine_info *infer_engine_describe(const infer_engine *engine);
/* How many sequences of `length` tokens can run at once, with none preempted. */
int infer_engine_capacity(const infer_engine *engine, int length);
void infer_engine_read_stats(infer_engine *engine, infer_engine_stats *stats);
/* INFER_OK until a step fails. From then on it gives that failure, as every request does. */
infer_status infer_engine_check(infer_engine *engine, infer_error *error);

/* ---- Trials, for benchmarks ---- */

#define INFER_MAX_OPS 32

/* One kind of op. Bytes and FLOPs are summed over the ranks, and follow from the ops' sizes. */
typedef struct {
    const char *name; /* NULL for an unused entry */
    double seconds;   /* the mean of the ranks; 0 where it was not timed */
    double bytes;     /* of matrices, KV cache and recurrent state that were read */
    double flops;
} infer_op_work;

typedef struct {
    uint64_t steps, tokens;
    double seconds;
    double collective_seconds; /* waits for other ranks included; -1 if they were not timed */
    infer_op_work ops[INFER_MAX_OPS];
} infer_phase_work;

typedef struct {
    size_t size; /* set by the caller */
    infer_phase_work prefill, decode;
} infer_trial;

/* Starts to count an idle engine's work. The next `requests` requests wait until all have been
 * submitted, and none decodes while a prompt can be read, so that the phases do not mix.
 * `profile` times each op, which slows the steps. A GPU's collectives are timed only then. */
void infer_engine_begin_trial(infer_engine *engine, int requests, bool profile);
void infer_engine_end_trial(infer_engine *engine, infer_trial *trial);
