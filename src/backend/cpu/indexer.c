/* The indexer of sparse attention. It holds the scores of only one row for each thread. */
#include <math.h>

#include "backend/cpu/row_cache.h"

enum { TASK_KEYS = 8 * BLOCK_KEYS };

typedef struct {
    const cpu_device *self;
    const indexer_args *args;
    int first_row, rows;
} band;

size_t cpu_indexer_scratch_floats(const mla_limits *limits) {
    workspace counted = {0};
    if (limits->index_heads > 0)
        cpu_place_scorer(&counted, limits->index_heads, limits->index_size);
    return counted.bytes / sizeof(float);
}

indexer_workspace cpu_indexer_workspace(const step_limits *limits, int threads, workspace *from) {
    indexer_workspace made = {.rows = MIN(threads, limits->rows)};
    made.stride = limits->mla.index_heads > 0 ? (size_t)limits->page_stride * PAGE_TOKENS : 0;
    made.orders = workspace_take(from, (size_t)made.rows * made.stride * sizeof(uint32_t));
    return made;
}

static void prepare_row(const cpu_device *self, const void *context, int row) {
    const indexer_args *args = context;
    int size = args->k.width;
    for (int first = 0; first < args->q.width; first += size)
        cpu_rope_rotate(self, &args->rope, row_of(args->q, row) + first, row);
    float *key = row_of(args->k, row), sum = 0;
    for (int i = 0; i < size; i++)
        sum += key[i];
    for (int i = 0; i < size; i++)
        key[i] -= sum / (float)size;
    self->kernels->norm(key, key, args->gain, size, args->epsilon);
    self->kernels->add(key, key, args->bias, size);
    cpu_rope_rotate(self, &args->rope, key, row);
    cpu_cache_row(self, &args->cache, row, key);
}

/* 0 for a row that sees them all. */
static int keys_to_rank(const band *job, int row) {
    int position = job->self->step.positions[row];
    return mla_is_sparse(job->args->out, position) ? position + 1 : 0;
}

static uint32_t *orders_of(const band *job, int row) {
    return job->self->indexer.orders + (size_t)(row - job->first_row) * job->self->indexer.stride;
}

/* An integer that sorts as the score does. */
static uint32_t order_of(float score) {
    const uint32_t sign = 0x80000000U;
    if (isnan(score))
        return UINT32_MAX;
    uint32_t bits = score == 0 ? 0 : float_to_bits(score);
    return bits & sign ? ~bits : bits | sign;
}

static void score_run(const void *context, int task, int thread) {
    const band *job = context;
    const indexer_args *args = job->args;
    const kernel_set *kernels = job->self->kernels;
    int row = job->first_row + task % job->rows, first = task / job->rows * TASK_KEYS;
    int end = MIN(first + TASK_KEYS, keys_to_rank(job, row));
    if (first >= end)
        return;
    int heads = args->weights.width, size = args->k.width;
    workspace scratch = {.memory = (char *)cpu_scratch(job->self, thread)};
    key_scorer scorer = cpu_place_scorer(&scratch, heads, size);
    cpu_set_queries(&scorer, (activation){row_of(args->q, row), size, size});
    key_list keys = cpu_keys_of_row(job->self, &args->cache, row);
    for (uint32_t *orders = orders_of(job, row); first < end; first += BLOCK_KEYS) {
        infer_range block = {first, MIN(first + BLOCK_KEYS, end)};
        cpu_score_keys(&scorer, kernels, &keys, block);
        for (int key = first; key < block.end; key++)
            orders[key] = order_of(kernels->rectified_dot(row_of(scorer.scores, key - first),
                                                          row_of(args->weights, row), heads));
    }
}

/* A radix selection of the `*wanted`-th greatest. That becomes how many of its equals count. */
static uint32_t find_threshold(const uint32_t *orders, int count, int *wanted) {
    enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };
    uint32_t threshold = 0, known = 0;
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        int counts[DIGITS] = {0};
        for (int i = 0; i < count; i++)
            if ((orders[i] & known) == threshold)
                counts[(orders[i] >> shift) % DIGITS]++;
        uint32_t digit = DIGITS - 1;
        for (; counts[digit] < *wanted; digit--)
            *wanted -= counts[digit];
        threshold |= digit << shift;
        known |= (DIGITS - 1U) << shift;
    }
    return threshold;
}

static void choose_row(const void *context, int task, int thread) {
    (void)thread;
    const band *job = context;
    int row = job->first_row + task, count = keys_to_rank(job, row), ties = job->args->out.width;
    if (count == 0)
        return;
    const uint32_t *orders = orders_of(job, row);
    uint32_t threshold = find_threshold(orders, count, &ties);
    float *chosen = row_of(job->args->out, row);
    for (int position = 0; position < count; position++)
        if (orders[position] > threshold || (orders[position] == threshold && ties-- > 0))
            *chosen++ = (float)position;
}

void cpu_indexer(cpu_device *self, const indexer_args *args) {
    cpu_rope_prepare(self, &args->rope);
    cpu_each_row(self, prepare_row, args, self->step.rows, args->q.width);
    for (band job = {self, args, 0, 0}; job.first_row < self->step.rows;
         job.first_row += job.rows) {
        job.rows = MIN(self->indexer.rows, self->step.rows - job.first_row);
        int keys = 0;
        for (int row = 0; row < job.rows; row++)
            keys = MAX(keys, keys_to_rank(&job, job.first_row + row));
        if (keys == 0)
            continue;
        pool_run(self->workers, score_run, &job, job.rows * DIVIDE_UP(keys, TASK_KEYS));
        pool_run(self->workers, choose_row, &job, job.rows);
    }
}
