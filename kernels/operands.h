/* What each op computes, in pointers and sizes: the contract between the runtime and the kernels
 * of every device. Pointers are to the device's memory. */
#pragma once

#include <stdbool.h>

#include "base/block_limits.h"
#include "base/format.h"
#include "infer.h"
#include "pointwise.h"

/* Tokens in one page of the KV cache. */
enum { PAGE_TOKENS = 16 };

/* Float32 values, [rows][width], with `stride` floats from one row to the next. It may be a window
 * on wider rows, at any offset, so it is only sure to be aligned to a float. */
typedef struct {
    float *data;
    int width, stride;
} activation;

/* Weights, [rows][columns]. */
typedef struct {
    void *data;
    int rows, columns;
    weight_format format;
    int layout; /* its row in its back end's table of formats, which says how it is packed */
} matrix;

/* Drafts that follow one token; and for one output, the pairs in sampling_params.bans. */
enum { MAX_DRAFTS = 16, MAX_BANS = 256 };

/* The drafts that recurrent state can be behind by. Each takes about 1% of a state's memory. */
enum { MAX_STATE_DRAFTS = 8 };

/* A token mask has a bit for each token of the vocabulary, which is set if the token is allowed. */
enum { MASK_BITS = 32 };

ON_ANY_DEVICE static inline size_t mask_words(int vocabulary) {
    return ((size_t)vocabulary + MASK_BITS - 1) / MASK_BITS;
}

/* With no mask, every token is allowed. */
ON_ANY_DEVICE static inline bool mask_allows(const uint32_t *mask, int token) {
    return !mask || (mask[token / MASK_BITS] >> token % MASK_BITS & 1);
}

/* How to sample an output's token. In this order: biases, penalties, bans and the mask,
 * temperature, top-k, top-p and min-p. The ranges are of the batch's `lists`, and may be empty. */
typedef struct {
    int32_t top_k; /* 1 is greedy; 0 for all */
    float temperature, top_p, min_p;
    float uniform;                                                 /* a random number in [0, 1) */
    float repetition_penalty, presence_penalty, frequency_penalty; /* if `penalized` */
    bool penalized;
    bool scored;       /* it wants its token's log-probability, */
    int16_t likeliest; /* and those of this many others, which the vocabulary has */
    int32_t drafts;    /* how many rows, up to its own, have tokens that only it is to count */
    infer_range mask;
    infer_range biases; /* pairs: a token, each at most once, and the bits of a float */
    infer_range bans;   /* pairs: if the output's row has the first token, the second is banned */
    /* Tokens for its sequence's counts, written as in batch.tokens. Only a sequence's first output
     * that is penalized has any. A prompt starts the counts afresh. */
    infer_range prompt, reply;
} sampling_params;

#define GREEDY ((sampling_params){.top_k = 1, .temperature = 1})

/* Log-probabilities are the model's own, from the logits before any change. */
typedef struct {
    int32_t token;
    float logprob;
    infer_choice likeliest[INFER_MAX_LOGPROBS];
} scored_token;

/* What a step's outputs need beyond their top-k lists. All zeros is nothing. */
typedef struct {
    bool adjusts, scores;
    uint8_t search_rounds;
} sampling_needs;

/* What sampling gives in place of a token. */
enum { SAMPLE_NOT_FINITE = -1, SAMPLE_ALL_MASKED = -2 };

/* Recurrent state cannot go back, so it stays behind the positions that may yet be rejected. Their
 * inputs are logged, and the next step replays those that were kept, before its own rows. */
typedef struct {
    int32_t replayed; /* positions just before the sequence's first row, which its state lacks */
    int32_t drafts;   /* the last of those and of its rows, which its state will lack */
} draft_span;

/* All that changes from step to step. A row is one token. A sequence's rows are adjacent and have
 * consecutive positions: one row when it decodes, more with drafts or when it reads a prompt. */
