/* Runs a call, and holds the ops that work row by row. */
#include "backend/cpu/device.h"
#include "cpu/formats.h"
#include "cpu/route.h"

typedef struct {
    const cpu_device *self;
    row_function *run;
    const void *args;
    int rows, rows_per_task;
} row_job;

static void run_rows(const void *context, int task, int thread) {
    (void)thread;
    const row_job *job = context;
    int first = task * job->rows_per_task;
    int end = MIN(first + job->rows_per_task, job->rows);
    for (int row = first; row < end; row++)
        job->run(job->self, job->args, row);
}

void cpu_each_row(const cpu_device *self, row_function *run, const void *args, int rows,
                  int elements) {
    row_job job = {self, run, args, rows, DIVIDE_UP(TASK_ELEMENTS, MAX(elements, 1))};
    pool_run(self->workers, run_rows, &job, DIVIDE_UP(rows, job.rows_per_task));
}

static void embed_row(const cpu_device *self, const void *context, int row) {
    const embed_args *args = context;
    int entry = batch_token(self->step.tokens[row], args->sampled) - args->first_token;
    if (entry >= 0 && entry < args->table.rows)
        CPU_FORMATS[args->table.layout].widen(row_of(args->out, row), &args->table,
                                              (infer_range){entry, entry + 1},
                                              (infer_range){0, args->out.width});
    else
        memset(row_of(args->out, row), 0, (size_t)args->out.width * sizeof(float));
}

static void norm_row(const cpu_device *self, const void *context, int row) {
    const norm_args *args = context;
    for (int first = 0; first < args->out.width; first += args->group)
        self->kernels->norm(row_of(args->out, row) + first, row_of(args->in, row) + first,
                            args->weight + first, args->group, args->epsilon);
}

static void pointwise_row(const cpu_device *self, const void *context, int row) {
    const pointwise_args *args = context;
    self->kernels->pointwise(args->fn, row_of(args->out, row), row_of(args->x, row),
                             row_of(args->y, row), args->out.width);
}

static void add_row(const cpu_device *self, const void *context, int row) {
    const add_args *args = context;
    self->kernels->add(row_of(args->out, row), row_of(args->a, row), row_of(args->b, row),
                       args->out.width);
}

static void select_row(const cpu_device *self, const void *context, int row) {
    const select_args *args = context;
    memcpy(row_of(args->out, row), row_of(args->in, self->step.output_rows[row]),
           (size_t)args->out.width * sizeof(float));
}

static void router_row(const cpu_device *self, const void *context, int row) {
    (void)self;
    route_row(context, row);
}

static void combine_row(const cpu_device *self, const void *context, int row) {
    const combine_args *args = context;
    int width = args->out.width;
    int top_k = args->routes.width / 2;
    const float *weights = row_of(args->routes, row) + top_k;
    const float *result = row_of(args->in, row);
    float *sums = row_of(args->out, row);
    memset(sums, 0, (size_t)width * sizeof(float));
    for (int slot = 0; slot < top_k; slot++, result += width)
        self->kernels->add_scaled(sums, result, args->unweighted ? 1 : weights[slot], width);
}

void cpu_run_call(cpu_device *self, const call *op) {
    int rows = op->on_outputs ? self->step.outputs : self->step.rows;
    switch (op->kind) {
    case OP_EMBED:
        cpu_each_row(self, embed_row, &op->embed, rows, op->embed.out.width);
        break;
    case OP_NORM:
        cpu_each_row(self, norm_row, &op->norm, rows, op->norm.out.width);
        break;
    case OP_SQUARES:
        cpu_each_row(self, cpu_squares_row, &op->squares, rows, op->squares.q.values.width);
        break;
    case OP_SPREAD_NORM:
        cpu_each_row(self, cpu_spread_norm_row, &op->spread_norm, rows, op->spread_norm.out.width);
        break;
    case OP_SCALE:
        cpu_scale(self, &op->scale, rows);
        break;
    case OP_LINEAR:
        cpu_linear(self, &op->linear, rows);
        break;
    case OP_POINTWISE:
        cpu_each_row(self, pointwise_row, &op->pointwise, rows, op->pointwise.out.width);
        break;
    case OP_ADD:
        cpu_each_row(self, add_row, &op->add, rows, op->add.out.width);
        break;
    case OP_ATTENTION:
        cpu_attention(self, &op->attention);
        break;
    case OP_MLA:
        cpu_mla(self, &op->mla);
        break;
    case OP_INDEXER:
        cpu_indexer(self, &op->indexer);
        break;
    case OP_ADJUST:
        cpu_adjust(self, &op->sampling);
        break;
    case OP_TOP_K:
        cpu_each_row(self, cpu_top_k_row, &op->sampling, rows, op->sampling.logits.width);
        break;
    case OP_SAMPLE:
        cpu_each_row(self, cpu_sample_row, &op->sampling, rows, op->sampling.lists.all.width);
        break;
    case OP_SEARCH:
        cpu_each_row(self, cpu_search_row, &op->sampling, rows, op->sampling.logits.width);
        break;
    case OP_PICK:
        cpu_each_row(self, cpu_pick_row, &op->sampling, rows, op->sampling.logits.width);
        break;
    case OP_SCORE:
        cpu_each_row(self, cpu_score_row, &op->sampling, rows, op->sampling.raw_lists.all.width);
        break;
    case OP_SELECT:
        cpu_each_row(self, select_row, &op->select, self->step.outputs, op->select.out.width);
        break;
    case OP_ROUTE:
        cpu_each_row(self, router_row, &op->route, rows,
                     op->route.logits.width * op->route.out.width);
        break;
    case OP_EXPERTS:
        cpu_experts(self, &op->experts, rows);
        break;
    case OP_COMBINE:
        cpu_each_row(self, combine_row, &op->combine, rows, op->combine.in.width);
        break;
    case OP_SCAN:
        cpu_scan(self, &op->scan);
        break;
    case OP_DELTA:
        cpu_delta(self, &op->delta);
        break;
    case OP_OBSERVE:
    case OP_SLICE:
    case OP_ALL_REDUCE:
    case OP_ALL_GATHER:
        break;
    }
}
