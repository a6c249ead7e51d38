/* Attention. A work item is a span of rows, with one KV head and the query heads that share it. It
 * applies the q/k norm and RoPE, writes the cache, and then reads the cache block by block.
 *
 * Each block gives a query a partial softmax, and those are merged in order. So the bits are the
 * same with split-KV (as in FlashDecoding), where a step with few items runs blocks in parallel. */
#include <math.h>

#include "backend/cpu/device.h"
#include "cpu/packing.h"

enum {
    SPAN_ROWS = 24,
    ITEMS_PER_THREAD = 8,         /* enough to keep threads evenly busy */
    SPLIT_THREAD_FLOATS = 1 << 18 /* the most room for split-KV partials, for each thread */
};

typedef struct {
    const cpu_device *self;
    const attention_args *args;
    int blocks; /* of each work item, with split-KV; otherwise 1 */
} attention_job;

typedef struct {
    infer_range rows, heads;
    kv_view view;
} work_item;

size_t cpu_attention_scratch_floats(int head_size) {
    return partial_floats(head_size) * 2 * MAX_QUERIES + attend_scratch_floats(head_size);
}

size_t cpu_attention_split_floats(const step_limits *limits, int threads) {
    if (threads == 1 || limits->head_size == 0)
        return 0;
    size_t blocks = DIVIDE_UP((size_t)limits->page_stride * PAGE_TOKENS, KEY_BLOCK);
    size_t rows = (size_t)MIN(limits->rows, limits->sequences + MAX_DRAFTS);
    size_t queries = rows * (size_t)(limits->query_width / limits->head_size);
    return MIN(blocks * queries * partial_floats(limits->head_size),
               (size_t)threads * SPLIT_THREAD_FLOATS);
}

void cpu_attention_begin(cpu_device *self) {
    const int32_t *starts = self->step.sequence_starts;
    self->rope.pairs = 0;
    self->span_count = 0;
    for (int sequence = 0; sequence < self->step.sequences; sequence++) {
        int end = starts[sequence + 1];
        for (int row = starts[sequence]; row < end; row += SPAN_ROWS)
            self->spans[self->span_count++] = (infer_range){row, MIN(row + SPAN_ROWS, end)};
    }
}

static work_item item_of(const attention_job *job, int index) {
    const cpu_device *self = job->self;
    const attention_args *args = job->args;
    int kv_head = index / self->span_count;
    infer_range rows = self->spans[index % self->span_count];
    int group_start = kv_head * args->group_size - args->group_offset;
    int sequence = self->step.row_sequences[rows.first];
    return (work_item){
        .rows = rows,
        .heads = {MAX(group_start, 0),
                  MIN(group_start + args->group_size, args->q.width / args->head_size)},
        .view = {.cache = args->cache,
                 .pages = batch_pages(&self->step, args->cache.layout, sequence),
                 .head = kv_head,
                 .head_size = args->head_size},
    };
}

static float *head_of(activation values, int row, int head, int head_size) {
    return row_of(values, row) + (size_t)head * (size_t)head_size;
}

static void norm_and_rotate(const cpu_device *self, const attention_args *args, float *head,
                            const float *norm, int row) {
    if (norm)
        self->kernels->norm(head, head, norm, args->head_size, args->epsilon);
    if (args->rope.pairs > 0)
        cpu_rope_rotate(self, &args->rope, head, row);
}

static void prepare_queries(const cpu_device *self, const attention_args *args, int row,
                            infer_range heads) {
    float factor = query_factor(args, self->step.positions[row]);
    for (int head = heads.first; head < heads.end; head++) {
        float *query = head_of(args->q, row, head, args->head_size);
        norm_and_rotate(self, args, query, args->q_norm, row);
        if (factor != 1)
            self->kernels->scale(query, query, factor, args->head_size);
    }
}

static void cache_row(const cpu_device *self, const attention_args *args, const kv_view *view,
                      int row, float *scratch) {
    int size = args->head_size;
    float *key = scratch, *normed = scratch + size;
    memcpy(key, head_of(args->k, row, view->head, size), (size_t)size * sizeof(float));
    norm_and_rotate(self, args, key, args->k_norm, row);
    const float *given = head_of(args->v, row, view->head, size);
    if (args->v_norm)
        self->kernels->norm(normed, given, NULL, size, args->epsilon);
    pack_key_and_value(view, self->step.positions[row], key, args->v_norm ? normed : given);
}

