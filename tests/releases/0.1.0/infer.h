/* libinfer: runs a Hugging Face model folder across several GPUs or CPU cores, in one process.
 *
 *     model (files) -> plan (who holds what) -> engine (devices, weights) -> request (one prompt)
 *
 * A handle borrows those that it was made from, so close them in the reverse order. Closing NULL
 * does nothing. Any handle may be used from several threads, except while it is being closed; a
 * request has one reader at a time.
 *
 * A call that can fail returns a status and fills the caller's infer_error, which must not be NULL.
 * The library never exits, prints, installs signal handlers or keeps global state.
 *
 * Option structs start with their size, so that they can grow: fill them with their init function.
 * Passing NULL for one means the defaults. Structs that the library hands out by pointer may grow
 * at their end. Those in an array or inside another struct change only with the SONAME. */
#ifndef INFER_H
#define INFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define INFER_MAX_RANKS 64
#define INFER_MAX_THREADS 4096
#define INFER_MAX_SEQUENCES 16384
#define INFER_MAX_STEP_TOKENS 65536
#define INFER_MAX_LOGPROBS 20

/* "MAJOR.MINOR.PATCH". */
const char *infer_version(void);

/* Releases an array or a string that this library allocated for the caller. */
void infer_free(void *memory);

/* ---- Errors, logs and progress ---- */

typedef enum {
    INFER_OK,
    INFER_ERROR_ARGUMENT,    /* an option or a prompt is not valid */
    INFER_ERROR_FILE,        /* a file is missing or damaged */
    INFER_ERROR_UNSUPPORTED, /* a valid input asks for something that infer does not do */
    INFER_ERROR_MEMORY,
    INFER_ERROR_DEVICE,  /* a GPU, its libraries or a collective failed */
    INFER_ERROR_NUMERIC, /* the model produced NaN or infinity */
    INFER_CANCELLED,
    INFER_TIMEOUT,
} infer_status;

typedef struct {
    infer_status status;
    char message[1024]; /* one line: what is wrong, where, and what to do */
} infer_error;

typedef enum { INFER_LOG_DETAIL, INFER_LOG_NOTE, INFER_LOG_WARNING } infer_log_level;

/* Either function may be NULL. They run on the thread that called the library. */
typedef struct {
    void (*log)(void *user, infer_log_level level, const char *line);
    /* Reports bytes of weights loaded. Returning false cancels the load. */
    bool (*progress)(void *user, uint64_t done, uint64_t total);
    void *user;
} infer_callbacks;

/* ---- Tokenizer ---- */

typedef struct infer_tokenizer infer_tokenizer;

/* Reads tokenizer.json, and tokenizer_config.json if the folder has one. */
infer_status infer_tokenizer_open(const char *folder, infer_tokenizer **tokenizer,
                                  infer_error *error);
void infer_tokenizer_close(infer_tokenizer *tokenizer);

/* Encodes UTF-8 text, with the special tokens (such as BOS) that the tokenizer adds.
 * Release `*tokens` with infer_free. */
infer_status infer_tokenize(const infer_tokenizer *tokenizer, const char *text, size_t length,
                            int32_t **tokens, size_t *count, infer_error *error);

/* Decodes to valid UTF-8, special tokens included; an id with no token decodes to nothing.
 * `*text` ends with a NUL that `*length` leaves out. Release it with infer_free. */
infer_status infer_detokenize(const infer_tokenizer *tokenizer, const int32_t *tokens, size_t count,
                              char **text, size_t *length, infer_error *error);

/* Gives the bytes that one token adds inside a text, which may be only part of a character.
 * Release `*bytes` with infer_free. */
infer_status infer_token_bytes(const infer_tokenizer *tokenizer, int32_t token, char **bytes,
                               size_t *length, infer_error *error);

/* ---- Chat ---- */

typedef struct infer_chat infer_chat;

/* Reads the Jinja chat template at `template_path`; or, when that is NULL, the folder's own, from
 * chat_template.jinja, else chat_template.json, else tokenizer_config.json. It logs which, as a
 * detail. A model with no template gives INFER_OK and NULL. */
infer_status infer_chat_open(const char *folder, const char *template_path,
                             const infer_callbacks *callbacks, infer_chat **chat,
                             infer_error *error);
void infer_chat_close(infer_chat *chat);

