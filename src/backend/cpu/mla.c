/* MLA, a band of rows at a time. A query is one head of one row. It is multiplied by its head's key
 * matrix, attends to the latents, and its result is multiplied by the head's value matrix.
 *
 * As in attention.c, each block of keys gives a query a partial softmax, and those are merged in
 * order. So the bits are the same whether a group's blocks run in turn or side by side. */
#include "backend/cpu/row_cache.h"
#include "cpu/packing.h"

enum {
    BAND_ROWS = 8 * MATMUL_ROW_UNIT,
    GROUP_QUERIES = 4 * PANEL_ROWS,
    TASKS_PER_THREAD = 4, /* enough to keep threads evenly busy */
};

typedef struct {
    const cpu_device *self;
    const mla_args *args;
    int first_row, rows;
    int latent;
    int group_count;
    infer_range blocks; /* that run side by side */
} band;

/* A thread's memory. */
typedef struct {
    key_scorer scorer;
    float *weights;  /* of a block's values, for each query, as a matmul's input */
    float *partials; /* [queries] */
    float *input;    /* of a head's matmul */
} thread_memory;

static thread_memory place_memory(workspace *from, int queries, int width, int plain) {
    size_t bytes = (size_t)queries * sizeof(float);
    size_t columns = ROUND_UP((size_t)MAX(width, plain), INPUT_COLUMNS);
    thread_memory made = {.scorer = cpu_place_scorer(from, queries, width)};
    made.weights = workspace_take(from, bytes * ROUND_UP((size_t)BLOCK_KEYS, INPUT_COLUMNS));
    made.partials = workspace_take(from, bytes * partial_floats(width));
    made.input = workspace_take(from, BAND_ROWS * columns * sizeof(float));
    return made;
}

size_t cpu_mla_scratch_floats(const mla_limits *limits) {
    workspace counted = {0};
    if (limits->heads > 0)
        place_memory(&counted, GROUP_QUERIES, limits->width, limits->plain);
    return counted.bytes / sizeof(float);
}

mla_workspace cpu_mla_workspace(const step_limits *limits, int threads, workspace *from) {
    size_t queries = (size_t)MIN(limits->rows, BAND_ROWS) * (size_t)limits->mla.heads;
    size_t partial_bytes = partial_floats(limits->mla.width) * sizeof(float);
    size_t slots = threads > 1 && queries > 0 ? (size_t)threads * TASKS_PER_THREAD : 0;
    mla_workspace made;
    made.groups = workspace_take(from, queries * sizeof(infer_range));
    made.queries = workspace_take(from, queries * (size_t)limits->mla.width * sizeof(float));
    made.merged = workspace_take(from, queries * partial_bytes);
    made.partials = workspace_take(from, slots * GROUP_QUERIES * partial_bytes);
    return made;
}

static thread_memory memory_of(const band *job, int thread, int queries) {
    workspace scratch = {.memory = (char *)cpu_scratch(job->self, thread)};
    return place_memory(&scratch, queries, job->args->cache.width, job->args->keys.first.columns);
}

/* Queries are numbered head by head, from the band's first row. */
static float *query_at(const band *job, int query) {
    return job->self->mla.queries + (size_t)query * (size_t)job->args->cache.width;
}

static float *partial_at(const band *job, float *partials, int query) {
    return partials + (size_t)query * partial_floats(job->latent);
}

static int row_of_query(const band *job, int query) {
    return job->first_row + query / job->args->heads;
}

static int keys_seen(const band *job, int query) {
    return mla_keys_seen(job->args->choices, job->self->step.positions[row_of_query(job, query)]);
}

/* ---- Before and after attention ---- */

static void cache_latent(const void *context, int row, int thread) {
    const band *job = context;
    const mla_args *args = job->args;
    const float *given = row_of(args->compressed, row);
    float *key = cpu_scratch(job->self, thread);
    memcpy(key, given, (size_t)args->cache.width * sizeof(float));
    job->self->kernels->norm(key, key, args->norm, job->latent, args->epsilon);
    cpu_rope_rotate(job->self, &args->rope, key + job->latent, row);
    cpu_cache_row(job->self, &args->cache, row, key);
}

static matrix matrix_of(const matrix_stack *weights, int head) {
    matrix one = weights->first;
    one.data = (char *)one.data + (size_t)head * weights->stride;
    return one;
}

