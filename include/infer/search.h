/* Hardware, estimates of speed, and the search for a plan (docs/planning.md). Nothing here needs
 * weights. */
#pragma once

#ifndef INFER_H
#error "include <infer.h>, which includes this"
#endif

/* ---- Hardware ---- */

typedef struct infer_hardware infer_hardware;

typedef struct {
    size_t size;
    /* Cards, such as "8xH100" or "2xRTX4090,RTX3060"; "here"; or the path of a YAML file. Or: */
    const char *name;
    const char *text; /* such a file as a string. With neither, it is "here" */
    /* Every plan then spans exactly this many: the first of those described, or copies of this
     * one. By default, GPUs' ranks take the fewest machines that will do, and CPUs' the most. */
    int machines;
    /* For "here": its device, gpus, threads, cpu_kernels, float32 and callbacks. May be NULL. */
    const infer_engine_options *engine;
    /* Timing this CPU takes under a second. Without that it gets typical rates, which rank plans
     * alike in every run, but say little of their speed. */
    bool untimed;
} infer_hardware_options;

/* A GPU, or all of a machine's CPU. */
typedef struct {
    const char *name;
    int machine;
    int cores; /* 0 for a GPU */
    uint64_t memory_bytes;
} infer_hardware_device;

typedef struct {
    const char *summary; /* "2 machines of 8xH100, joined by infiniband" */
    const char *yaml;    /* a file that describes the same hardware */
    bool on_gpu;
    bool is_here; /* it is the machine that this runs on */
    int machines, device_count;
    const infer_hardware_device *devices; /* machine by machine */
} infer_hardware_info;

void infer_hardware_options_init(infer_hardware_options *options, size_t size);
infer_status infer_hardware_open(const infer_hardware_options *options, infer_hardware **hardware,
                                 infer_error *error);
void infer_hardware_close(infer_hardware *hardware);
const infer_hardware_info *infer_hardware_describe(const infer_hardware *hardware);

/* Gives each rank's device, as an index. The ranks of a machine take its GPUs in order, or those
 * that the options' `gpus` number. Estimates and the next function place them in the same way. */
infer_status infer_hardware_place(const infer_hardware *hardware, int ranks,
                                  const infer_engine_options *options, int *devices,
                                  infer_error *error);

/* As infer_plan_capacity, with the hardware's memories. */
infer_status infer_hardware_capacity(const infer_hardware *hardware, const infer_plan *plan,
                                     const infer_engine_options *options,
                                     const infer_fit_options *fit_options, infer_fit *fit,
                                     infer_error *error);

/* Gives the sizes that the file of the plan in `options` sets, or 0 for each that it does not. */
infer_status infer_plan_file_sizes(const infer_plan_options *options, int *tp, int *pp,
                                   infer_error *error);

/* ---- Estimates ---- */

/* Sequences that arrive together. A 0 takes the default. */
typedef struct {
    int batch; /* default: the engine's max_sequences */
    int depth; /* tokens that each has in the cache already */
    /* Default 512 and 64; or, with the engine's max_context, 7/8 and 1/8 of that. */
    int prompt_tokens, new_tokens;
} infer_workload;

/* Where the slowest rank's time goes. */
typedef enum {
    INFER_TIME_MEMORY,
    INFER_TIME_ARITHMETIC,
    INFER_TIME_LAUNCHES,
    INFER_TIME_COLLECTIVES,
    INFER_TIME_STAGES, /* waiting for the other stages of a pipeline */
    INFER_TIME_PARTS
} infer_time_part;

/* Computed from the ops' sizes and the hardware's rates. It is not a measurement. */
typedef struct {
    size_t size;                /* set by the caller */
    infer_workload work;        /* with its defaults filled in */
    double first_token_seconds; /* the mean of the batch */
    double token_seconds;       /* from one token of a sequence to its next */
    double total_seconds;       /* until the whole batch is done */
    /* Summed over the batch. The first two are as `infer bench` counts them; the last is the new
     * tokens over total_seconds. */
    double prefill_tokens_per_s, decode_tokens_per_s, tokens_per_s;
    /* Seconds of all the prompts, and of one decode step. */
    double prefill_parts[INFER_TIME_PARTS], token_parts[INFER_TIME_PARTS];
} infer_estimate;

/* It does not ask whether the work fits. `options` and `work` may be NULL. */
infer_status infer_plan_estimate(const infer_plan *plan, const infer_hardware *hardware,
                                 const infer_engine_options *options, const infer_workload *work,
                                 infer_estimate *estimate, infer_error *error);

/* ---- The search ---- */

typedef struct infer_search infer_search;

typedef enum {
    INFER_OBJECTIVE_LATENCY,    /* the least total_seconds */
    INFER_OBJECTIVE_THROUGHPUT, /* the most tokens_per_s; by default at the largest batch that fits,
                                   up to the engine's max_sequences or, if that is 1, to 256 */
} infer_objective;

typedef struct {
    size_t size;
    infer_objective objective;
    infer_workload work;
    int tp, pp; /* 0, the default, leaves each to the search */
    /* Either may be NULL. What they set stays as it is, except that the plan's tp and pp count only
     * with a tensor_split. With a plan file, only sizes and shares are searched. */
    const infer_plan_options *plan;
    const infer_engine_options *engine;
} infer_search_options;

typedef struct {
    const infer_plan_options *plan;     /* for infer_plan_create */
    const infer_engine_options *engine; /* the search's, with its gpus and max_sequences */
    const char *replicated;             /* blocks that its `text` leaves whole; or NULL */
    const infer_estimate *estimate;
    int machines, device_count; /* that it uses */
} infer_candidate;

typedef struct {
    size_t count;                             /* of the best candidates that fit; at most 8 */
    const infer_candidate *const *candidates; /* the winner first */
    const infer_candidate *nearest;           /* to fitting, if none does; otherwise NULL */
    const char *reason;                       /* a sentence on why the winner wins; or NULL */
    int tried, too_large;                     /* candidates in all, and those known not to fit */
} infer_search_info;

void infer_search_options_init(infer_search_options *options, size_t size);

/* It is no error if nothing fits. The result borrows what the options point to. */
infer_status infer_search_run(const infer_model *model, const infer_hardware *hardware,
                              const infer_search_options *options, infer_search **search,
                              infer_error *error);
void infer_search_close(infer_search *search);
const infer_search_info *infer_search_describe(const infer_search *search);
