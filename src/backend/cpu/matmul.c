/* What linear ops and experts have in common: cache blocking of matmuls, and their threading. */
#include "backend/cpu/device.h"

/* The fewest multiplications that are worth handing to another thread as a task. */
enum { TASK_MULTIPLICATIONS = 2 * TASK_ELEMENTS };

/* As much of an input of floats as the L2 cache keeps. */
enum { CACHED_FLOATS = 180 * MATMUL_COLUMNS };

/* The size of the fewest, nearly equal pieces, as a multiple of `unit` and at most `limit`. */
static int piece_size(int total, int limit, int unit) {
    int pieces = DIVIDE_UP(total, limit / unit * unit);
    return ROUND_UP(DIVIDE_UP(total, pieces), unit);
}

int cpu_block_rows(int rows) {
    return piece_size(rows, MATMUL_ROWS, MATMUL_ROW_UNIT);
}

int cpu_block_columns(const cpu_device *self, int rows, const matrix *weight) {
    bool narrow = matmul_kernels_for(self->kernels, weight)->narrow_input;
    int fitting = (narrow ? MATMUL_INPUT_FLOATS : CACHED_FLOATS) / rows;
    int limit = rows > FEW_MATMUL_ROWS ? MIN(fitting, MATMUL_COLUMNS) : fitting;
    return piece_size(weight->columns, limit, INPUT_COLUMNS);
}

typedef struct {
    const cpu_device *self;
    const matmul_kernels *kernels;
    const matmul *matmuls;
    int tasks; /* of each matmul */
} matmul_job;

static void multiply_task(const void *context, int task, int thread) {
    const matmul_job *job = context;
    const matmul *work = &job->matmuls[task / job->tasks];
    int64_t parts = job->kernels->parts(work);
    int index = task % job->tasks;
    int end = (int)(parts * (index + 1) / job->tasks);
    for (int part = (int)(parts * index / job->tasks); part < end; part++)
        job->kernels->multiply(work, part, cpu_scratch(job->self, thread));
}

static int useful_tasks(const matmul_kernels *kernels, const matmul *work) {
    int64_t multiplications = (int64_t)work->rows * work->columns * work->weight.rows;
    int parts = kernels->parts(work);
    return (int)MIN(DIVIDE_UP(multiplications, TASK_MULTIPLICATIONS), parts);
}

void cpu_matmul(const cpu_device *self, const matmul *matmuls, int count) {
    matmul_job job = {self, matmul_kernels_for(self->kernels, &matmuls->weight), matmuls,
                      .tasks = 0};
    for (int i = 0; i < count; i++) {
        int tasks = useful_tasks(job.kernels, &matmuls[i]);
        job.tasks = MAX(job.tasks, tasks);
    }
    pool_run(self->workers, multiply_task, &job, count * job.tasks);
}