typedef struct {
    int rows, sequences;
    int outputs;     /* rows that get logits and a sampled token; may be 0 */
    int logit_rows;  /* the first outputs, whose whole logits also go to the host */
    int page_stride; /* at least the pages up to any sequence's last position */
    int tables;      /* page tables of each sequence */
    int page_words, list_words;
    sampling_needs needs;            /* the runtime finds them from `sampling` */
    const int32_t *tokens;           /* [rows]; -1 - i for the last step's sample for output i */
    const int32_t *positions;        /* [rows] */
    const int32_t *row_sequences;    /* [rows] */
    const int32_t *sequence_starts;  /* [sequences + 1], first rows */
    const int32_t *table_starts;     /* [sequences][tables]; read both with batch_pages() */
    const int32_t *pages;            /* [page_words] */
    const int32_t *state_slots;      /* [sequences], distinct, and below the most sequences */
    const draft_span *draft_spans;   /* [sequences]; on the host, NULL stands for zeros */
    const int32_t *output_rows;      /* [outputs] */
    const sampling_params *sampling; /* [outputs] */
    const int32_t *lists;            /* [list_words] */
    /* Lets a device pad the step and replay it as a graph. Up to sampling, all routine steps with
     * outputs and equal needs make the same calls, in memory sized for the largest, and the host
     * does not wait. */
    bool routine;
} batch;

ON_ANY_DEVICE static inline draft_span batch_draft_span(const batch *step, int sequence) {
    draft_span none = {0, 0};
    return step->draft_spans ? step->draft_spans[sequence] : none;
}

/* Each row of a sequence that decodes gets the bits that it would get as that sequence's only row.
 * The others are prompts, whose kernels may sum in another order. */
ON_ANY_DEVICE static inline bool batch_decodes(const batch *step, int sequence) {
    draft_span behind = batch_draft_span(step, sequence);
    return step->sequence_starts[sequence + 1] - step->sequence_starts[sequence] == 1 ||
           behind.replayed + behind.drafts > 0;
}

ON_ANY_DEVICE static inline const uint32_t *batch_mask(const batch *step, int output) {
    infer_range mask = step->sampling[output].mask;
    return mask.end > mask.first ? (const uint32_t *)step->lists + mask.first : NULL;
}

/* Where an op's paged state is. A page holds several ops' arrays, so an array's part of page p
 * starts p * page_bytes after its part of page 0. Each is contiguous, and aligned to 32 bytes. */
typedef struct {
    int table; /* which of a sequence's page tables lists the op's pages */
    size_t page_bytes;
} page_layout;

/* A sequence's page table, to be indexed by position / PAGE_TOKENS. It has entries only for the
 * positions that the op lets some row of the sequence see. No other entry may be read. */
ON_ANY_DEVICE static inline const int32_t *batch_pages(const batch *step, page_layout layout,
                                                       int sequence) {
    return step->pages + step->table_starts[sequence * step->tables + layout.table];
}

/* What a token of the batch stands for, given the last step's samples. */
ON_ANY_DEVICE static inline int32_t batch_token(int32_t token, const int32_t *sampled) {
    return token < 0 ? sampled[-1 - token] : token;
}

/* out[r] = table[token r - first_token], or zeros where the table (which may be empty) lacks it. */
typedef struct {
    matrix table;
    int first_token;
    activation out;
    const int32_t *sampled; /* what negative tokens refer to: sampling_args.sampled */
} embed_args;

/* An RMS norm over each run of `group` channels, then times `weight`. */
typedef struct {
    activation in, out;
    const float *weight; /* [width] */
    int group;           /* divides the width */
    float epsilon;
} norm_args;

/* An RMS norm over all the heads of a value that ranks share, in two ops with an all-reduce
 * between.
 *
 * The first gives each head's sum of squares, for q and then for k. A rank gives zeros for the
 * heads that it does not count, so the all-reduce rounds nothing. */
typedef struct {
    activation values;
    int first, end;    /* the columns of `out` that its heads have */
    int first_counted; /* an earlier head is a copy, which a lower rank counts */
} held_heads;