/* A head's matrix is so small that waiting for its first lines would take much of its time. */
static void prefetch_start(const kernel_set *kernels, matrix weight) {
    enum { FIRST_BYTES = 1024, STREAM_STEPS = 4 };
    for (size_t line = 0; line < FIRST_BYTES; line += LINE_BYTES)
        prefetch_far((uintptr_t)weight.data + line);
    for (int step = 0; kernels->prefetch_matrix && step < STREAM_STEPS; step++)
        kernels->prefetch_matrix(&weight, step, 0, 1);
}

static void multiply_head(const band *job, const matrix_stack *weights, int head, activation in,
                          activation out, int thread) {
    thread_memory own = memory_of(job, thread, 0);
    matmul work = {.input = own.input,
                   .rows = job->rows,
                   .columns = in.width,
                   .weight = matrix_of(weights, head),
                   .out = out};
    if (head + 1 < job->args->heads)
        prefetch_start(job->self->kernels, matrix_of(weights, head + 1));
    for (int row = 0; row < job->rows; row++)
        pack_input_row(own.input, job->rows, row, row_of(in, row), in.width);
    cpu_multiply_alone(job->self->kernels, &work, own.scorer.matmul);
}

static void make_queries(const void *context, int head, int thread) {
    const band *job = context;
    const mla_args *args = job->args;
    int plain = args->keys.first.columns, rotated = 2 * args->rope.pairs;
    activation in = {row_of(args->q, job->first_row) + (size_t)head * (size_t)(plain + rotated),
                     plain, args->q.stride};
    activation out = {query_at(job, head), job->latent, args->heads * args->cache.width};
    multiply_head(job, &args->keys, head, in, out, thread);
    for (int row = 0; row < job->rows; row++) {
        float *tail = row_of(out, row) + job->latent;
        memcpy(tail, row_of(in, row) + plain, (size_t)rotated * sizeof(float));
        cpu_rope_rotate(job->self, &args->rope, tail, job->first_row + row);
    }
}

static void make_results(const void *context, int head, int thread) {
    const band *job = context;
    const mla_args *args = job->args;
    int size = args->values.first.rows;
    activation in = {partial_at(job, job->self->mla.merged, head), job->latent,
                     args->heads * (int)partial_floats(job->latent)};
    activation out = {row_of(args->out, job->first_row) + (size_t)head * (size_t)size, size,
                      args->out.stride};
    multiply_head(job, &args->values, head, in, out, thread);
    for (int row = 0; row < job->rows; row++)
        job->self->kernels->scale(row_of(out, row), row_of(out, row),
                                  1 / row_of(in, row)[job->latent], size);
}

/* ---- Attention. A group is adjacent queries that read the same list of keys. ---- */

static bool is_sparse(const band *job, int row) {
    return mla_is_sparse(job->args->choices, job->self->step.positions[row]);
}

static void list_groups(band *job) {
    const int32_t *sequences = job->self->step.row_sequences;
    int heads = job->args->heads, end_row = job->first_row + job->rows;
    job->group_count = 0;
    for (int row = job->first_row, next; row < end_row; row = next) {
        next = row + 1;
        while (next < end_row && sequences[next] == sequences[row] && !is_sparse(job, next))
            next++;
        int end = (next - job->first_row) * heads;
        for (int first = (row - job->first_row) * heads; first < end; first += GROUP_QUERIES)
            job->self->mla.groups[job->group_count++] =
                (infer_range){first, MIN(first + GROUP_QUERIES, end)};
    }
}

static int blocks_seen(const band *job, int query) {
    return DIVIDE_UP(keys_seen(job, query), BLOCK_KEYS);
}

static thread_memory start_group(const band *job, infer_range group, int thread) {
    int width = job->args->cache.width;
    thread_memory own = memory_of(job, thread, group.end - group.first);
    cpu_set_queries(&own.scorer, (activation){query_at(job, group.first), width, width});
    return own;
}

