#include "calls.h"

#include <limits.h>

#include "cuda/quantized.h"
#include "matmul.h"
#include "weights.h"

/* A place in a run of calls. */
typedef struct {
    const call *next; /* after a fused launch, the last of the calls that it covered */
    const call *end;  /* of those that may be fused with it */
    int rows;
    matmul_input held; /* its input as BF16, if the previous kernel wrote that */
} cursor;

/* Moves to the last of `count` calls that have been launched. A count of 0 means that the launch
 * failed. */
static bool took(cursor *at, int count) {
    at->next += MAX(count - 1, 0);
    return count > 0;
}

/* Where the call at the cursor should write its output as BF16, or NULL. */
static void *rounded_output(const gpu_rank *self, cursor *at) {
    if (feeds_matmul(self->queue.fast, at->next, at->end))
        at->held = self->matmul_inputs[0];
    return at->held.values;
}

static bool launch_embed(gpu_rank *self, const cursor *at, infer_error *error) {
    const embed_args *args = &at->next->embed;
    if (args->table.layout == LAYOUT_PACKED)
        return RANK_OK(gpu_embed_quantized(args, self->step.batch.tokens, at->rows, &self->queue));
    weight_view table = gpu_view(&args->table);
    return RANK_OK(gpu_embed(args, &table, self->step.batch.tokens, at->rows, &self->queue));
}

/* `add` is the call before the norm, if one kernel is to do both. */
static bool launch_norm(gpu_rank *self, cursor *at, const call *add, infer_error *error) {
    const norm_args *args = &at->next->norm;
    void *rounded = rounded_output(self, at);
    dtype b_type = type_in_step(self, add && add->bf16_in);
    return RANK_OK(gpu_norm(args, add ? &add->add : NULL, b_type, rounded, at->rows, &self->queue));
}

static bool launch_add(gpu_rank *self, cursor *at, infer_error *error) {
    const call *add = at->next;
    if (!fuses_with(self->queue.fast, at->next, at->end, OP_NORM))
        return RANK_OK(gpu_add(&add->add, type_in_step(self, add->bf16_in),
                               type_in_step(self, add->bf16_out), at->rows, &self->queue));
    at->next++;
    return launch_norm(self, at, add, error);
}

/* A chain of `count` calls. */
static bool launch_router(gpu_rank *self, cursor *at, router_chain *chain, int count,
                          infer_error *error) {
    const call *after = at->next + count;
    if (gpu_router_rows_are_few(at->rows, &self->queue) &&
        feeds_experts(self->queue.fast, &chain->linear, after, at->end) &&
        (after->experts.up.first.layout == LAYOUT_PACKED ||
         !gpu_experts_are_few(&after->experts, at->rows, &self->queue)))
        at->held = self->matmul_inputs[0];
    chain->rounded = at->held.values;
    return RANK_OK(gpu_router(chain, at->rows, self->split_arrivals, &self->queue)) &&
           took(at, count);
}

static bool launch_few_experts(gpu_rank *self, cursor *at, const void *rounded,
                               infer_error *error) {
    const experts_args *args = &at->next->experts;
    combine_chain then;
    at->next += fuse_into_experts(self->queue.fast, at->next, at->end, &then);
    if (then.norm.out.data)
        then.rounded_out = self->matmul_inputs[0];
    bool launched =
        RANK_OK(gpu_few_experts(args, rounded, &then, at->rows, self->scratch, &self->queue));
    at->held = then.rounded_out;
    return launched;
}

static bool launch_experts(gpu_rank *self, cursor *at, infer_error *error) {
    const experts_args *args = &at->next->experts;
    const void *rounded = at->held.values;
    at->held = (matmul_input){0};
    if (args->experts == 0 || args->down.first.columns == 0)
        return RANK_OK(gpu_empty_experts(args, at->rows, &self->queue));
    if (gpu_experts_are_few(args, at->rows, &self->queue))
        return launch_few_experts(self, at, rounded, error);
    return RANK_OK(gpu_grouped_experts(args, rounded, at->rows, self->limits.experts, self->scratch,
                                       &self->queue));
}