/* Gives a conversation's prompt, as token ids. The request's text never becomes a control token.
 * `request` is JSON: a list of messages, or an object with "messages" and, optionally, "tools",
 * "documents", "chat_template_kwargs" and "add_generation_prompt" (default true). Other keys are
 * ignored. Errors call the request `name`. Release `*tokens` with infer_free. */
infer_status infer_chat_tokenize(const infer_chat *chat, const infer_tokenizer *tokenizer,
                                 const char *name, const char *request, size_t length,
                                 int32_t **tokens, size_t *count, infer_error *error);

/* Gives the same prompt as text, for reading: text cannot tell a message from a control token.
 * `*text` ends with a NUL that `*text_length` leaves out. Release it with infer_free. */
infer_status infer_chat_render(const infer_chat *chat, const char *name, const char *request,
                               size_t length, char **text, size_t *text_length, infer_error *error);

/* ---- Model ---- */

typedef struct infer_model infer_model;

typedef struct {
    const char *family; /* config.json's model_type */
    const char *dtype;  /* the precision that config.json names: "BF16", "F16" or "F32" */
    uint64_t parameters;
    int layers, hidden_size, vocab_size;
    int q_heads, kv_heads, head_size;
    int max_context;
} infer_model_info;

/* Reads config.json, and generation_config.json if the folder has one. It touches no weights. */
infer_status infer_model_open(const char *folder, const infer_callbacks *callbacks,
                              infer_model **model, infer_error *error);
void infer_model_close(infer_model *model);
const infer_model_info *infer_model_describe(const infer_model *model);

/* ---- Plan ---- */

typedef struct infer_plan infer_plan;

typedef struct {
    size_t size;
    int tp;                     /* ranks, 1 to INFER_MAX_RANKS; default 1 */
    const char *path;           /* a YAML or JSON plan file, or */
    const char *text;           /* the same as a string; with neither, the default plan */
    const double *tensor_split; /* `tp` positive shares, for unequal devices; default equal */
    int moe_ep; /* deals routed experts out to this many groups of ranks; 0 leaves it to the plan */
    bool deterministic; /* the same bits at any `tp` and thread count (CPU only) */
    infer_callbacks callbacks;
} infer_plan_options;

/* The half-open range [first, end). */
typedef struct {
    int first, end;
} infer_range;

typedef struct {
    uint64_t weight_bytes;             /* at the precision that config.json names */
    uint64_t kv_bytes_per_token;       /* with a 16-bit cache */
    uint64_t state_bytes_per_sequence; /* of Mamba layers */
    uint64_t sent_bytes_per_token;
    infer_range q_heads, kv_heads; /* the most that it holds in any layer */
} infer_rank_info;

/* One block of a module's weight. A fused tensor, such as qkv_proj, has several. */
typedef struct {
    int rows, columns;
    const char *axis;          /* what is split, such as "query heads"; NULL when replicated */
    int units;                 /* how many heads or channels the axis has */
    const infer_range *ranges; /* each rank's share of those units; NULL when replicated */
    int experts;               /* how many such blocks a layer's routed experts have; otherwise 0 */
    const infer_range *expert_ranges; /* each rank's experts; NULL when every rank has them all */
} infer_part_info;

typedef struct {
    const char *name;   /* "model.layers.0.self_attn.q_proj"; a routed expert's number is `*` */
    int layer;          /* -1 outside the layers */
    const char *action; /* "colwise", "rowwise", "gather", "replicate", "mamba" or "expert" */
    const char *source; /* "manual", "factory", "heuristic" or "default" */
    const char *rule;   /* the key that chose the action; NULL when none did */
    int line;           /* of a manual rule; otherwise 0 */
    size_t part_count;
    const infer_part_info *parts;
} infer_module_info;

typedef struct {
    const char *kind;    /* "all_reduce" or "all_gather" */
    size_t after_module; /* the last module to run before it, as an index into `modules` */
    int width;           /* float32 values in each token's result */
} infer_collective_info;

/* Modules and collectives are in the order of one step. */
typedef struct {
    int tp;
    const infer_rank_info *ranks;
    size_t module_count;
    const infer_module_info *modules;
    size_t collective_count;
    const infer_collective_info *collectives;
    int moe_ep;   /* of the grid for routed experts, if one was asked for; otherwise 0 */
    bool oneshot; /* its allreduce_strategy is ONESHOT */
} infer_plan_info;

void infer_plan_options_init(infer_plan_options *options, size_t size);

/* Decides where every weight and value lives. It needs no weights and no device. */
infer_status infer_plan_create(const infer_model *model, const infer_plan_options *options,
                               infer_plan **plan, infer_error *error);
