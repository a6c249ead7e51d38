/* Experts as grouped matmuls. Assignments (a row and one of its top-k experts) are sorted by expert
 * and cut into groups, which each read one expert's weights once. Groups run in batches, so that a
 * decode step divides all its experts' panels among the threads at once. */
#include "backend/cpu/device.h"

enum { BATCH_ROWS = MATMUL_ROWS * 3 / 2 };

typedef struct {
    int expert;
    int first, count; /* among the batch's rows */
} row_group;

typedef struct {
    const cpu_device *self;
    const experts_args *args;
    int top_k;
    const int *sorted; /* assignments, each row x top_k + slot */
    int row_count, group_count, tallest;
    row_group groups[BATCH_ROWS];
    int group_of[BATCH_ROWS];
    activation inner, results; /* a row for each assignment */
} expert_batch;

experts_workspace cpu_experts_workspace(const step_limits *limits, workspace *from) {
    size_t assignments = (size_t)limits->rows * (size_t)limits->experts_per_token;
    size_t batch_bytes = MIN(assignments, BATCH_ROWS) * sizeof(float);
    size_t columns = (size_t)limits->expert_columns;
    size_t width = (size_t)limits->expert_width;
    experts_workspace made;
    made.sorted = workspace_take(from, assignments * sizeof(int));
    made.inputs = workspace_take(from, batch_bytes * ROUND_UP(MAX(columns, width), INPUT_COLUMNS));
    made.outputs = workspace_take(from, batch_bytes * MAX(columns, 2 * width));
    return made;
}

/* The expert's number on this rank, or -1 if it is another rank's. */
static int held_expert(const experts_args *args, int row, int slot) {
    int expert = (int)row_of(args->routes, row)[slot] - args->first_expert;
    return expert >= 0 && expert < args->experts ? expert : -1;
}

/* The same, but -1 too if the rank has none of its width. */
static int expert_of(const experts_args *args, int row, int slot) {
    return args->down.first.columns > 0 ? held_expert(args, row, slot) : -1;
}

static const float *bias_of(const float *biases, int expert, int width) {
    return biases && expert >= 0 ? biases + (size_t)expert * (size_t)width : NULL;
}

static float *result_of(const experts_args *args, int row, int slot) {
    return row_of(args->out, row) + (size_t)slot * (size_t)args->in.width;
}

/* The results that take no matmul: zeros, or a bias alone. */
static void fill_absent(const cpu_device *self, const void *context, int row) {
    (void)self;
    const experts_args *args = context;
    size_t bytes = (size_t)args->in.width * sizeof(float);
    for (int slot = 0; slot < args->routes.width / 2; slot++) {
        if (expert_of(args, row, slot) >= 0)
            continue;
        const float *bias = bias_of(args->down_bias, held_expert(args, row, slot), args->in.width);
        if (bias)
            memcpy(result_of(args, row, slot), bias, bytes);
        else
            memset(result_of(args, row, slot), 0, bytes);
    }
}

/* A counting sort. Returns how many assignments go to this rank's experts. */
static int sort_by_expert(const experts_args *args, int rows, int *sorted,
                          int counts[MAX_EXPERTS]) {
    int top_k = args->routes.width / 2;
    for (int assignment = 0; assignment < rows * top_k; assignment++) {
        int expert = expert_of(args, assignment / top_k, assignment % top_k);
        if (expert >= 0)
            counts[expert]++;
    }
    int next[MAX_EXPERTS];
    int total = 0;
    for (int expert = 0; expert < args->experts; expert++) {
        next[expert] = total;
        total += counts[expert];
    }
    for (int assignment = 0; assignment < rows * top_k; assignment++) {
        int expert = expert_of(args, assignment / top_k, assignment % top_k);
        if (expert >= 0)
            sorted[next[expert]++] = assignment;
    }
    return total;
}

/* A group's matmul over all the columns. It runs in spans of depth_of() them. */
static matmul matmul_of(const expert_batch *work, row_group group, const matrix_stack *weights,
                        activation out) {
    matrix weight = weights->first;
    weight.data = (char *)weight.data + (size_t)group.expert * weights->stride;
    return (matmul){
        .input = work->self->experts.inputs +
                 (size_t)group.first * ROUND_UP((size_t)weight.columns, INPUT_COLUMNS),
        .rows = group.count,
        .columns = weight.columns,
        .weight = weight,
        .out = {row_of(out, group.first), out.width, out.stride},
    };
}

static int depth_of(const expert_batch *work, const matrix_stack *weights) {
    return cpu_block_columns(work->self, work->tallest, &weights->first);
}