typedef struct {
    held_heads q, k;
    activation out;
    int head_size;
} squares_args;

/* The second norms `in`, which is some of `channels`, and multiplies it by `weight`. */
typedef struct {
    activation in, squares, out;
    infer_range heads;   /* the columns of `squares` that cover all the channels */
    const float *weight; /* [width] */
    int channels;
    float epsilon;
} spread_norm_args;

/* out = in x factor x *stored. If `cap` is above 0, each x of that becomes cap tanh(x / cap). */
typedef struct {
    activation in, out;
    float factor, cap;
    const float *stored; /* or NULL */
} scale_args;

/* out = in x weight^T + bias. The weight may have no columns, which leaves the bias or zeros. */
typedef struct {
    activation in, out;
    matrix weight;
    const float *bias; /* [out.width], or NULL */
    bool exact;        /* the weight is held for USE_EXACT, and the input is not rounded either */
} linear_args;

/* out = pointwise_value(fn, x, y). Unless `fn` is gated, `y` is `x`. */
typedef struct {
    activation x, y, out;
    pointwise_fn fn;
} pointwise_args;

/* out = a + b */
typedef struct {
    activation a, b, out;
} add_args;

/* out[i] = in[batch.output_rows[i]] */
typedef struct {
    activation in, out;
} select_args;

/* A list is MAX_TOP_K logits, then as many tokens (as floats). Only list_size() of each are set:
 * the best, the lower token first among equals, padded with -infinity. The first logit is NaN if
 * any logit, allowed or not, was not finite. */
enum { MAX_TOP_K = 64, TOP_K_LIST = 2 * MAX_TOP_K };

/* For each output, this rank's message; and after an all-gather, those of all the ranks that share
 * the vocabulary, side by side. If one rank has it all, the two are the same memory. */
typedef struct {
    activation own, all;
} exchange;

/* The ops of sampling, in the order of a step. Those with a need run only in a step that has it.
 *     OP_ADJUST  adjusts    Updates `counts`; puts logits with biases, penalties and bans in `work`
 *     OP_TOP_K              Lists the best that the mask allows
 *     OP_SAMPLE             Merges the lists, and samples if the top-k fits a list
 *     OP_TOP_K   scores     With `raw`, lists the best of the logits as they are
 *     OP_SEARCH  each round Reads the last round's tallies, and makes the next (sample_search.h)
 *     OP_PICK    either     Gives the token, if this rank has it, and its part of the softmax's sum
 *     OP_SCORE   either     Merges the picks into `sampled` and `scored`
 *
 * Tokens ascend from rank to rank. No result depends on where the vocabulary is cut. */
typedef struct {
    activation logits; /* this rank's, which may be none */
    activation work;   /* as wide */
    int first_token;
    int part; /* which message of an exchange is this rank's */
    exchange lists, raw_lists, tallies, picks;
    int32_t *counts;             /* [slots][logits.width] */
    struct search_row *searches; /* [outputs] */
    int32_t *sampled;            /* [outputs] */
    scored_token *scored;        /* [outputs]; only the token is set unless the output is scored */
    bool raw, first_round;
} sampling_args;

/* Rotates channels i and i + pairs of each head, or 2 i and 2 i + 1 if `interleaved`, by the
 * float32 angle position * frequencies[i], and multiplies them by `scale`. Channels from 2 * pairs
 * on are left alone. */
typedef struct {
    const float *frequencies; /* [pairs] */
    int pairs;                /* 0 for no RoPE */
    float scale;
    bool interleaved;
} rope_args;

/* A score is a dot product times `scale`, times
 * 1 + growth ln(1 + floor((the query's position + offset) / period)). */
typedef struct {
    float scale;  /* 0 for 1 / sqrt(head size) */
    float growth; /* if 0, the rest is unused */
    int period, offset;
} score_scaling;