void infer_plan_close(infer_plan *plan);
const infer_plan_info *infer_plan_describe(const infer_plan *plan);

/* Gives the `model:` that the plan in `options` names, or NULL. Release it with infer_free. */
infer_status infer_plan_model_name(const infer_plan_options *options, char **name,
                                   infer_error *error);

/* ---- Engine ---- */

typedef struct infer_engine infer_engine;

typedef enum { INFER_DEVICE_AUTO, INFER_DEVICE_CPU, INFER_DEVICE_CUDA } infer_device;

/* How GPUs sum small messages. The CPU has one way, and ignores this. */
typedef enum {
    INFER_ALLREDUCE_PLAN, /* as the plan's allreduce_strategy says, or else NCCL */
    INFER_ALLREDUCE_NCCL,
    INFER_ALLREDUCE_ONESHOT, /* through each other's memory; the GPUs need peer access */
} infer_allreduce;

/* Receives the hidden state after the block `name`, as [rows][width], on a thread of the engine. */
typedef void infer_observer(void *user, const char *name, const float *values, int rows, int width);

typedef struct {
    size_t size;
    const infer_tokenizer *tokenizer; /* without one, requests take and give token ids only */
    infer_device device;
    const int *gpus; /* CUDA device numbers; default all. Ranks share them if there are too few */
    int gpu_count;
    int threads;             /* CPU threads in all, at least one a rank; 0 for the usable cores */
    const char *cpu_kernels; /* "reference", "avx2" or "avx512"; NULL for the fastest */
    bool float32;            /* the exact mode: a float32 KV cache (CPU only) */
    int max_context;         /* longest sequence; 0 for the model's own, cut to what fits */
    int max_sequences;       /* most sequences at once; default 1 */
    int step_tokens;         /* most tokens in one step; 0 for the device's default */
    uint64_t kv_memory;      /* a cap on each rank's KV pool in bytes; 0 for none */
    bool random_weights;     /* seeded weights, the same under any plan, in place of the files' */
    infer_observer *observe; /* for diagnosis: it slows every step */
    void *observe_user;
    infer_callbacks callbacks;
    infer_allreduce allreduce;
    bool gpu_plain; /* for diagnosis: no CUDA graphs and no fused kernels */
    bool gpu_pdl;   /* programmatic dependent launch, on sm_90 and later */
    int gpu_tiles;  /* a row of the kernels' table of tile sizes; default 0 */
} infer_engine_options;

typedef struct {
    const char *name;    /* the GPU with its PCI address, or the CPU with its kernel set */
    int memory_id;       /* ranks with equal ids draw on the same memory */
    uint64_t free_bytes; /* of that memory, before anything was loaded */
    uint64_t weight_bytes, kv_bytes, state_bytes, work_bytes; /* what the rank allocated */
} infer_device_info;

typedef struct {
    const char *device; /* "cpu" or "cuda" */
    int tp;
    int threads;
    int max_context, max_sequences, step_tokens;
    int kv_pages, page_tokens;
    const infer_device_info *ranks;
    /* How the ranks exchange values: "shared memory" on the CPU; "NCCL", or "copies" where ranks
     * share a GPU, either perhaps after "one-shot and ". NULL for one rank; never freed. */
    const char *transport;
    double device_seconds; /* the part of opening that started and connected the devices */
} infer_engine_info;

/* Totals since the engine opened. A step with any prompt token in it counts as prefill. */
typedef struct {
    size_t size; /* set by the caller */
    uint64_t prefill_tokens, decode_tokens;
    double prefill_seconds, decode_seconds;
    int running, waiting; /* requests, now */
    int free_pages;
} infer_engine_stats;

void infer_engine_options_init(infer_engine_options *options, size_t size);

/* Checks the weights against the config, lays out memory, and loads each rank's slices. */
infer_status infer_engine_open(const infer_plan *plan, const infer_engine_options *options,
                               infer_engine **engine, infer_error *error);
/* Close its requests first. */
void infer_engine_close(infer_engine *engine);
const infer_engine_info *infer_engine_describe(const infer_engine *engine);
void infer_engine_read_stats(infer_engine *engine, infer_engine_stats *stats);
/* INFER_OK until a step fails. From then on it gives that failure, as every request does. */
infer_status infer_engine_check(infer_engine *engine, infer_error *error);

/* ---- Will it fit? ---- */