static void pack_row(const expert_batch *work, int index, const float *from,
                     const matrix_stack *weights, activation out) {
    row_group group = work->groups[work->group_of[index]];
    matmul whole = matmul_of(work, group, weights, out);
    const matmul_kernels *kernels = matmul_kernels_for(work->self->kernels, &whole.weight);
    for (int column = 0, depth = depth_of(work, weights); column < whole.columns; column += depth) {
        matmul span = matmul_span(&whole, column, depth);
        kernels->pack_input(&span, index - group.first, from + column);
    }
}

static void gather_row(const cpu_device *self, const void *context, int index) {
    const expert_batch *work = context;
    const experts_args *args = work->args;
    int row = work->sorted[index] / work->top_k;
    const float *input = row_of(args->in, row);
    if (args->weights_input) {
        float weight = row_of(args->routes, row)[work->top_k + work->sorted[index] % work->top_k];
        float *weighted = row_of(work->results, index); /* not in use yet */
        self->kernels->scale(weighted, input, weight, args->in.width);
        input = weighted;
    }
    pack_row(work, index, input, &args->up, work->inner);
}

static void add_bias(const expert_batch *work, int index, float *sums, const float *biases,
                     int width) {
    const float *bias = bias_of(biases, work->groups[work->group_of[index]].expert, width);
    if (bias)
        work->self->kernels->add(sums, sums, bias, width);
}

static void activate_row(const cpu_device *self, const void *context, int index) {
    const expert_batch *work = context;
    int width = work->args->down.first.columns;
    float *inner = row_of(work->inner, index);
    pointwise_fn fn = work->args->fn;
    float *up = pointwise_is_gated(fn) ? inner + width : inner;
    add_bias(work, index, inner, work->args->gate_bias, width);
    add_bias(work, index, up, work->args->up_bias, width);
    self->kernels->pointwise(fn, inner, inner, up, width);
    pack_row(work, index, inner, &work->args->down, work->results);
}

static void scatter_row(const cpu_device *self, const void *context, int index) {
    (void)self;
    const expert_batch *work = context;
    int assignment = work->sorted[index];
    float *result = result_of(work->args, assignment / work->top_k, assignment % work->top_k);
    memcpy(result, row_of(work->results, index), (size_t)work->results.width * sizeof(float));
    add_bias(work, index, result, work->args->down_bias, work->results.width);
}

static void multiply_groups(const expert_batch *work, const matrix_stack *weights, activation out) {
    int depth = depth_of(work, weights);
    for (int column = 0; column < weights->first.columns; column += depth) {
        matmul spans[BATCH_ROWS];
        for (int i = 0; i < work->group_count; i++) {
            matmul whole = matmul_of(work, work->groups[i], weights, out);
            spans[i] = matmul_span(&whole, column, depth);
        }
        cpu_matmul(work->self, spans, work->group_count);
    }
}

/* Leaves the batch empty, and pointing at the assignments that follow. */
static void run_batch(expert_batch *work) {
    const cpu_device *self = work->self;
    cpu_each_row(self, gather_row, work, work->row_count, work->args->in.width);
    multiply_groups(work, &work->args->up, work->inner);
    cpu_each_row(self, activate_row, work, work->row_count, work->inner.width);
    multiply_groups(work, &work->args->down, work->results);
    cpu_each_row(self, scatter_row, work, work->row_count, work->results.width);
    work->sorted += work->row_count;
    work->row_count = 0;
    work->group_count = 0;
    work->tallest = 0;
}

static void add_group(expert_batch *work, int expert, int count) {
    if (work->row_count + count > BATCH_ROWS)
        run_batch(work);
    work->groups[work->group_count] = (row_group){expert, work->row_count, count};
    for (int i = 0; i < count; i++)
        work->group_of[work->row_count++] = work->group_count;
    work->group_count++;
    work->tallest = MAX(work->tallest, count);
}

void cpu_experts(const cpu_device *self, const experts_args *args, int rows) {
    expert_batch work = {
        .self = self,
        .args = args,
        .top_k = args->routes.width / 2,
        .sorted = self->experts.sorted,
        .inner = {self->experts.outputs, args->up.first.rows, args->up.first.rows},
        .results = {self->experts.outputs, args->in.width, args->in.width},
    };
    int counts[MAX_EXPERTS] = {0};
    if (sort_by_expert(args, rows, self->experts.sorted, counts) < rows * work.top_k)
        cpu_each_row(self, fill_absent, args, rows, args->out.width);
    for (int expert = 0; expert < args->experts; expert++) {
        int height = counts[expert] > 0 ? cpu_block_rows(counts[expert]) : 0;
        for (int left = counts[expert]; left > 0; left -= height)
            add_group(&work, expert, MIN(height, left));
    }
    if (work.row_count > 0)
        run_batch(&work);
}