/* One layer's keys and values on one rank. Each takes PAGE_TOKENS x KV heads x head size elements
 * of a page, in an order that only the back end knows. A slot holds anything until it is written,
 * NaN included. */
typedef struct {
    void *keys, *values;
    dtype type; /* BF16; on the CPU, F32 too */
    page_layout layout;
} kv_cache;

/* Norms each head of q and k, applies RoPE, and writes k and v to the cache. Then each row attends
 * to its sequence's cache, up to its own position. It may overwrite q. v may be k.
 *
 * Query head h reads KV head (h + group_offset) / group_size: a rank's first query head can fall
 * in the middle of a group, and its last group can be short. */
typedef struct {
    activation q, k, v, out;
    int head_size;
    int group_size, group_offset;
    int window;                   /* positions that a row sees, its own included; 0 for all */
    const float *q_norm, *k_norm; /* [head_size], or both NULL for no norm */
    float epsilon;
    rope_args rope;
    kv_cache cache;
    score_scaling scores;
    bool chunked;       /* a window does not slide, but starts at a multiple of its size */
    bool v_norm;        /* each head of v gets an RMS norm with no weight */
    const float *sinks; /* [query heads], or NULL: one more score, whose value is zeros */
} attention_args;

/* The first position that a row sees. */
ON_ANY_DEVICE static inline int first_visible(const attention_args *args, int position) {
    if (args->window == 0 || position < args->window)
        return 0;
    return args->chunked ? position - position % args->window : position + 1 - args->window;
}

/* Kernels multiply a query by this, and then divide its scores by sqrt(head size). */
ON_ANY_DEVICE static inline float query_factor(const attention_args *args, int position) {
    score_scaling s = args->scores;
    float factor = s.scale == 0.0F ? 1.0F : s.scale * sqrtf((float)args->head_size);
    if (s.growth == 0.0F)
        return factor;
    int periods = (position + s.offset) / s.period;
    return factor * (1.0F + s.growth * logf((float)(1 + periods)));
}

/* Chooses experts for each row. An expert's score is a softmax, or a sigmoid, of the logits.
 * Experts are ranked by score + bias, and a tie goes to the lower index. With several groups (equal
 * runs of two or more experts), only those in the best `top_groups` can be chosen; a group ranks
 * by the sum of its best two, with the same tie rule. The weights are the plain scores, divided by
 * their sum + 1e-20 if `normalize`, times `scale` and the expert's entry in `scales`.
 *
 * A row of `out` is the chosen experts' indices (as floats, best first), then their weights. Logits
 * that are NaN still give distinct, valid indices, with NaN weights. */
typedef struct {
    activation logits; /* at most MAX_EXPERTS wide */
    activation out;    /* 2 x top-k wide */
    const float *bias; /* [experts], or NULL */
    bool sigmoid, normalize;
    int groups, top_groups;
    float scale;
    const float *scales; /* [experts], or NULL */
} route_args;

/* Matrices of one shape, `stride` bytes apart. */
typedef struct {
    matrix first;
    size_t stride;
} matrix_stack;

/* Runs each row through each of its top-k experts: down x fn(gate, up), or down x fn(up). A row of
 * `out` is the results one after the other, each as wide as `in`, in the order of `routes`. The
 * result of an expert that this rank lacks is zeros.
 *
 * The rank may hold a slice of each expert's width, or none of it, or no experts. */
typedef struct {
    activation in, routes, out;
    matrix_stack up;   /* [width][in.width]; a gate's rows come before those */
    matrix_stack down; /* [in.width][width] */
    int first_expert, experts;
    pointwise_fn fn;
    const float *gate_bias, *up_bias; /* [experts][width], or NULL */
    const float *down_bias;           /* [experts][in.width], or NULL; the width may then be 0 */
    bool weights_input;               /* an expert's input is the row times its routing weight */
} experts_args;

/* out = the sum, in order, of each top-k expert's weight times its result in `in`. */
typedef struct {
    activation in, routes, out;
    bool unweighted; /* the experts have applied the weights */
} combine_args;

