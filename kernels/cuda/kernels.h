/* C entry points of the CUDA kernels. Each queues its work on a stream, which belongs to the
 * current device, and returns at once. operands.h says what the ops compute.
 *
 * When every sequence decodes, a launch's shape depends only on the numbers of rows and sequences,
 * so a graph can replay it. `arrivals` are counters of a kernel's blocks, which are zero between
 * launches. */
#pragma once

#include <cuda_runtime_api.h>

#include "fast_paths.h"
#include "infer.h"
#include "operands.h"
#include "random_weight.h"
#include "tiles.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A kernel's first launch would load it, which can deadlock with a collective that is under way.
 * These load each file's kernels on the current device, and must come before any launch. */
cudaError_t gpu_preload_weights(void);
cudaError_t gpu_preload_pointwise(void);
cudaError_t gpu_preload_norm(void);
cudaError_t gpu_preload_state(void);
cudaError_t gpu_preload_scaling(void);
cudaError_t gpu_preload_adjust(void);
cudaError_t gpu_preload_sample(void);
cudaError_t gpu_preload_search(void);
cudaError_t gpu_preload_rope(void);
cudaError_t gpu_preload_matmul(void);
cudaError_t gpu_preload_tiled_matmul(void);
cudaError_t gpu_preload_attention(void);
cudaError_t gpu_preload_decode(void);
cudaError_t gpu_preload_mla(void);
cudaError_t gpu_preload_indexer(void);
cudaError_t gpu_preload_collectives(void);
cudaError_t gpu_preload_route(void);
cudaError_t gpu_preload_experts(void);
cudaError_t gpu_preload_grouped(void);
cudaError_t gpu_preload_scan(void);
cudaError_t gpu_preload_delta(void);
cudaError_t gpu_preload_delta_chunks(void);

typedef struct {
    cudaStream_t stream;
    const tile_sizes *sizes;
    fast_paths fast; /* those that are on */
    /* Each sum's order must depend on nothing but the sizes of the whole op, and a row's position.
     */
    bool deterministic;
} gpu_queue;

/* Up to this many rows, their number changes no kernel's order of summation, so drafts change no
 * bits. Routers and experts have a lower limit. */
enum { EXACT_ROWS = 8 };

/* The rows that a kernel should divide its sums for. */
static inline int rows_to_plan_for(int rows) {
    return rows <= EXACT_ROWS ? 1 : rows;
}

/* Whether the current device and the code that it runs are both sm_90 or later. */
cudaError_t gpu_supports_pdl(bool *can);

/* ---- weights.cu ---- */

/* Plain matrices are row-major. Zeros pad each row to a whole number of 16-byte loads. */
enum { ROW_PADDING = 8 };

ON_ANY_DEVICE static inline int padded_columns(int columns) {
    return (columns + ROW_PADDING - 1) / ROW_PADDING * ROW_PADDING;
}

/* Stores `count` values in a BF16 or F32 matrix, from its element `first` on, counting along the
 * rows. It leaves the padding alone. */
cudaError_t gpu_store_weights(matrix to, size_t first, const void *values, dtype type, int count,
                              cudaStream_t stream);
/* Fills a BF16 matrix, padding included, from a view of device memory. */
cudaError_t gpu_widen(matrix to, const weight_view *from, cudaStream_t stream);
cudaError_t gpu_randomize(matrix to, infer_range rows, random_block from, cudaStream_t stream);

/* ---- pointwise.cu and norm.cu ---- */

/* Here and below, a `rounded` that is not NULL takes the op's output in place of args->out, as a
 * BF16 matrix, padding included. A type is float32, or BF16 as a call's `bf16_in` and `bf16_out`
 * describe. */

cudaError_t gpu_embed(const embed_args *args, const weight_view *table, const int32_t *tokens,
                      int rows, const gpu_queue *queue);
cudaError_t gpu_pointwise(const pointwise_args *args, dtype in_type, void *rounded, int rows,
                          const gpu_queue *queue);
cudaError_t gpu_add(const add_args *args, dtype b_type, dtype out_type, int rows,
                    const gpu_queue *queue);