/* A work item's rows lie too far apart for the hardware prefetcher. */
static void prefetch_heads(activation values, int row, infer_range heads, int head_size) {
    for (int i = heads.first * head_size; i < heads.end * head_size; i += CHUNK_COLUMNS)
        __builtin_prefetch(row_of(values, row) + i);
}

static void prepare_item(const void *context, int index, int thread) {
    const attention_job *job = context;
    const attention_args *args = job->args;
    work_item work = item_of(job, index);
    int size = args->head_size;
    infer_range kv_head = {work.view.head, work.view.head + 1};
    for (int row = work.rows.first; row < work.rows.end; row++) {
        if (row + 1 < work.rows.end) {
            prefetch_heads(args->q, row + 1, work.heads, size);
            prefetch_heads(args->k, row + 1, kv_head, size);
            prefetch_heads(args->v, row + 1, kv_head, size);
        }
        prepare_queries(job->self, args, row, work.heads);
        cache_row(job->self, args, &work.view, row, cpu_scratch(job->self, thread));
    }
}

/* An item's queries are numbered head by head within each row. */
static int count_queries(const work_item *work) {
    return (work->rows.end - work->rows.first) * (work->heads.end - work->heads.first);
}

static int row_of_query(const work_item *work, int query) {
    return work->rows.first + query / (work->heads.end - work->heads.first);
}

static int head_of_query(const work_item *work, int query) {
    return work->heads.first + query % (work->heads.end - work->heads.first);
}

static attention_query query_of(const attention_job *job, const work_item *work, int query) {
    const attention_args *args = job->args;
    int row = row_of_query(work, query), head = head_of_query(work, query);
    int position = job->self->step.positions[row];
    return (attention_query){
        .query = head_of(args->q, row, head, args->head_size),
        .first = first_visible(args, position),
        .end = position + 1,
    };
}

static int first_block(attention_query query) {
    return query.first / KEY_BLOCK * KEY_BLOCK;
}

/* Lists as many as one call takes, from `first` on, and returns how many. */
static int list_queries(const attention_job *job, const work_item *work, int first,
                        attention_query queries[MAX_QUERIES]) {
    int count = MIN(MAX_QUERIES, count_queries(work) - first);
    for (int i = 0; i < count; i++)
        queries[i] = query_of(job, work, first + i);
    return count;
}

/* Those that see some of the block; perhaps none. */
static infer_range queries_seeing(const attention_query *queries, int count, int block) {
    infer_range seeing = {0, count};
    while (seeing.first < count && queries[seeing.first].end <= block)
        seeing.first++;
    while (seeing.end > seeing.first && first_block(queries[seeing.end - 1]) > block)
        seeing.end--;
    return seeing;
}

void cpu_merge_partial(const kernel_set *kernels, float *merged, const float *partial, int size) {
    float rise = partial[size + 1] - merged[size + 1];
    if (rise > 0) {
        kernels->scale(merged, merged, expf(-rise), size + 1);
        merged[size + 1] = partial[size + 1];
    }
    kernels->add_scaled(merged, partial, rise > 0 ? 1 : expf(rise), size + 1);
}

static void write_head(const attention_job *job, const work_item *work, int query,
                       const float *merged) {
    int size = job->args->head_size, row = row_of_query(work, query),
        head = head_of_query(work, query);
    float total = merged[size];
    if (job->args->sinks)
        total += expf(job->args->sinks[head] - merged[size + 1]);
    job->self->kernels->scale(head_of(job->args->out, row, head, size), merged, 1 / total, size);
}

/* Leaves each query's merged partials at the start of `scratch`. */
static void attend_blocks(const kernel_set *kernels, const kv_view *view,
                          const attention_query *queries, int count, float *scratch) {
    size_t stride = partial_floats(view->head_size);
    float *partials = scratch + MAX_QUERIES * stride;
    for (int block = first_block(queries[0]); block < queries[count - 1].end; block += KEY_BLOCK) {
        infer_range seeing = queries_seeing(queries, count, block);
        kernels->attend(view, queries + seeing.first, seeing.end - seeing.first, block, partials,
                        partials + MAX_QUERIES * stride);
        const float *partial = partials;
        for (int i = seeing.first; i < seeing.end; i++, partial += stride) {
            if (block == first_block(queries[i]))
                memcpy(scratch + i * stride, partial, stride * sizeof(float));
            else
                cpu_merge_partial(kernels, scratch + i * stride, partial, view->head_size);
        }
    }
}