/* One key for each token, which all heads read. A slot holds anything until it is written. */
typedef struct {
    void *data;
    dtype type; /* BF16; on the CPU, F32 too */
    page_layout layout;
    int width;
} row_cache;

/* Keys are padded to whole loads of 16 bytes. */
ON_ANY_DEVICE static inline int cache_row_elements(int width) {
    return (width + 7) / 8 * 8;
}

ON_ANY_DEVICE static inline char *cache_row_at(const row_cache *cache, int page, int position) {
    int element = position % PAGE_TOKENS * cache_row_elements(cache->width);
    return (char *)cache->data + (size_t)page * cache->layout.page_bytes +
           (size_t)element * (cache->type == DTYPE_F32 ? sizeof(float) : sizeof(uint16_t));
}

/* Multi-head latent attention. A row of `compressed` is a latent and then a RoPE key. The latent
 * gets an RMS norm, the key is rotated, and both are cached. A head of q is its plain channels and
 * then those that are rotated. For each position that a row sees, head h has
 *
 *     score = scale ((keys[h] x plain channels) . latent + rotated channels . RoPE key)
 *
 * and its result is values[h] times the latents' sum under the scores' softmax. */
typedef struct {
    activation q, compressed, out;
    activation choices; /* an indexer's result; without data, a row sees up to its own position */
    int heads;
    matrix_stack keys;   /* [latent][plain channels]; plain formats, as the next is */
    matrix_stack values; /* [a head's result][latent] */
    const float *norm;   /* [latent] */
    float epsilon, scale;
    rope_args rope;
    row_cache cache; /* as wide as `compressed` */
} mla_args;

/* Whether a row sees only its list of chosen positions. */
ON_ANY_DEVICE static inline bool mla_is_sparse(activation choices, int position) {
    return choices.data && position >= choices.width;
}

ON_ANY_DEVICE static inline int mla_keys_seen(activation choices, int position) {
    return mla_is_sparse(choices, position) ? choices.width : position + 1;
}

/* Chooses the positions that sparse attention sees. k gets a layer norm. It and each head of q are
 * rotated, and k is cached. Each position up to a row's own scores the sum over the heads of
 * weights[h] x relu(q[h] . k). It may overwrite q and k.
 *
 * A row of `out` is the best out.width positions, as floats, in ascending order. A tie goes to the
 * earlier position. A row that has no more positions than that is left unset. */
typedef struct {
    activation q, k, weights, out;
    const float *gain, *bias; /* [k.width] */
    float epsilon;
    rope_args rope;
    row_cache cache; /* as wide as k */
} indexer_args;

/* The rows that a mixer takes of one sequence. Those from `begin` to `first` are replayed, and are
 * not the batch's. Its state stays behind those from `first_draft` on. */
typedef struct {
    int begin, first, first_draft, end;
    int first_position; /* that of row `first` */
    int slot;
} sequence_rows;

ON_ANY_DEVICE static inline sequence_rows mixer_rows(const batch *step, int sequence,
                                                     draft_span behind) {
    int first = step->sequence_starts[sequence], end = step->sequence_starts[sequence + 1];
    sequence_rows rows = {first - behind.replayed, first,
                          end - behind.drafts,     end,
                          step->positions[first],  step->state_slots[sequence]};
    return rows;
}

ON_ANY_DEVICE static inline int mixer_position(sequence_rows rows, int row) {
    return rows.first_position + row - rows.first;
}

/* The log of a mixer's input is [slots][MAX_STATE_DRAFTS][in.width], a ring of positions. A step's
 * drafts may take the places of the rows that it replays. */
ON_ANY_DEVICE static inline float *logged_row(activation in, float *log, sequence_rows rows,
                                              int row) {
    int place = rows.slot * MAX_STATE_DRAFTS + mixer_position(rows, row) % MAX_STATE_DRAFTS;
    return log + (size_t)place * (size_t)in.width;
}