typedef struct {
    size_t size; /* set by the caller */
    bool on_gpu;
    uint64_t rank_bytes[INFER_MAX_RANKS]; /* the memory open to each rank */
    int max_context;    /* the longest that fits, up to the model's own; 0 if none does */
    int shared_context; /* the same, with `max_sequences` of that length all held at once */
} infer_fit;

/* Works out how long a context fits, without loading. Each rank has `rank_bytes` of memory; or,
 * when that is 0, its share of what is free on the devices that `options` would choose. */
infer_status infer_plan_fit(const infer_plan *plan, const infer_engine_options *options,
                            uint64_t rank_bytes, infer_fit *fit, infer_error *error);

/* ---- Requests ---- */

typedef struct infer_request infer_request;

/* Receives the logits that follow prompt token `position`, in order, on a thread of the engine. */
typedef void infer_logits_reader(void *user, size_t position, const float *logits);

typedef struct {
    size_t size;
    const char *prompt;    /* UTF-8 text to continue, or */
    const int32_t *tokens; /* its ids */
    size_t token_count;
    int max_tokens;    /* most new tokens; -1 for no limit but the context, 0 to read the prompt */
    float temperature; /* 0 always picks the likeliest token */
    int top_k;         /* 0 for all */
    float top_p;       /* 1 for all */
    float min_p;       /* 0 for all */
    float repetition_penalty; /* on tokens of the prompt and the reply; 1 for none */
    float presence_penalty, frequency_penalty; /* on tokens of the reply; 0 for none */
    int64_t seed;                              /* -1 for a fresh one */
    bool ignore_eos;
    bool new_text; /* the reply starts a text, as in chat, so a word's leading space is dropped */
    const char *const *stop; /* strings that end the reply, and are left out of it */
    size_t stop_count;
    int logprobs; /* -1 for none; else each token's, and those of this many likeliest tokens */
    infer_logits_reader *read_logits;
    void *read_logits_user;
} infer_request_options;

typedef enum {
    INFER_FINISH_NONE,
    INFER_FINISH_EOS,     /* the token is one of the model's end tokens */
    INFER_FINISH_STOP,    /* a stop string */
    INFER_FINISH_LENGTH,  /* max_tokens */
    INFER_FINISH_CONTEXT, /* the context is full */
} infer_finish;

typedef struct {
    int32_t token;
    float logprob;
} infer_choice;

typedef struct {
    int32_t token;    /* -1 when the request made none */
    const char *text; /* whole UTF-8 characters and a NUL; may be empty */
    size_t text_length;
    infer_finish finish;  /* not NONE in the last output */
    size_t cached_tokens; /* of the prompt, that an earlier request had already computed */
    /* If asked for. They are the model's own, before penalties and temperature. */
    float logprob;
    int likeliest_count;
    const infer_choice *likeliest;
} infer_output;

/* The sampling defaults are those of the model's generation_config.json. */
void infer_request_options_init(infer_request_options *options, size_t size,
                                const infer_model *model);

/* Queues a request and returns at once. The options are copied. */
infer_status infer_request_submit(infer_engine *engine, const infer_request_options *options,
                                  infer_request **request, infer_error *error);

/* Waits up to `timeout_ms` (-1: for ever) for the next token. `*output` lasts until the next call.
 * Outputs queue up, so a slow reader delays nobody else. */
infer_status infer_request_next(infer_request *request, int timeout_ms, const infer_output **output,
                                infer_error *error);
size_t infer_request_prompt_tokens(const infer_request *request);

/* Stops the request within one step, from any thread. Its reader gets INFER_CANCELLED. */
void infer_request_cancel(infer_request *request);
/* Cancels the request if it still runs. */
void infer_request_close(infer_request *request);

/* Runs one request to its end, and hands each output to `receive`, which returns false to stop.
 * `receive` may be NULL. */
infer_status infer_generate(infer_engine *engine, const infer_request_options *options,
                            bool (*receive)(void *user, const infer_output *output), void *user,
                            infer_error *error);

/* ---- Trials, for benchmarks ---- */

#define INFER_MAX_OPS 32

/* One kind of op. Bytes and FLOPs are summed over the ranks, and follow from the ops' sizes. */
typedef struct {
    const char *name; /* NULL for an unused entry */
    double seconds;   /* the mean of the ranks; 0 where it was not timed */
    double bytes;     /* of matrices, KV cache and Mamba state that were read */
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

#ifdef __cplusplus
}
#endif

#endif