cudaError_t gpu_select(const select_args *args, const int32_t *output_rows, int rows,
                       const gpu_queue *queue);
/* Sets each row of `out` to `values`, or to zeros if that is NULL. */
cudaError_t gpu_fill_rows(activation out, dtype out_type, const float *values, int rows,
                          const gpu_queue *queue);
/* Writes `in` as a BF16 matrix, padding included. */
cudaError_t gpu_round_rows(activation in, void *out, int rows, const gpu_queue *queue);
/* Unless `sum` is NULL, the same kernel first does that add, whose result is the norm's input. */
cudaError_t gpu_norm(const norm_args *args, const add_args *sum, dtype b_type, void *rounded,
                     int rows, const gpu_queue *queue);

/* ---- matmul.cu ---- */

enum { SMALL_MATMUL_ROWS = 16 };

/* A matmul's input, as a BF16 matrix. If it has `parts`, it is an unfinished RMS norm: the gain is
 * applied, and the matmul must scale its own result by what the sums of squares come to. */
typedef struct {
    void *values;
    float *squares; /* [rows][parts] */
    int parts;
    float epsilon;
} matmul_input;

typedef enum {
    EPILOGUE_NONE,
    EPILOGUE_UNGATED, /* `fn` */
    EPILOGUE_GATED,   /* `fn`, of the first half of the weight's rows and the second */
    EPILOGUE_ADD,     /* of `residual` */
} matmul_epilogue;

/* epilogue(in x weight^T + bias) goes to `out`, or instead to `rounded_out` if that has values.
 * With a `gain` it goes to `out`, and its unfinished norm to `rounded_out`. No output overlaps an
 * input. */
typedef struct {
    activation in;
    matmul_input rounded_in; /* read in place of `in`, if it has values */
    matrix weight;           /* with some columns */
    const float *bias;
    matmul_epilogue epilogue;
    pointwise_fn fn;
    activation residual, out;
    const float *gain;
    matmul_input rounded_out;
} small_matmul_args;

/* Whether a matmul can read `in` as it is. */
bool gpu_small_matmul_reads(activation in, int rows);
/* For a BF16 weight, and 1 to SMALL_MATMUL_ROWS rows. It sets args->rounded_out.parts. */
cudaError_t gpu_small_matmul(small_matmul_args *args, int rows, const gpu_queue *queue);

/* ---- tiled_matmul.cu ---- */

/* out = in x weight^T, plus out if `accumulate`. A result's bits depend only on its own row of
 * each operand. */
typedef struct {
    const void *in; /* a BF16 matrix */
    matrix weight;  /* BF16, with some columns */
    activation out;
    bool accumulate;
} tiled_matmul_args;

cudaError_t gpu_tiled_matmul(const tiled_matmul_args *args, int rows, const gpu_queue *queue);

/* ---- state.cu ---- */

/* `arrays` is in device memory, and each starts at a multiple of 16 bytes. It is never launched
 * early, and lets no kernel start early. */
cudaError_t gpu_copy_state(const state_array *arrays, int count, state_copy copy,
                           cudaStream_t stream);

/* ---- adjust.cu, sample.cu and search.cu ---- */

cudaError_t gpu_adjust(const sampling_args *args, const batch *step, int rows,
                       const gpu_queue *queue);
size_t gpu_top_k_scratch_bytes(void);
cudaError_t gpu_top_k(const sampling_args *args, const batch *step, int rows, void *scratch,
                      const gpu_queue *queue);
cudaError_t gpu_sample(const sampling_args *args, const batch *step, int rows,
                       const gpu_queue *queue);
cudaError_t gpu_search(const sampling_args *args, const batch *step, int rows,
                       const gpu_queue *queue);
cudaError_t gpu_pick(const sampling_args *args, const batch *step, int rows,
                     const gpu_queue *queue);
cudaError_t gpu_score(const sampling_args *args, const batch *step, int rows,
                      const gpu_queue *queue);

/* ---- scaling.cu ---- */