ON_ANY_DEVICE static inline float *mixer_input(activation in, float *log, sequence_rows rows,
                                               int row) {
    return row < rows.first ? logged_row(in, log, rows, row)
                            : in.data + (size_t)row * (size_t)in.stride;
}

/* A mixer convolves this many of its inputs. */
enum { CONVOLUTIONS = 3 };

/* A causal convolution along each channel, then SiLU. The last tap is for the row itself. */
typedef struct {
    activation in;
    const float *weight; /* [in.width][taps] */
    const float *bias;   /* [in.width], or NULL */
    float *past;         /* (taps - 1) x in.width floats for each state slot */
    float *logged;       /* the log of `in` */
} conv_args;

/* A Mamba-2 mixer, from after in_proj to before its norm. x, b and c are convolved first. Then each
 * head, with its state S [head_size][state_size], takes its sequence's rows in order:
 *
 *     step = clamp(softplus(dt + dt_bias), least_step, most_step)
 *     S    = exp(-step exp(a_log)) S + step x b^T
 *     out  = (S c + skip x) * silu(z)
 *
 * Head h reads group (h + group_offset) / group_size of b and c. A slot's `state` and `past`, in a
 * layout that only the back end knows, carry a sequence from step to step. They may hold anything
 * when it is at position 0, and count as zeros then. */
typedef struct {
    conv_args x, b, c;
    activation z, dt, out;
    const float *a_log, *skip, *dt_bias; /* [heads] */
    int taps, head_size, state_size;
    int group_size, group_offset;
    float least_step, most_step;
    float *state; /* out.width x state_size floats for each slot */
    float *logged_dt;
} scan_args;

#define DELTA_NORM_EPSILON 1e-6F

/* A Gated DeltaNet mixer, from after its projections to before out_proj. q, k and v are convolved
 * first, and each head of q and k is divided by sqrt(its sum of squares + DELTA_NORM_EPSILON). Then
 * each value head, with its state S [key_size][value_size], takes its sequence's rows in order:
 *
 *     S   = exp(-exp(a_log) softplus(a + dt_bias)) S
 *     S   = S + sigmoid(b) k (v - S^T k)^T
 *     out = rms_norm(S^T q / sqrt(key_size)) * gain * silu(z)
 *
 * Value head h reads key head (h + group_offset) / group_size. Slots are as in scan_args. */
typedef struct {
    conv_args q, k, v;
    activation z, b, a, out;
    const float *a_log, *dt_bias; /* [value heads] */
    const float *gain;            /* [value_size] */
    float epsilon;
    int taps, key_size, value_size;
    int group_size, group_offset;
    float *state; /* out.width x delta_padded(key_size) floats for each slot; aligned to 16 bytes */
    float *logged_b, *logged_a;
} delta_args;

/* A whole number of 16-byte loads. */
ON_ANY_DEVICE static inline int delta_padded(int floats) {
    return (floats + 3) / 4 * 4;
}

typedef struct {
    int key_heads, value_heads, key_size, value_size;
} delta_sizes;

/* One array of recurrent state, [slots][floats]. */
typedef struct {
    float *data;
    size_t floats;
} state_array;

/* Copies one slot of every such array to another. */
typedef struct {
    int32_t from, to;
} state_copy;

/* Each rank's `in` holds the channels held[rank] of `out`. Those ranges ascend and cover `out`,
 * but may be uneven, empty or overlapping; the lowest rank that holds a channel supplies it. */
typedef struct {
    activation in;
    activation out;          /* its stride is its width */
    const infer_range *held; /* [world], in host memory that lasts until the step ends */
} gather_args;

/* Hands `values` to the engine's observer. */
typedef struct {
    activation values;
    const char *name;
} observe_args;

