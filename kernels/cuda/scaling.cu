/* Scaling by a number, soft caps, and the two halves of a norm that spans ranks. */
#include "common.cuh"
#include "scaling.h"

namespace {

constexpr int HEADS_IN_BLOCK = BLOCK_THREADS / WARP_SIZE;

__global__ void scale(scale_args args, bool pdl) {
    float factor = scale_factor(&args);
    await_prior_kernel(pdl);
    const float *in = row_of(args.in, this_row());
    float *out = row_of(args.out, this_row());
    for_each_loaded(
        first_column(), args.out.width, column_step(), [&](int i) { return in[i] * factor; },
        [&](int i, float value) { out[i] = args.cap > 0 ? soft_capped(value, args.cap) : value; });
}

/* A warp for each head. */
__global__ void sum_squares(squares_args args, bool pdl) {
    await_prior_kernel(pdl);
    int head = static_cast<int>(blockIdx.y) * HEADS_IN_BLOCK + this_warp();
    if (head >= args.out.width)
        return;
    const float *values = head_to_square(&args, this_row(), head);
    float sum = 0.0F;
    for (int i = this_lane(); values && i < args.head_size; i += WARP_SIZE)
        sum = fmaf(values[i], values[i], sum);
    sum = warp_sum(sum);
    if (this_lane() == 0)
        row_of(args.out, this_row())[head] = sum;
}

/* Each warp adds up the squares for itself. */
__global__ void spread_norm(spread_norm_args args, bool pdl) {
    await_prior_kernel(pdl);
    float sum = 0.0F;
    for (int head = args.heads.first + this_lane(); head < args.heads.end; head += WARP_SIZE)
        sum += row_of(args.squares, this_row())[head];
    float factor = rsqrtf(warp_sum(sum) / static_cast<float>(args.channels) + args.epsilon);
    const float *in = row_of(args.in, this_row());
    float *out = row_of(args.out, this_row());
    for_each_loaded(
        first_column(), args.out.width, column_step(),
        [&](int i) { return in[i] * factor * args.weight[i]; },
        [&](int i, float value) { out[i] = value; });
}

} // namespace

cudaError_t gpu_preload_scaling() {
    return preload(scale, sum_squares, spread_norm);
}

cudaError_t gpu_scale(const scale_args *args, int rows, const gpu_queue *queue) {
    return launch_early_on_rows(scale, rows, args->out.width, *queue, *args);
}

cudaError_t gpu_squares(const squares_args *args, int rows, const gpu_queue *queue) {
    dim3 grid(rows, DIVIDE_UP(args->out.width, HEADS_IN_BLOCK));
    return launch_early(sum_squares, grid, BLOCK_THREADS, 0, *queue, *args);
}

cudaError_t gpu_spread_norm(const spread_norm_args *args, int rows, const gpu_queue *queue) {
    return launch_early_on_rows(spread_norm, rows, args->out.width, *queue, *args);
}