static bool launch_combine(gpu_rank *self, cursor *at, infer_error *error) {
    combine_chain chain;
    at->next += find_combine_chain(self->queue.fast, at->next, at->end, &chain) - 1;
    if (chain.norm.out.data)
        chain.rounded_out.values = rounded_output(self, at);
    return RANK_OK(
        gpu_combine(&chain, type_in_step(self, at->next->bf16_out), at->rows, &self->queue));
}

static bool launch_linear(gpu_rank *self, cursor *at, infer_error *error) {
    const linear_args *args = &at->next->linear;
    if (!is_on(self->queue.fast, FAST_SMALL_MATMUL) || at->rows > SMALL_MATMUL_ROWS ||
        !rounds_input(args)) {
        const void *rounded = at->held.values;
        at->held = (matmul_input){0};
        return run_large_matmul(self, args, rounded, type_in_step(self, at->next->bf16_out),
                                at->rows, error);
    }
    matmul_chain chain = find_matmul_chain(self->queue.fast, at->next, at->end);
    return run_small_matmul(self, args, &chain, &at->held, at->rows, error) &&
           took(at, chain.calls);
}

static tiled_batch as_prompts(tiled_batch step) {
    step.prefill_tiles += step.decode_tiles;
    step.decode_tiles = 0;
    return step;
}

/* Attention decodes in kernels of its own, which sum in another order. To be deterministic, every
 * row takes the prompts'. */
static tiled_batch tiles_of_step(const gpu_rank *self) {
    return self->queue.deterministic ? as_prompts(self->step) : self->step;
}

static bool launch_attention(gpu_rank *self, cursor *at, infer_error *error) {
    const attention_args *args = &at->next->attention;
    tiled_batch step =
        gpu_decode_supports(args->head_size) ? tiles_of_step(self) : as_prompts(self->step);
    void *rounded = rounded_output(self, at);
    if ((step.prefill_tiles > 0 || step.has_drafts) &&
        !RANK_OK(gpu_rope_and_cache(args, &step, &self->queue)))
        return false;
    if (step.decode_tiles > 0 && !RANK_OK(gpu_decode(args, &step, rounded, self->scratch,
                                                     self->split_arrivals, &self->queue)))
        return false;
    return step.prefill_tiles == 0 ||
           RANK_OK(gpu_attend_prompts(args, &step, rounded, &self->queue));
}

static bool launch_mla(gpu_rank *self, const mla_args *args, infer_error *error) {
    tiled_batch step = tiles_of_step(self);
    return RANK_OK(gpu_mla(args, &step, self->scratch, &self->queue));
}

static bool launch_scan(gpu_rank *self, const scan_args *args, infer_error *error) {
    return RANK_OK(gpu_scan(args, &self->step, self->scratch, self->block_arrivals, &self->queue));
}

static bool launch_delta(gpu_rank *self, cursor *at, infer_error *error) {
    const delta_args *args = &at->next->delta;
    const tiled_batch *step = &self->step;
    void *rounded = rounded_output(self, at);
    bool chunked = is_on(self->queue.fast, FAST_CHUNKED_SCAN) && step->prefill_tiles > 0 &&
                   args->key_size <= DELTA_CHUNK_KEYS;
    if ((!chunked || step->decode_tiles > 0) &&
        !RANK_OK(gpu_delta_rows(args, &step->batch, !chunked, rounded, self->scratch,
                                self->block_arrivals, &self->queue)))
        return false;
    return !chunked || RANK_OK(gpu_delta_chunks(args, step, rounded, self->scratch, &self->queue));
}

