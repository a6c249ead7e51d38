/* What linear ops and experts have in common: cutting products to size, and sharing them out. */
#include "backend/cpu/device.h"

/* Multiplications that repay handing a task to another thread. */
enum { TASK_MULTIPLICATIONS = 2 * TASK_ELEMENTS };

/* The size of the fewest, nearly equal pieces, as a multiple of `unit` and at most `limit`. */
static int piece_size(int total, int limit, int unit) {
    int pieces = DIVIDE_UP(total, limit / unit * unit);
    return ROUND_UP(DIVIDE_UP(total, pieces), unit);
}

int cpu_block_rows(int rows) {
    return piece_size(rows, PRODUCT_ROWS, PRODUCT_ROW_UNIT);
}

int cpu_block_columns(int rows, int columns) {
    int fitting = PRODUCT_INPUT_FLOATS / rows;
    int limit = rows > FEW_PRODUCT_ROWS ? MIN(fitting, PRODUCT_COLUMNS) : fitting;
    return piece_size(columns, limit, CHUNK_COLUMNS);
}

typedef struct {
    const cpu_device *self;
    const product *products;
    int shares; /* of each product */
} multiplying;

static const kernel_set *kernels_for(const cpu_device *self, const product *work) {
    return work->weight.layout < VECTOR_LAYOUTS ? self->kernels : &reference_kernels;
}

static void multiply_share(const void *context, int task, int thread) {
    const multiplying *job = context;
    const product *work = &job->products[task / job->shares];
    const kernel_set *kernels = kernels_for(job->self, work);
    int64_t parts = kernels->product_parts(work);
    int share = task % job->shares;
    int end = (int)(parts * (share + 1) / job->shares);
    for (int part = (int)(parts * share / job->shares); part < end; part++)
        kernels->multiply(work, part, cpu_scratch(job->self, thread));
}

static int useful_shares(const kernel_set *kernels, const product *work) {
    int64_t multiplications = (int64_t)work->rows * work->columns * work->weight.rows;
    int parts = kernels->product_parts(work);
    return (int)MIN(DIVIDE_UP(multiplications, TASK_MULTIPLICATIONS), parts);
}

void cpu_multiply(const cpu_device *self, const product *products, int count) {
    multiplying job = {.self = self, .products = products};
    for (int i = 0; i < count; i++) {
        int shares = useful_shares(kernels_for(self, &products[i]), &products[i]);
        job.shares = MAX(job.shares, shares);
    }
    pool_run(self->workers, multiply_share, &job, count * job.shares);
}
