/* A block multiplies a tile of BF16 input rows by some rows of a BF16 matrix, on tensor cores,
 * through a pipeline of asynchronous copies.
 *
 * Each result is one chain of MMAs, which take the columns in order. So its bits depend on neither
 * the block's shape nor its place in the tile, and --deterministic relies on that. */
#pragma once

#include "common.cuh"

constexpr int FRAGMENT = 16;     /* the input rows in an operand of mma_bf16 */
constexpr int BUFFER_CHUNKS = 8; /* pieces of 16 bytes of each row, in one shared-memory buffer */

/* The warps form a grid. The tile's fragments are dealt among its WARPS_DOWN rows. The block's
 * weights are two sides of SIDE_ROWS each, and a warp takes the same FRAGMENT rows of both. */
template <int WARPS_DOWN_, int WARPS_ACROSS_, int FRAGMENTS_, int BUFFERS_> struct block_shape {
    static constexpr int WARPS_DOWN = WARPS_DOWN_;
    static constexpr int WARPS_ACROSS = WARPS_ACROSS_;
    static constexpr int FRAGMENTS = FRAGMENTS_; /* for each warp */
    static constexpr int BUFFERS = BUFFERS_;
    static constexpr int THREADS = WARPS_DOWN * WARPS_ACROSS * WARP_SIZE;
    static constexpr int INPUT_ROWS = WARPS_DOWN * FRAGMENTS * FRAGMENT;
    static constexpr int SIDE_ROWS = WARPS_ACROSS * FRAGMENT;
    /* A buffer has the input's rows, then the weights' first side, then their second. */
    static constexpr int ROWS = INPUT_ROWS + 2 * SIDE_ROWS;
    static constexpr int ROWS_AT_ONCE = THREADS / BUFFER_CHUNKS;
    using buffer = uint4[ROWS][BUFFER_CHUNKS];
    static constexpr int SHARED_BYTES = BUFFERS * sizeof(buffer);

    /* The first input row of one of this warp's fragments. */
    __device__ __forceinline__ static int first_input(int fragment) {
        return (fragment * WARPS_DOWN + this_warp() / WARPS_ACROSS) * FRAGMENT;
    }

    /* This warp's first row of each side. */
    __device__ __forceinline__ static int first_weight() {
        return this_warp() % WARPS_ACROSS * FRAGMENT;
    }
};

using heavy_shape = block_shape<2, 4, 4, 3>; /* bound by arithmetic */

/* The swizzle spreads ldmatrix's eight rows over all the banks. */
template <class Buffer>
__device__ __forceinline__ uint4 *chunk_at(Buffer &buffer, int row, int chunk) {
    return &buffer[row][chunk ^ row % BUFFER_CHUNKS];
}

/* A thread's share of the copies: one chunk of every ROWS_AT_ONCE-th row. */
template <class Shape> struct buffer_loader {
    static constexpr int COPIES = Shape::ROWS / Shape::ROWS_AT_ONCE;
    static constexpr int INPUT_COPIES = Shape::INPUT_ROWS / Shape::ROWS_AT_ONCE;

    const uint4 *inputs, *weights;
    int chunks;          /* in a whole row */
    int offsets[COPIES]; /* of its rows; -1 past the tile's last, whose results go unused */

    __device__ __forceinline__ static int buffer_row(int copy) {
        return copy * Shape::ROWS_AT_ONCE + static_cast<int>(threadIdx.x) / BUFFER_CHUNKS;
    }

    /* The tile has `count` rows. input_row(i) and weight_row(side, i) say where they all are. */
    template <class InputRow, class WeightRow>
    __device__ __forceinline__ void set_rows(int count, InputRow input_row, WeightRow weight_row) {
#pragma unroll
        for (int copy = 0; copy < COPIES; copy++) {
            int row = buffer_row(copy);
            int weight = row - Shape::INPUT_ROWS;
            if (copy < INPUT_COPIES)
                offsets[copy] = row < count ? input_row(row) * chunks : -1;
            else
                offsets[copy] =
                    weight_row(weight / Shape::SIDE_ROWS, weight % Shape::SIDE_ROWS) * chunks;
        }
    }

    __device__ __forceinline__ void start_inputs(typename Shape::buffer *buffers, int step) const {
        start<0, INPUT_COPIES>(inputs, buffers, step);
    }

    __device__ __forceinline__ void start_weights(typename Shape::buffer *buffers, int step) const {
        start<INPUT_COPIES, COPIES>(weights, buffers, step);
    }

    /* Past the last step it starts nothing. */
    template <int FIRST_COPY, int END_COPY>
    __device__ __forceinline__ void start(const uint4 *source, typename Shape::buffer *buffers,
                                          int step) const {
        int within = static_cast<int>(threadIdx.x) % BUFFER_CHUNKS;
        int chunk = step * BUFFER_CHUNKS + within;
        if (step * BUFFER_CHUNKS >= chunks)
            return;
#pragma unroll
        for (int copy = FIRST_COPY; copy < END_COPY; copy++)
            if (copy >= INPUT_COPIES || offsets[copy] >= 0)
                cp_async16(chunk_at(buffers[step % Shape::BUFFERS], buffer_row(copy), within),
                           source + (offsets[copy] + min(chunk, chunks - 1)), chunk < chunks);
    }
};

