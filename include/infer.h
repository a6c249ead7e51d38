/* libinfer: runs a Hugging Face model folder across several GPUs or CPU cores, in one process
 * for each machine.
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
#define INFER_MAX_SAVED_STATES 65536
#define INFER_MAX_STEP_TOKENS 65536
#define INFER_MAX_DRAFT_TOKENS 16
#define INFER_MAX_LOGPROBS 20
#define INFER_MAX_LOGIT_BIASES 1024
#define INFER_MAX_STOP_TOKENS 1024
#define INFER_SALT_BYTES 16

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

/* Reads tokenizer.json and, as transformers' AutoTokenizer does, those that the folder has of
 * tokenizer_config.json, special_tokens_map.json, added_tokens.json and config.json. The last can
 * decide the tokenizer's class, and so the ids: open the model's own folder (docs/tokenizer.md). */
infer_status infer_tokenizer_open(const char *folder, infer_tokenizer **tokenizer,
                                  infer_error *error);
void infer_tokenizer_close(infer_tokenizer *tokenizer);

/* The spellings of the tokens that the folder names; NULL for one that it does not. */
typedef struct {
    const char *bos_token, *eos_token, *pad_token, *unk_token;
} infer_tokenizer_info;

const infer_tokenizer_info *infer_tokenizer_describe(const infer_tokenizer *tokenizer);

/* Encodes UTF-8 text, with the special tokens (such as BOS) that the tokenizer adds.
 * Release `*tokens` with infer_free. */
infer_status infer_tokenize(const infer_tokenizer *tokenizer, const char *text, size_t length,
                            int32_t **tokens, size_t *count, infer_error *error);
