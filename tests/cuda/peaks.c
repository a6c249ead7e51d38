#include "peaks.h"

#include <stdio.h>

#include "backend/cuda/matmul.h"
#include "base/clock.h"

enum { ROUNDS = 5, CALLS = 10 };
enum { COPIED_MATRICES = 8 }; /* together, far more than a cache holds */

typedef struct {
    matrix from;
    void *to;
    size_t bytes;
    int side;
} operands;

typedef bool work(gpu_rank *self, const operands *with, infer_error *error);

static bool copy(gpu_rank *self, const operands *with, infer_error *error) {
    return RANK_OK(cudaMemcpyAsync(with->to, with->from.data, with->bytes, cudaMemcpyDeviceToDevice,
                                   self->stream));
}

static bool multiply(gpu_rank *self, const operands *with, infer_error *error) {
    int side = with->side;
    linear_args args = {
        .weight = {with->from.data, side, side, with->from.format, with->from.layout},
        .out = {with->to, side, side}};
    return run_large_matmul(self, &args, (char *)with->from.data + with->bytes / 2, DTYPE_F32, side,
                            error);
}

/* Calls per second, in the best round. */
static bool time_calls(gpu_rank *self, work *run, const operands *with, double *rate,
                       infer_error *error) {
    *rate = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start = clock_seconds();
        for (int i = 0; i < CALLS; i++)
            if (!run(self, with, error))
                return false;
        if (!wait_for_stream(self, error))
            return false;
        double seconds = clock_seconds() - start;
        *rate = MAX(*rate, CALLS / seconds);
    }
    return true;
}

/* The values are random, as a GPU multiplies zeros at a higher clock rate. */
static bool measure(const backend *cuda, gpu_rank *self, int side, infer_error *error) {
    operands with = {.from = cuda->choose_format(COPIED_MATRICES * side, side,
                                                 plain_format(DTYPE_BF16), USE_DENSE),
                     .side = side};
    with.bytes = cuda->matrix_bytes(&with.from);
    double copies;
    double matmuls;
    if (!(with.from.data = cuda->allocate(self, with.bytes, error)) ||
        !(with.to = cuda->allocate(self, with.bytes, error)) ||
        !cuda->randomize_rows(self, &with.from, (infer_range){0, with.from.rows},
                              (random_block){.scale = 1}, error) ||
        !time_calls(self, copy, &with, &copies, error) ||
        !time_calls(self, multiply, &with, &matmuls, error))
        return false;
    printf("{\"bytes_per_s\": %g, \"flops_per_s\": %g}\n", copies * 2 * (double)with.bytes,
           matmuls * 2 * side * side * side);
    return true;
}

bool print_peaks(const backend *cuda, int side, infer_error *error) {
    device_group *group = cuda->open(&(group_options){.ranks = 1}, error);
    if (!group)
        return false;
    device *self = cuda->attach(group, 0, &(step_limits){.rows = 1, .sequences = 1}, error);
    bool measured = self && measure(cuda, self, side, error);
    if (self)
        cuda->detach(self);
    cuda->close(group);
    return measured;
}