/* A warp's sums: [fragment][side][first or last 8 weight rows][as mma_bf16 has them]. */
template <class Shape> using warp_tile = float[Shape::FRAGMENTS][2][2][4];

/* It leaves out the fragments past the tile's rows. Each number of them has code of its own,
 * in which no branch keeps the loads from running ahead. */
template <class Shape, int FRAGMENTS = Shape::FRAGMENTS>
__device__ __forceinline__ void multiply_buffer(typename Shape::buffer &buffer, int rows,
                                                warp_tile<Shape> &sums) {
    if (Shape::first_input(FRAGMENTS - 1) >= rows) {
        if constexpr (FRAGMENTS > 1)
            multiply_buffer<Shape, FRAGMENTS - 1>(buffer, rows, sums);
        return;
    }
    int lane = this_lane();
    int weight_row = Shape::INPUT_ROWS + Shape::first_weight() + lane / 16 * 8 + lane % 8;
#pragma unroll 2 /* any more would spill */
    for (int chunk = 0; chunk < BUFFER_CHUNKS; chunk += 2) {
        uint32_t b[2][4];
        ldmatrix_x4(b[0], chunk_at(buffer, weight_row, chunk + lane / 8 % 2));
        ldmatrix_x4(b[1], chunk_at(buffer, weight_row + Shape::SIDE_ROWS, chunk + lane / 8 % 2));
#pragma unroll
        for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
            int first_input = Shape::first_input(fragment);
            uint32_t a[4];
            ldmatrix_x4(a, chunk_at(buffer, first_input + lane % 16, chunk + lane / 16));
#pragma unroll
            for (int side = 0; side < 2; side++) {
                mma_bf16(sums[fragment][side][0], a, b[side][0], b[side][1]);
                mma_bf16(sums[fragment][side][1], a, b[side][2], b[side][3]);
            }
        }
    }
}

/* It starts on the weights, and then calls await_prior_kernel. Every step commits a group, even an
 * empty one, so that every wait counts the same number of groups. */
template <class Shape>
__device__ __forceinline__ void multiply_tile(const buffer_loader<Shape> &loader, int rows,
                                              warp_tile<Shape> &sums, bool pdl) {
    DYN_SHARED(uint4, memory);
    auto *buffers = reinterpret_cast<typename Shape::buffer *>(memory);
#pragma unroll
    for (int step = 0; step < Shape::BUFFERS - 1; step++)
        loader.start_weights(buffers, step);
    await_prior_kernel(pdl);
#pragma unroll
    for (int step = 0; step < Shape::BUFFERS - 1; step++) {
        loader.start_inputs(buffers, step);
        cp_async_commit();
    }
    for (int step = 0; step * BUFFER_CHUNKS < loader.chunks; step++) {
        cp_async_wait<Shape::BUFFERS - 2>();
        __syncthreads(); /* this buffer is full, and every warp has left the one before */
        loader.start_inputs(buffers, step + Shape::BUFFERS - 1);
        loader.start_weights(buffers, step + Shape::BUFFERS - 1);
        cp_async_commit();
        multiply_buffer<Shape>(buffers[step % Shape::BUFFERS], rows, sums);
    }
}

/* Stores two adjacent channels of a result, in one piece where it can. */
__device__ __forceinline__ void store_two(float *result, int width, int channel, float first,
                                          float second) {
    if (channel + 1 < width && reinterpret_cast<uintptr_t>(result) % sizeof(float2) == 0) {
        *reinterpret_cast<float2 *>(result + channel) = make_float2(first, second);
        return;
    }
    if (channel < width)
        result[channel] = first;
    if (channel + 1 < width)
        result[channel + 1] = second;
}