static bool launch_next(gpu_rank *self, cursor *at, infer_error *error) {
    const call *next = at->next;
    const batch *step = &self->step.batch;
    int rows = at->rows;
    router_chain router;
    /* A router's kernel reads only float32, so it does no add of a prompt's BF16 values. */
    bool with_norm = gpu_router_rows_are_few(rows, &self->queue) &&
                     type_in_step(self, next->bf16_in) == DTYPE_F32;
    int routing = find_router_chain(self->queue.fast, next, at->end, with_norm, &router);
    if (routing > 0)
        return launch_router(self, at, &router, routing, error);
    switch (next->kind) {
    case OP_EMBED:
        return launch_embed(self, at, error);
    case OP_NORM:
        return launch_norm(self, at, NULL, error);
    case OP_SQUARES:
        return RANK_OK(gpu_squares(&next->squares, rows, &self->queue));
    case OP_SPREAD_NORM:
        return RANK_OK(gpu_spread_norm(&next->spread_norm, rows, &self->queue));
    case OP_SCALE:
        return RANK_OK(gpu_scale(&next->scale, rows, &self->queue));
    case OP_LINEAR:
        return launch_linear(self, at, error);
    case OP_POINTWISE:
        return RANK_OK(gpu_pointwise(&next->pointwise, type_in_step(self, next->bf16_in),
                                     rounded_output(self, at), rows, &self->queue));
    case OP_ADD:
        return launch_add(self, at, error);
    case OP_ATTENTION:
        return launch_attention(self, at, error);
    case OP_MLA:
        return launch_mla(self, &next->mla, error);
    case OP_INDEXER:
        return RANK_OK(gpu_indexer(&next->indexer, step, self->scratch, &self->queue));
    case OP_SELECT:
        return RANK_OK(gpu_select(&next->select, step->output_rows, rows, &self->queue));
    case OP_ADJUST:
        return RANK_OK(gpu_adjust(&next->sampling, step, rows, &self->queue));
    case OP_TOP_K:
        return RANK_OK(gpu_top_k(&next->sampling, step, rows, self->scratch, &self->queue));
    case OP_SAMPLE:
        return RANK_OK(gpu_sample(&next->sampling, step, rows, &self->queue));
    case OP_SEARCH:
        return RANK_OK(gpu_search(&next->sampling, step, rows, &self->queue));
    case OP_PICK:
        return RANK_OK(gpu_pick(&next->sampling, step, rows, &self->queue));
    case OP_SCORE:
        return RANK_OK(gpu_score(&next->sampling, step, rows, &self->queue));
    case OP_ROUTE:
        return RANK_OK(gpu_route(&next->route, rows, &self->queue));
    case OP_EXPERTS:
        return launch_experts(self, at, error);
    case OP_COMBINE:
        return launch_combine(self, at, error);
    case OP_SCAN:
        return launch_scan(self, &next->scan, error);
    case OP_DELTA:
        return launch_delta(self, at, error);
    case OP_OBSERVE:
    case OP_SLICE:
    case OP_ALL_REDUCE:
    case OP_ALL_GATHER:
        break;
    }
    return FAIL(error, INFER_ERROR_UNSUPPORTED, "the CUDA back end has no op %d", (int)next->kind);
}

/* cuBLAS chooses its kernels by the rows, and NCCL the order of over two ranks' parts by the place
 * in the message. */
int cuda_exact_rows(const device *handle) {
    const gpu_rank *self = handle;
    const gpu_queue *queue = &self->queue;
    if (queue->deterministic)
        return INT_MAX;
    bool sums_on_nccl = self->nccl && self->oneshot_most.two_shot == 0;
    if (!is_on(queue->fast, FAST_SMALL_MATMUL) || (sums_on_nccl && self->comm.world > 2))
        return 1;
    if (self->limits.experts == 0)
        return EXACT_ROWS;
    return MIN(gpu_router_exact_rows(), gpu_experts_exact_rows(self->limits.expert_columns, queue));
}

bool launch_calls(gpu_rank *self, const call *calls, int count, calls_done done,
                  infer_error *error) {
    cursor at = {.next = calls + done.count, .end = calls + count};
    if (done.is_rounded)
        at.held = self->matmul_inputs[0];
    for (; at.next < at.end; at.next++) {
        at.rows = rows_of(self, at.next);
        if (!still_running(self, error) || !launch_next(self, &at, error))
            return false;
    }
    return true;
}