static void attend_item(const void *context, int index, int thread) {
    const attention_job *job = context;
    work_item work = item_of(job, index);
    float *scratch = cpu_scratch(job->self, thread);
    for (int first = 0; first < count_queries(&work); first += MAX_QUERIES) {
        attention_query queries[MAX_QUERIES];
        int count = list_queries(job, &work, first, queries);
        attend_blocks(job->self->kernels, &work.view, queries, count, scratch);
        for (int i = 0; i < count; i++)
            write_head(job, &work, first + i,
                       scratch + (size_t)i * partial_floats(work.view.head_size));
    }
}

static void run_item(const void *context, int index, int thread) {
    prepare_item(context, index, thread);
    attend_item(context, index, thread);
}

/* ---- Split-KV: each block of a work item is a task ---- */

/* The position of the first block that any of these rows sees. */
static int start_of_blocks(const attention_job *job, infer_range rows) {
    return first_visible(job->args, job->self->step.positions[rows.first]) / KEY_BLOCK * KEY_BLOCK;
}

/* Partials are [items][blocks][the item's queries]. `block` is a position. */
static float *split_partial(const attention_job *job, const work_item *work, int block, int query) {
    int size = job->args->head_size, heads = job->args->q.width / size;
    int earlier =
        work->rows.first * heads + work->heads.first * (work->rows.end - work->rows.first);
    int index = (block - start_of_blocks(job, work->rows)) / KEY_BLOCK;
    size_t place =
        (size_t)earlier * (size_t)job->blocks + (size_t)(index * count_queries(work) + query);
    return job->self->split_partials + place * partial_floats(size);
}

static void attend_split(const void *context, int task, int thread) {
    const attention_job *job = context;
    work_item work = item_of(job, task / job->blocks);
    int block = start_of_blocks(job, work.rows) + task % job->blocks * KEY_BLOCK;
    for (int first = 0; first < count_queries(&work); first += MAX_QUERIES) {
        attention_query queries[MAX_QUERIES];
        int count = list_queries(job, &work, first, queries);
        infer_range seeing = queries_seeing(queries, count, block);
        if (seeing.end > seeing.first)
            job->self->kernels->attend(&work.view, queries + seeing.first,
                                       seeing.end - seeing.first, block,
                                       split_partial(job, &work, block, first + seeing.first),
                                       cpu_scratch(job->self, thread));
    }
}

static void merge_item(const void *context, int index, int thread) {
    (void)thread;
    const attention_job *job = context;
    work_item work = item_of(job, index);
    for (int i = 0; i < count_queries(&work); i++) {
        attention_query query = query_of(job, &work, i);
        float *merged = split_partial(job, &work, first_block(query), i);
        for (int block = first_block(query) + KEY_BLOCK; block < query.end; block += KEY_BLOCK)
            cpu_merge_partial(job->self->kernels, merged, split_partial(job, &work, block, i),
                              work.view.head_size);
        write_head(job, &work, i, merged);
    }
}

/* The most blocks of any span, or 1 if split-KV would not pay or not fit. */
static int kv_splits(const attention_job *job, int items) {
    const cpu_device *self = job->self;
    if (self->span_count > self->step.sequences || items >= ITEMS_PER_THREAD * self->threads)
        return 1;
    int blocks = 1;
    for (const infer_range *span = self->spans; span < self->spans + self->span_count; span++) {
        int end = self->step.positions[span->end - 1] + 1;
        blocks = MAX(blocks, DIVIDE_UP(end - start_of_blocks(job, *span), KEY_BLOCK));
    }
    int size = job->args->head_size;
    size_t queries = (size_t)self->step.rows * (size_t)(job->args->q.width / size);
    return queries * (size_t)blocks * partial_floats(size) <= self->split_floats ? blocks : 1;
}

void cpu_attention(cpu_device *self, const attention_args *args) {
    if (args->rope.pairs > 0)
        cpu_rope_prepare(self, &args->rope);
    int items = args->k.width / args->head_size * self->span_count;
    attention_job job = {.self = self, .args = args};
    job.blocks = kv_splits(&job, items);
    /* An item must wait for others' cache writes only if its sequence has several spans. */
    if (job.blocks == 1 && self->span_count == self->step.sequences) {
        pool_run(self->workers, run_item, &job, items);
        return;
    }
    pool_run(self->workers, prepare_item, &job, items);
    if (job.blocks == 1) {
        pool_run(self->workers, attend_item, &job, items);
        return;
    }
    pool_run(self->workers, attend_split, &job, items * job.blocks);
    pool_run(self->workers, merge_item, &job, items);
}