/* Gives a partial to each query that sees some of the block. */
static void attend_block(const band *job, infer_range group, int block, thread_memory *own,
                         float *partials) {
    const kernel_set *kernels = job->self->kernels;
    int row = row_of_query(job, group.first), count = group.end - group.first;
    key_list keys = cpu_keys_of_row(job->self, &job->args->cache, row);
    keys.chosen = is_sparse(job, row) ? row_of(job->args->choices, row) : NULL;
    int first = block * BLOCK_KEYS, end = MIN(first + BLOCK_KEYS, keys_seen(job, group.end - 1));
    cpu_score_keys(&own->scorer, kernels, &keys, (infer_range){first, end});
    matmul work = {.input = own->weights,
                   .rows = count,
                   .columns = own->scorer.values.columns,
                   .weight = own->scorer.values,
                   .out = {partials, job->latent, (int)partial_floats(job->latent)}};
    work.weight.rows = job->latent;
    for (int query = 0; query < count; query++) {
        float weights[BLOCK_KEYS] = {0}, *sums = partial_at(job, partials, query) + job->latent;
        int seen = MIN(keys_seen(job, group.first + query), end) - first;
        for (int key = 0; key < seen; key++)
            weights[key] = row_of(own->scorer.scores, key)[query] * job->args->scale;
        if (seen > 0)
            sums[0] = kernels->softmax_weights(weights, seen, &sums[1]);
        pack_input_row(own->weights, count, query, weights, work.columns);
    }
    cpu_multiply_alone(kernels, &work, own->scorer.matmul);
}

static void merge_block(const band *job, int query, int block, const float *partial) {
    float *merged = partial_at(job, job->self->mla.merged, query);
    if (block == 0)
        memcpy(merged, partial, partial_floats(job->latent) * sizeof(float));
    else if (block < blocks_seen(job, query))
        cpu_merge_partial(job->self->kernels, merged, partial, job->latent);
}

static void attend_group(const void *context, int index, int thread) {
    const band *job = context;
    infer_range group = job->self->mla.groups[index];
    thread_memory own = start_group(job, group, thread);
    for (int block = 0; block < blocks_seen(job, group.end - 1); block++) {
        attend_block(job, group, block, &own, own.partials);
        for (int query = group.first; query < group.end; query++)
            merge_block(job, query, block, partial_at(job, own.partials, query - group.first));
    }
}

/* ---- With few groups, each of some blocks of each is a task ---- */

static float *partials_of(const band *job, int group, int block) {
    int slot = (block - job->blocks.first) * job->group_count + group;
    return partial_at(job, job->self->mla.partials, slot * GROUP_QUERIES);
}

static void attend_one_block(const void *context, int task, int thread) {
    const band *job = context;
    int index = task % job->group_count, block = job->blocks.first + task / job->group_count;
    infer_range group = job->self->mla.groups[index];
    if (block >= blocks_seen(job, group.end - 1))
        return;
    thread_memory own = start_group(job, group, thread);
    attend_block(job, group, block, &own, partials_of(job, index, block));
}

static void merge_blocks(const void *context, int task, int thread) {
    (void)thread;
    const band *job = context;
    int index = task % job->group_count, within = task / job->group_count;
    infer_range group = job->self->mla.groups[index];
    for (int block = job->blocks.first; block < job->blocks.end; block++)
        if (within < group.end - group.first)
            merge_block(job, group.first + within, block,
                        partial_at(job, partials_of(job, index, block), within));
}

static void attend_band(band *job) {
    const cpu_device *self = job->self;
    list_groups(job);
    int blocks = 0, at_once = self->threads * TASKS_PER_THREAD / MAX(job->group_count, 1);
    for (int i = 0; i < job->group_count; i++)
        blocks = MAX(blocks, blocks_seen(job, self->mla.groups[i].end - 1));
    if (self->threads == 1 || MIN(blocks, at_once) <= 1) {
        pool_run(self->workers, attend_group, job, job->group_count);
        return;
    }
    for (int first = 0; first < blocks; first += at_once) {
        job->blocks = (infer_range){first, MIN(first + at_once, blocks)};
        pool_run(self->workers, attend_one_block, job,
                 job->group_count * (job->blocks.end - first));
        pool_run(self->workers, merge_blocks, job, job->group_count * GROUP_QUERIES);
    }
}

void cpu_mla(cpu_device *self, const mla_args *args) {
    band job = {self, args, .latent = args->keys.first.rows};
    cpu_rope_prepare(self, &args->rope);
    pool_run(self->workers, cache_latent, &job, self->step.rows);
    for (; job.first_row < self->step.rows; job.first_row += BAND_ROWS) {
        job.rows = MIN(BAND_ROWS, self->step.rows - job.first_row);
        pool_run(self->workers, make_queries, &job, args->heads);
        attend_band(&job);
        pool_run(self->workers, make_results, &job, args->heads);
    }
}
