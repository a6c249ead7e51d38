/* A linear op, cut into matmuls whose input fits the L2 cache. Sums carry on from one block of
 * columns to the next, so the cuts do not change the result's bits. */
#include "backend/cpu/device.h"

enum { MOST_BLOCKS_AT_ONCE = 4 };

/* Blocks of rows, over the same columns, that are packed and multiplied together. With a block for
 * each thread, a thread mostly multiplies the rows that it packed. */
typedef struct {
    activation in;
    int height; /* of each block but the last */
    matmul blocks[MOST_BLOCKS_AT_ONCE];
} macro_block;

static int blocks_at_once(int threads) {
    return MIN(threads, MOST_BLOCKS_AT_ONCE);
}

size_t cpu_linear_input_floats(const step_limits *limits, int threads) {
    int blocks = MIN(blocks_at_once(threads), DIVIDE_UP(limits->rows, MATMUL_ROWS));
    return (size_t)blocks * MATMUL_INPUT_FLOATS;
}

static float *block_input(const cpu_device *self, int block) {
    return self->matmul_input + (size_t)block * MATMUL_INPUT_FLOATS;
}

static void pack_row(const cpu_device *self, const void *context, int row) {
    const macro_block *job = context;
    const matmul *block = &job->blocks[row / job->height];
    matmul_kernels_for(self->kernels, &block->weight)
        ->pack_input(block, row % job->height, row_of(job->in, row));
}

static void run_macro_block(const cpu_device *self, const linear_args *args, infer_range rows,
                            int height, infer_range columns) {
    macro_block job = {
        .in = {row_of(args->in, rows.first) + columns.first, columns.end - columns.first,
               args->in.stride},
        .height = height,
    };
    int count = 0;
    for (int row = rows.first; row < rows.end; row += height, count++)
        job.blocks[count] = (matmul){
            .input = block_input(self, count),
            .rows = MIN(height, rows.end - row),
            .first_column = columns.first,
            .columns = job.in.width,
            .weight = args->weight,
            .out = {row_of(args->out, row), args->out.width, args->out.stride},
            .bias = columns.end == args->weight.columns ? args->bias : NULL,
        };
    cpu_each_row(self, pack_row, &job, rows.end - rows.first, job.in.width);
    cpu_matmul(self, job.blocks, count);
}

static void bias_row(const cpu_device *self, const void *context, int row) {
    (void)self;
    const linear_args *args = context;
    float *out = row_of(args->out, row);
    for (int i = 0; i < args->out.width; i++)
        out[i] = args->bias ? args->bias[i] : 0;
}

void cpu_linear(const cpu_device *self, const linear_args *args, int rows) {
    int columns = args->weight.columns;
    if (columns == 0) {
        cpu_each_row(self, bias_row, args, rows, args->out.width);
        return;
    }
    int height = MIN(cpu_block_rows(rows), rows);
    int depth = cpu_block_columns(self, height, &args->weight);
    int macro_rows = height * blocks_at_once(self->threads);
    for (int row = 0; row < rows; row += macro_rows)
        for (int column = 0; column < columns; column += depth)
            run_macro_block(self, args, (infer_range){row, MIN(row + macro_rows, rows)}, height,
                            (infer_range){column, MIN(column + depth, columns)});
}