/* The same, with no token added. */
infer_status infer_tokenize_bare(const infer_tokenizer *tokenizer, const char *text, size_t length,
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
/* The Jinja text of the template that serves a request with no tools. */
const char *infer_chat_source(const infer_chat *chat);

/* Gives a conversation's prompt, as token ids. The request's text never becomes a control token.
 * `request` is JSON: a list of messages, or an object with "messages" and, optionally, "tools",
 * "documents", "chat_template_kwargs", "add_generation_prompt" and "continue_final_message"; see
 * docs/chat-templates.md. If the template would leave out a message, a tool or a document, that is
 * an error. Errors call the request `name`. Release `*tokens` with infer_free. */
infer_status infer_chat_tokenize(const infer_chat *chat, const infer_tokenizer *tokenizer,
                                 const char *name, const char *request, size_t length,
                                 int32_t **tokens, size_t *count, infer_error *error);

/* Gives the same prompt as text, for reading: text cannot tell a message from a control token.
 * `*text` ends with a NUL that `*text_length` leaves out. Release it with infer_free. */
infer_status infer_chat_render(const infer_chat *chat, const char *name, const char *request,
                               size_t length, char **text, size_t *text_length, infer_error *error);

/* ---- Markup: how a chat's replies set reasoning and tool calls apart (docs/tools.md) ---- */

/* It is made for one chat request, and serves any number of replies to it. */
typedef struct infer_markup infer_markup;

typedef struct {
    size_t size;
    /* As for infer_chat_tokenize. Only "tools", "tool_choice", "parallel_tool_calls" and
     * "continue_final_message" are read, in the shapes of OpenAI's chat completions. NULL for a
     * request with none of them. */
    const char *request;
    size_t request_length;
    const int32_t *tokens; /* the request's prompt, which may have opened the reasoning */
    size_t token_count;
    /* What the content must be, after any reasoning and in place of any calls; may be NULL. */
    const struct infer_constraint *format;
} infer_markup_options;

void infer_markup_options_init(infer_markup_options *options, size_t size);

/* The chat's template decides the form of the markup. If the request has strict tools, forces a
 * call, limits their number or has a format, this also compiles its constraint. It borrows nothing
 * from the options. Give the result to a request as its `markup`, and to infer_reply_open. */
infer_status infer_markup_create(const infer_chat *chat, const infer_tokenizer *tokenizer,
                                 const infer_markup_options *options, infer_markup **markup,
                                 infer_error *error);
void infer_markup_close(infer_markup *markup);

/* ---- Model ---- */

typedef struct infer_model infer_model;

typedef struct {
    const char *family; /* config.json's model_type */
    const char *dtype;  /* the precision that config.json names: "BF16", "F16" or "F32" */
    uint64_t parameters;
    int layers, hidden_size, vocab_size;
    int q_heads, kv_heads, head_size;
    int max_context;
    /* With MLA, what a layer caches for a token in place of KV heads, in channels; otherwise 0. */
    int latent_size, rope_key_size;
    int index_top_k;          /* the positions that sparse attention sees; otherwise 0 */
    const char *quantization; /* what the config files name, such as "awq int4"; or NULL */
    /* With longrope, an engine whose max_context is above this takes the long factors; else 0. */
    int short_context;
} infer_model_info;

/* Reads config.json, and those of generation_config.json, hf_quant_config.json and
 * quantize_config.json that the folder has. It touches no weights. */
infer_status infer_model_open(const char *folder, const infer_callbacks *callbacks,
                              infer_model **model, infer_error *error);

typedef struct {
    size_t size;
    /* A JSON object whose keys take the place of config.json's (docs/models.md); may be NULL. */
    const char *overrides;
    infer_callbacks callbacks;
} infer_model_options;

void infer_model_options_init(infer_model_options *options, size_t size);

/* As infer_model_open, with options. */
infer_status infer_model_open_with(const char *folder, const infer_model_options *options,
                                   infer_model **model, infer_error *error);
void infer_model_close(infer_model *model);
const infer_model_info *infer_model_describe(const infer_model *model);

/* ---- Plan ---- */

typedef struct infer_plan infer_plan;

/* What a BF16, F16 or F32 checkpoint's matrices become as they load (docs/quantization.md). */
typedef enum { INFER_QUANTIZE_NONE, INFER_QUANTIZE_INT8, INFER_QUANTIZE_INT4 } infer_quantize;

typedef struct {
    size_t size;
    int tp;                     /* ranks of each stage; default 1 */
    const char *path;           /* a YAML or JSON plan file, or */
    const char *text;           /* the same as a string; with neither, the default plan */
    const double *tensor_split; /* a positive share for each rank; default equal */
    int moe_ep; /* deals routed experts out to this many groups of ranks; 0 leaves it to the plan */
    bool deterministic; /* the same bits at any `tp`, `pp`, batch, step size and thread count */
    infer_callbacks callbacks;
    infer_quantize quantize; /* refused for a checkpoint that is quantized already */
    /* Pipeline stages, each with a run of the layers; default 1. There are tp x pp ranks, at most
     * INFER_MAX_RANKS, and every array of ranks holds them stage by stage. */
    int pp;
} infer_plan_options;

/* The half-open range [first, end). */
typedef struct {
    int first, end;
} infer_range;

typedef struct {
    uint64_t weight_bytes;             /* at the precision that config.json names */
    uint64_t kv_bytes_per_token;       /* with a 16-bit cache, while it is in every window */
    uint64_t state_bytes_per_sequence; /* of Mamba and DeltaNet layers */
    uint64_t sent_bytes_per_token;     /* in float32; a GPU's prompts send most sums as BF16 */
    infer_range q_heads, kv_heads;     /* the most that it holds in any layer */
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
    const char *action; /* as docs/sharding.md names it, such as "colwise" */
    const char *source; /* "manual", "factory", "heuristic" or "default" */
    const char *rule;   /* the key that chose the action; NULL when none did */
    int line;           /* of a manual rule; otherwise 0 */
    size_t part_count;
    const infer_part_info *parts;
} infer_module_info;

typedef struct {
    const char *kind;    /* "all_reduce" or "all_gather" */
    size_t after_module; /* the last module to run before it, as an index into `modules` */
    int width;           /* values in each token's result */
} infer_collective_info;

/* The first stage also has the embedding, and the last has the head. */
typedef struct {
    infer_range layers; /* empty only if there are more stages than layers */
    infer_range modules,
        collectives; /* of the plan's lists; other stages' ranks hold none of them */
    int sent_width;  /* the values that each rank hands to the next stage, for each token */
} infer_stage_info;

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
    bool nccl;    /* it is NCCL */
    /* For each rank, what stays of kv_bytes_per_token once a token has left all windows. */
    const uint64_t *lasting_kv_bytes;
    bool whole_cache; /* each rank that attends holds all of the KV cache, as with MLA */
    int pp;
    const infer_stage_info *stages;
    /* The file's max_batch_size and max_seq_len, or 0. An engine has only what its options say. */
    int max_sequences, max_context;
    /* For each rank, its heads in one typical layer. Other layers deal the leftover ones anew. */
    const infer_range *layer_q_heads, *layer_kv_heads;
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

/* ---- Several machines (docs/machines.md) ---- */

/* The processes that mpirun or srun started together, one for each machine. All open the same
 * model and plan. The first then uses an engine as usual, and the others call infer_engine_follow.
 *
 * A failure on any of them is final for all, and each of their calls then gives it. MPI is beyond
 * this library's promises: it has global state, starts once in a process, may print and install
 * handlers for faults, and ends the process if it cannot start. */
typedef struct infer_machines infer_machines;

typedef struct {
    size_t size;
    int count;              /* 2 to INFER_MAX_RANKS; the launcher must have started as many */
    double timeout_seconds; /* a machine that is silent for so long has failed; default 10 */
    infer_callbacks callbacks;
} infer_machines_options;

typedef struct {
    int count, index;         /* the first has index 0 */
    const char *const *hosts; /* [count] */
} infer_machines_info;

void infer_machines_options_init(infer_machines_options *options, size_t size);

/* Loads Open MPI and meets the others, which must run the same build. It starts MPI, unless the
 * program has done so with MPI_THREAD_MULTIPLE. */
infer_status infer_machines_open(const infer_machines_options *options, infer_machines **machines,
                                 infer_error *error);
/* Waits for the others to close, and finalizes MPI if it was started here. After a failure it does
 * neither, and the process should exit with a status other than 0. */
void infer_machines_close(infer_machines *machines);
const infer_machines_info *infer_machines_describe(const infer_machines *machines);

/* INFER_OK until some machine fails or falls silent. The error then names its host. */
infer_status infer_machines_check(infer_machines *machines, infer_error *error);
/* Fails them all, for a reason of the program's own. An engine reports its failures itself. */
void infer_machines_abort(infer_machines *machines, const infer_error *why);
/* Whether the failure is that this machine cannot reach the first, which then cannot report it. */
bool infer_machines_first_is_lost(infer_machines *machines);
/* For this machine, from now on. It is at least half a second. */
void infer_machines_set_timeout(infer_machines *machines, double seconds);

/* For a follower of several engines in turn, or of a plan that the first chooses. It sleeps until
 * the first opens an engine, and gives its plan's sizes, shares and text, which last until
 * infer_engine_follow returns. It gives NULL once the first has closed its machines. */
infer_status infer_machines_wait(infer_machines *machines, const infer_plan_options **plan,
                                 infer_error *error);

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

/* ---- Will it fit? (docs/capacity.md) ---- */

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

/* ---- Constraints ---- */

typedef struct infer_constraint infer_constraint;

/* What a reply must be (docs/structured-output.md). Set exactly one of the four kinds. */
typedef struct {
    size_t size;
    const char *json_schema; /* JSON that is valid under this JSON Schema */
    size_t json_schema_length;
    bool json_object;           /* any JSON object */
    const char *regex;          /* text that this matches whole */
    const char *const *choices; /* one of these texts */
    size_t choice_count;
    const char *name; /* what errors call it, such as its file; may be NULL */
} infer_constraint_options;

void infer_constraint_options_init(infer_constraint_options *options, size_t size);

/* Compiles on the caller's thread. What cannot be enforced is INFER_ERROR_UNSUPPORTED, with its
 * keyword and path. A constraint borrows nothing, and serves any number of requests and engines. */
infer_status infer_constraint_create(const infer_constraint_options *options,
                                     infer_constraint **constraint, infer_error *error);
void infer_constraint_close(infer_constraint *constraint);

/* ---- Requests ---- */

typedef struct infer_request infer_request;

/* Receives the logits that follow prompt token `position`, in order, on a thread of the engine. */
typedef void infer_logits_reader(void *user, size_t position, const float *logits);

typedef struct {
    int32_t token;
    float bias; /* from -100 to 100 */
} infer_logit_bias;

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
    /* The reply is a chat's: a word's leading space is dropped, and stop strings apply only after
     * any <think>...</think> at its start. */
    bool new_text;
    /* Strings that end the reply, and are left out of it. They match special tokens too. */
    const char *const *stop;
    size_t stop_count;
    int logprobs; /* -1 for none; else each token's, and those of this many likeliest tokens */
    infer_logits_reader *read_logits;
    void *read_logits_user;
    /* Added to the logits before penalties. At most INFER_MAX_LOGIT_BIASES, of distinct tokens. */
    const infer_logit_bias *logit_bias;
    size_t logit_bias_count;
    /* Up to INFER_MAX_STOP_TOKENS that end the reply, even with ignore_eos, and add no text. */
    const int32_t *stop_tokens;
    size_t stop_token_count;
    /* So many new tokens are none of the end tokens or stop tokens, and match no stop string. */
    int min_tokens;
    bool keep_special_tokens; /* in an output's text, where they count as any other text */
    /* Only requests with equal salts share cached prefixes. All zero by default. */
    uint8_t cache_salt[INFER_SALT_BYTES];
    /* For a chat: its end tokens, its reasoning tags and its constraint, if it has one. The request
     * copies them. Its tags stay apart from the text, even with keep_special_tokens. */
    const infer_markup *markup;
    /* May be NULL. It may be closed as soon as the request has been submitted. It applies from the
     * first token on, so give a chat's to its markup instead. */
    const infer_constraint *constraint;
} infer_request_options;

