/* Matmuls for --deterministic, of any number of rows. cuBLAS and matmul.cu split a sum between
 * blocks or warps as suits the sizes, and this never does. */
#include "tiled_matmul.cuh"

namespace {

/* For a result that would have too few heavy blocks to fill the GPU. It has a quarter of their
 * channels, and a deep pipeline to keep as many loads in flight. */
using narrow_shape = block_shape<4, 1, 1, 8>;

template <class Shape> constexpr int BLOCK_CHANNELS = 2 * Shape::SIDE_ROWS;

template <class Shape>
__device__ __forceinline__ void store_row(const tiled_matmul_args &args, int row,
                                          const float (&sums)[2][2][4], int lower) {
    float *out = row_of(args.out, row);
    int first = static_cast<int>(blockIdx.y) * BLOCK_CHANNELS<Shape> + Shape::first_weight() +
                this_lane() % 4 * 2;
    auto before = [&](int i) { return args.accumulate && i < args.out.width ? out[i] : 0.0F; };
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int channel = first + i / 2 * Shape::SIDE_ROWS + i % 2 * MMA_COLUMNS;
        const float(&own)[4] = sums[i / 2][i % 2];
        store_two(out, args.out.width, channel, own[lower] + before(channel),
                  own[lower + 1] + before(channel + 1));
    }
}

/* The tiles of rows vary fastest, so blocks that run together share their weights through L2. */
template <class Shape>
__global__ void __launch_bounds__(Shape::THREADS, 2)
    tiled_matmul(tiled_matmul_args args, int rows, bool pdl) {
    int first_row = static_cast<int>(blockIdx.x) * Shape::INPUT_ROWS;
    int first_channel = static_cast<int>(blockIdx.y) * BLOCK_CHANNELS<Shape>;
    int count = min(rows - first_row, Shape::INPUT_ROWS);
    int last_channel = args.out.width - 1 - first_channel;
    int chunks = padded_columns(args.weight.columns) / LOAD_ELEMENTS;
    auto from_row = [&](const void *values, size_t row) {
        return static_cast<const uint4 *>(values) + row * chunks;
    };
    buffer_loader<Shape> loader = {
        from_row(args.in, first_row), from_row(args.weight.data, first_channel), chunks, {}};
    loader.set_rows(
        count, [](int i) { return i; },
        [&](int side, int i) { return min(side * Shape::SIDE_ROWS + i, last_channel); });
    await_prior_kernel(pdl); /* the kernel ahead may have widened the weights */
    warp_tile<Shape> sums = {};
    multiply_tile(loader, count, sums, pdl);
#pragma unroll
    for (int i = 0; i < 2 * Shape::FRAGMENTS; i++) {
        int row = Shape::first_input(i / 2) + i % 2 * 8 + this_lane() / 4;
        if (row < count)
            store_row<Shape>(args, first_row + row, sums[i / 2], i % 2 * 2);
    }
}

template <class Shape> dim3 grid_for(const tiled_matmul_args &args, int rows) {
    return dim3(DIVIDE_UP(rows, Shape::INPUT_ROWS),
                DIVIDE_UP(args.out.width, BLOCK_CHANNELS<Shape>));
}

template <class Shape>
cudaError_t launch_shape(const tiled_matmul_args &args, int rows, const gpu_queue &queue) {
    return launch_early(tiled_matmul<Shape>, grid_for<Shape>(args, rows), Shape::THREADS,
                        Shape::SHARED_BYTES, queue, args, rows);
}

} // namespace

cudaError_t gpu_preload_tiled_matmul() {
    static_assert(narrow_shape::SHARED_BYTES <= heavy_shape::SHARED_BYTES);
    return preload_with_shared(heavy_shape::SHARED_BYTES, tiled_matmul<heavy_shape>,
                               tiled_matmul<narrow_shape>);
}

cudaError_t gpu_tiled_matmul(const tiled_matmul_args *args, int rows, const gpu_queue *queue) {
    dim3 grid = grid_for<heavy_shape>(*args, rows);
    bool fills_gpu = static_cast<int>(grid.x * grid.y) >= queue->sizes->matmul_blocks / 2;
    return (fills_gpu ? launch_shape<heavy_shape> : launch_shape<narrow_shape>)(*args, rows,
                                                                                *queue);
}