cudaError_t gpu_scale(const scale_args *args, int rows, const gpu_queue *queue);
cudaError_t gpu_squares(const squares_args *args, int rows, const gpu_queue *queue);
cudaError_t gpu_spread_norm(const spread_norm_args *args, int rows, const gpu_queue *queue);

/* ---- rope.cu, attention.cu and decode.cu ---- */

/* Adjacent rows of one sequence, at most QUERY_TILE_ROWS of them. */
typedef struct {
    int32_t first_row, rows;
} query_tile;

enum { QUERY_TILE_ROWS = 64 };

/* A batch in device memory, cut into tiles. Each row that decodes is a tile, and those come first.
 * The kernels for prompts' attention also take such tiles, padding included, if `decode_tiles` is
 * 0. Padding may add sequences that have no rows. */
typedef struct {
    batch batch;
    const query_tile *tiles;
    int decode_tiles, prefill_tiles;
    bool has_drafts; /* some sequence decodes several rows */
} tiled_batch;

/* Heads up to the first size leave a warp registers to spare. */
enum { NARROW_HEAD = 128, WIDEST_HEAD = 512 };

/* The attention op for the prefill tiles, in two halves. The first applies the norm and RoPE to q
 * in place, and fills the cache. With drafts it also fills it for gpu_decode, which must follow. */
cudaError_t gpu_rope_and_cache(const attention_args *args, const tiled_batch *step,
                               const gpu_queue *queue);
cudaError_t gpu_attend_prompts(const attention_args *args, const tiled_batch *step, void *rounded,
                               const gpu_queue *queue);

/* With any other head size, every row must take the prompts' kernels. */
bool gpu_decode_supports(int head_size);
size_t gpu_decode_scratch_bytes(const step_limits *limits);
/* The whole op for the decode tiles, in a launch whose shape depends on no position. A row at
 * position -1 pads the batch: it touches neither its page table nor the cache, and gives zeros.
 * `arrivals` is MOST_SPLIT_BLOCKS zeros, and is left so. */
cudaError_t gpu_decode(const attention_args *args, const tiled_batch *step, void *rounded,
                       void *scratch, unsigned *arrivals, const gpu_queue *queue);

/* ---- mla.cu and indexer.cu ---- */

/* A row at position -1 pads the batch: it touches neither its page table nor the cache. MLA gives
 * it values that mean nothing. No launch's shape depends on a position. */
size_t gpu_mla_scratch_bytes(const step_limits *limits);
cudaError_t gpu_mla(const mla_args *args, const tiled_batch *step, void *scratch,
                    const gpu_queue *queue);
size_t gpu_indexer_scratch_bytes(const step_limits *limits);
cudaError_t gpu_indexer(const indexer_args *args, const batch *step, void *scratch,
                        const gpu_queue *queue);

/* ---- route.cu ---- */

/* Up to this many rows, a router is one launch, and its experts need no sort. */
enum { FEW_ROUTED_ROWS = 64 };

/* A matmul with an F32 matrix, whose bits are the same on any GPU, and the ops around it. Here and
 * below, an op that is absent has no `out.data`, and each op takes the result of the one before. */
typedef struct {
    add_args add;   /* only with a norm */
    norm_args norm; /* of whole rows */
    linear_args linear;
    route_args route;
    void *rounded; /* unless NULL, it also gets the matmul's input as a BF16 matrix */
} router_chain;

/* Only then may a chain have an add, a norm or `rounded`. */
bool gpu_router_rows_are_few(int rows, const gpu_queue *queue);
/* It takes up to FEW_ROUTED_ROWS counters. */
cudaError_t gpu_router(const router_chain *chain, int rows, unsigned *arrivals,
                       const gpu_queue *queue);
cudaError_t gpu_route(const route_args *args, int rows, const gpu_queue *queue);

/* ---- experts.cu and grouped.cu ---- */

/* The weighted sum of experts' results, and the ops that may follow it. */
typedef struct {
    combine_args combine;
    add_args add;             /* `b` is the weighted sum */
    norm_args norm;           /* of whole rows; only with an add */
    matmul_input rounded_out; /* if it has values, they take the norm's output */
} combine_chain;