typedef enum {
    INFER_FINISH_NONE,
    INFER_FINISH_EOS,      /* the token is one of the model's end tokens */
    INFER_FINISH_STOP,     /* a stop string or a stop token */
    INFER_FINISH_LENGTH,   /* max_tokens */
    INFER_FINISH_CONTEXT,  /* the context is full */
    INFER_FINISH_COMPLETE, /* the constraint lets nothing follow; a natural end, like EOS */
} infer_finish;

typedef struct {
    int32_t token;
    float logprob;
} infer_choice;

/* A special token that was left out of an output's text, where it came before byte `offset`. */
typedef struct {
    size_t offset;
    const char *text; /* its spelling, such as "<think>" */
} infer_special_token;

typedef struct {
    int32_t token;    /* -1 when the request made none */
    const char *text; /* whole UTF-8 characters and a NUL; may be empty */
    size_t text_length;
    infer_finish finish;  /* not NONE in the last output */
    size_t cached_tokens; /* of the prompt, that an earlier request had already computed */
    /* If asked for. They are the model's own, before biases, penalties and temperature. */
    float logprob;
    int likeliest_count;
    const infer_choice *likeliest;
    /* In order, for a reader that parses tags which the tokenizer marks as special. */
    size_t special_count;
    const infer_special_token *specials;
    const char *stop; /* the stop string that ended the reply, or NULL */
    /* From the request's submission until its first step started, and until this token came. */
    double queue_seconds, seconds;
    /* Of the reply so far: the drafts that were checked, and how many of its tokens were drafts. */
    size_t draft_tokens, accepted_tokens;
} infer_output;

