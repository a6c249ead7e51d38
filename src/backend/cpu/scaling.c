/* Scaling by a number, soft caps, and the two halves of a norm that spans ranks. */
#include <math.h>

#include "backend/cpu/device.h"
#include "scaling.h"

/* Rows are cut into pieces, so that all threads share the tanh of one row of logits. */
enum { PIECE_COLUMNS = 4096, TANH_COST = 16 };

static void scale_piece(const cpu_device *self, const void *context, int piece) {
    const scale_args *args = context;
    int pieces = DIVIDE_UP(args->out.width, PIECE_COLUMNS);
    int first = piece % pieces * PIECE_COLUMNS;
    int count = MIN(PIECE_COLUMNS, args->out.width - first);
    float *out = row_of(args->out, piece / pieces) + first;
    self->kernels->scale(out, row_of(args->in, piece / pieces) + first, scale_factor(args), count);
    for (int i = 0; args->cap > 0 && i < count; i++)
        out[i] = soft_capped(out[i], args->cap);
}

void cpu_scale(const cpu_device *self, const scale_args *args, int rows) {
    cpu_each_row(self, scale_piece, args, rows * DIVIDE_UP(args->out.width, PIECE_COLUMNS),
                 MIN(args->out.width, PIECE_COLUMNS) * (args->cap > 0 ? TANH_COST : 1));
}

void cpu_squares_row(const cpu_device *self, const void *context, int row) {
    (void)self;
    const squares_args *args = context;
    for (int head = 0; head < args->out.width; head++) {
        const float *values = head_to_square(args, row, head);
        float sum = 0;
        for (int i = 0; values && i < args->head_size; i++)
            sum += values[i] * values[i];
        row_of(args->out, row)[head] = sum;
    }
}

void cpu_spread_norm_row(const cpu_device *self, const void *context, int row) {
    (void)self;
    const spread_norm_args *args = context;
    const float *in = row_of(args->in, row), *squares = row_of(args->squares, row);
    float *out = row_of(args->out, row), sum = 0;
    for (int head = args->heads.first; head < args->heads.end; head++)
        sum += squares[head];
    float factor = 1 / sqrtf(sum / (float)args->channels + args->epsilon);
    for (int i = 0; i < args->out.width; i++)
        out[i] = in[i] * factor * args->weight[i];
}