/* For a rank with no experts, or none of their width. */
cudaError_t gpu_empty_experts(const experts_args *args, int rows, const gpu_queue *queue);

/* As EXACT_ROWS, for a router and for experts whose input is this wide. */
int gpu_router_exact_rows(void);
int gpu_experts_exact_rows(int columns, const gpu_queue *queue);

/* Whether there are so few rows that each reads its experts' weights for itself, as matrix-vector
 * products. */
bool gpu_experts_are_few(const experts_args *args, int rows, const gpu_queue *queue);
/* Two launches, the second of which also does `then`. A norm needs `rounded_out`, and is left
 * unfinished there: this sets its parts and epsilon. Quantized weights take one more launch, unless
 * `rounded` is the input as a BF16 matrix. */
cudaError_t gpu_few_experts(const experts_args *args, const void *rounded, combine_chain *then,
                            int rows, void *scratch, const gpu_queue *queue);

/* Groups the rows by expert, for two matmuls on tensor cores. `layer_experts` counts those that
 * other ranks hold too. `rounded` is NULL, or for up to FEW_ROUTED_ROWS the input as a BF16 matrix,
 * which saves the launch that sorts the rows. The bits are the same. */
cudaError_t gpu_grouped_experts(const experts_args *args, const void *rounded, int rows,
                                int layer_experts, void *scratch, const gpu_queue *queue);
/* Enough for either way. */
size_t gpu_experts_scratch_bytes(int rows, int top_k, int experts, int columns, int width);

/* `out_type` is that of the add's output, or with no add the weighted sum's. */
cudaError_t gpu_combine(const combine_chain *chain, dtype out_type, int rows,
                        const gpu_queue *queue);

/* ---- scan.cu ---- */

/* `width` counts the channels of x, b and c. */
size_t gpu_scan_scratch_bytes(int rows, int width);
/* It takes a counter for each sequence. A row at position -1 gets zeros, and touches no state. */
cudaError_t gpu_scan(const scan_args *args, const tiled_batch *step, void *scratch,
                     unsigned *arrivals, const gpu_queue *queue);

/* ---- delta.cu and delta_chunks.cu ---- */

size_t gpu_delta_rows_scratch_bytes(int sequences, delta_sizes sizes);
/* The sequences that decode, or `with_prompts` all of them. Counters and padding are as for a scan.
 */
cudaError_t gpu_delta_rows(const delta_args *args, const batch *step, bool with_prompts,
                           void *rounded, void *scratch, unsigned *arrivals,
                           const gpu_queue *queue);

/* The longest keys that gpu_delta_chunks takes. */
enum { DELTA_CHUNK_KEYS = 128 };

size_t gpu_delta_scratch_bytes(int rows, delta_sizes sizes);
/* The other sequences. */
cudaError_t gpu_delta_chunks(const delta_args *args, const tiled_batch *step, void *rounded,
                             void *scratch, const gpu_queue *queue);

/* ---- collectives.cu ---- */

/* In an all-gather each rank supplies a block of `rows` by its channels. Read along the rows, the
 * blocks travel in pieces of equal size: elements [first, first + count) of each. */
typedef struct {
    size_t first;
    int count;
    int rows;
} gather_piece;

typedef struct {
    infer_range of_rank[INFER_MAX_RANKS];
} supplied_channels;

/* Copies the piece of `block` to `part`, and pads it with zeros. */
cudaError_t gpu_pack_piece(activation block, gather_piece piece, float *part, cudaStream_t stream);
/* Copies parts[world][piece.count] to their places in `out`. */
cudaError_t gpu_unpack_pieces(const float *parts, gather_piece piece,
                              const supplied_channels *supplied, int world, activation out,
                              cudaStream_t stream);
/* Adds up parts[world][count], in rank order and in float32. */
cudaError_t gpu_sum_parts(const void *parts, dtype type, int world, int count, void *sums,
                          cudaStream_t stream);

#ifdef __cplusplus
}
#endif
