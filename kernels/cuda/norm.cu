/* RMS norm, of a value or of the sum of two: one block for each run of channels in each row. */
#include "common.cuh"

namespace {

constexpr int NORM_THREADS = 1024;
constexpr int HELD = 8; /* channels that a thread keeps in registers; it reads any more twice */

/* The input is a + b, or a alone if b has no data. */
template <class B>
__global__ void __launch_bounds__(NORM_THREADS, 1)
    rms_norm(norm_args args, activation a, activation b, void *rounded, bool pdl) {
    int row = this_row();
    int threads = static_cast<int>(blockDim.x);
    int end = static_cast<int>(blockIdx.y + 1) * args.group;
    int first = end - args.group + static_cast<int>(threadIdx.x);
    auto input = [&](int i) {
        return row_of(a, row)[i] + (b.data ? static_cast<float>(row_as<B>(b, row)[i]) : 0.0F);
    };

    float gains[HELD];
#pragma unroll
    for (int j = 0; j < HELD; j++)
        gains[j] = args.weight[MIN(first + j * threads, end - 1)];
    await_prior_kernel(pdl);
    float held[HELD];
#pragma unroll
    for (int j = 0; j < HELD; j++)
        held[j] = first + j * threads < end ? input(first + j * threads) : 0.0F;
    float squares = 0.0F;
#pragma unroll
    for (float value : held)
        squares += value * value;
    for (int i = first + HELD * threads; i < end; i += threads)
        squares += input(i) * input(i);
    float scale = rsqrtf(block_sum(squares) / static_cast<float>(args.group) + args.epsilon);

    auto output = [&](int i, float value, float gain) {
        if (b.data)
            row_of(args.in, row)[i] = value;
        store_result(args.out, rounded, row, i, value * scale * gain);
    };
#pragma unroll
    for (int j = 0; j < HELD; j++)
        if (first + j * threads < end)
            output(first + j * threads, held[j], gains[j]);
    for (int i = first + HELD * threads; i < end; i += threads)
        output(i, input(i), args.weight[i]);
    if (blockIdx.y == 0 && threadIdx.x < ROW_PADDING)
        store_result(args.out, rounded, row, args.out.width + this_lane(), 0.0F);
}

} // namespace

cudaError_t gpu_preload_norm() {
    return preload(rms_norm<float>, rms_norm<bf16>);
}

cudaError_t gpu_norm(const norm_args *args, const add_args *sum, dtype b_type, void *rounded,
                     int rows, const gpu_queue *queue) {
    dim3 grid(rows, args->out.width / args->group);
    int threads = MIN(NORM_THREADS, ROUND_UP(DIVIDE_UP(args->group, HELD), WARP_SIZE));
    return launch_early(b_type == DTYPE_BF16 ? rms_norm<bf16> : rms_norm<float>, grid, threads, 0,
                        *queue, *args, sum ? sum->a : args->in, sum ? sum->b : activation{},
                        rounded);
}