/* Each has a row in src/ops/op_table.c. */
typedef enum {
    OP_EMBED,
    OP_NORM,
    OP_SQUARES,
    OP_SPREAD_NORM,
    OP_SCALE,
    OP_LINEAR,
    OP_POINTWISE,
    OP_ADD,
    OP_ATTENTION,
    OP_MLA,
    OP_INDEXER,
    OP_SELECT,
    OP_ROUTE,
    OP_EXPERTS,
    OP_COMBINE,
    OP_SCAN,
    OP_DELTA,
    OP_ADJUST,
    OP_TOP_K,
    OP_SAMPLE,
    OP_SEARCH,
    OP_PICK,
    OP_SCORE,
    /* A back end's `run` never gets these. */
    OP_OBSERVE,
    OP_SLICE,
    OP_ALL_REDUCE,
    OP_ALL_GATHER,
} op_kind;

enum { OP_KINDS = OP_ALL_GATHER + 1 };

/* One op on one rank, bound to memory. Its output is never empty, and overlaps none of its inputs.
 * Calls stay at the same address, unchanged, from step to step. */
typedef struct {
    op_kind kind;
    bool on_outputs; /* it makes batch.outputs rows, not batch.rows; never run with none */
    union {
        embed_args embed;
        norm_args norm;
        squares_args squares;
        spread_norm_args spread_norm;
        scale_args scale;
        linear_args linear;
        pointwise_args pointwise;
        add_args add;
        attention_args attention;
        mla_args mla;
        indexer_args indexer;
        select_args select;
        route_args route;
        experts_args experts;
        combine_args combine;
        scan_args scan;
        delta_args delta;
        sampling_args sampling;
        observe_args observe;
        activation all_reduce; /* summed in place; its stride is its width */
        gather_args all_gather;
    };
    /* One kernel may do this call and the one before it. Its last inputs are that call's whole
     * output, side by side. In a run of fused calls, no output overlaps any other operand. */
    bool fused;
    /* Only the next call reads its output, in that same way, so it need not be stored. */
    bool transient;
    /* A back end may hold its output as BF16, at the same address and with the stride counted in
     * those elements. The next call then has `bf16_in`, and reads that as an add's `b`, as all of a
     * pointwise op's inputs, or as an all-reduce, which has both flags on every rank. */
    bool bf16_out, bf16_in;
} call;

/* Zeros in a model without such ops. */
typedef struct {
    int heads, plain, width; /* of MLA; the width is that of its cache */
    int index_heads, index_size;
} mla_limits;

typedef struct {
    weight_format format;
    bool in_experts;
} format_use;

enum { MAX_LISTED_FORMATS = 16 };

/* The quantized matrices that the ranks hold, for a back end to check and to make room for. */
typedef struct {
    format_use uses[MAX_LISTED_FORMATS]; /* distinct; any more are left out */
    int count;
    size_t most_weights; /* in one that is no expert's */
} quantized_limits;

/* The most that any step asks of any rank; back ends size their workspace from it. */
typedef struct {
    int rows, sequences, outputs;
    int page_stride, tables, page_words, mask_words;
    int counted_tokens; /* of the sequences that start their counts; enough for the longest */
    int linear_columns; /* the widest input of a linear op */
    int query_width;    /* the most query heads, times the head size */
    int head_size;      /* the largest */
    /* These are 0 in a model without such blocks, as the two above are without attention. */
    int experts, experts_per_token; /* of the whole layer */
    int expert_columns;             /* the width of an expert's input */
    int expert_width;               /* the most of an expert's own width */
    int scan_width;                 /* the most channels of x, b and c together */
    int scan_head_floats;           /* the largest state of one head */
    delta_sizes delta;              /* the most of each */
    int sum_width;                  /* the widest rows of an all-reduce */
    size_t collective_floats;       /* the largest result of a collective */
    bool recurrent;                 /* some op has state that is not in the pages */
    /* The kind of the experts, for a back end that checks its kernels. */
    pointwise_fn expert_fn;
    bool sigmoid_router;
    mla_limits mla;
    quantized_limits quantized;
} step_limits;