/* The sampling defaults and stop strings are those of the model's generation_config.json. The
 * tokens that it bans are banned in every request. */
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

/* ---- Replies: a chat request's outputs as reasoning, content and tool calls ---- */

/* It has one user at a time. */
typedef struct infer_reply infer_reply;

typedef enum {
    INFER_PIECE_REASONING,
    INFER_PIECE_CONTENT,
    INFER_PIECE_CALL,      /* starts a call; the text is the start of its arguments, or empty */
    INFER_PIECE_ARGUMENTS, /* more of the last call's; no other kind of piece comes in between */
} infer_piece_kind;

/* What an output adds to a stream. A call's pieces always add up to a JSON object. If a call turns
 * out to be malformed or cut short after it has started, they end with "_incomplete": true, its
 * markup follows as content, and it is not among the reply's `calls`. */
typedef struct {
    infer_piece_kind kind;
    const char *text; /* whole UTF-8 characters, with no NUL after them */
    size_t text_length;
    int call;              /* which of the stream's calls it belongs to, from 0 */
    const char *id, *name; /* of that call */
} infer_piece;

typedef struct {
    const char *id, *name;
    const char *arguments; /* a JSON object */
} infer_tool_call;

/* Each text ends with a NUL that its length leaves out. */
typedef struct {
    size_t piece_count;
    const infer_piece *pieces; /* of the last output alone */

    /* The reply so far. It does not depend on how the text was cut into outputs. */
    const char *reasoning, *content;
    size_t reasoning_length, content_length;
    size_t call_count;
    const infer_tool_call *calls; /* those that are whole */
    const char *text;             /* as the model wrote it, with the special tokens of its markup */
    size_t text_length;
} infer_reply_info;

infer_status infer_reply_open(const infer_markup *markup, infer_reply **reply, infer_error *error);
/* Reads the request's next output. The last one, whose `finish` is set, brings out all that was
 * held back. After a failure the reply can only be closed. */
infer_status infer_reply_add(infer_reply *reply, const infer_output *output, infer_error *error);
/* The struct lasts as long as the reply; what it points to, until the next infer_reply_add. */
const infer_reply_info *infer_reply_describe(const infer_reply *reply);
void infer_reply_close(infer_reply *reply);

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

#ifdef __cplusplus
}
#endif

#include "infer/search.h"

#endif
