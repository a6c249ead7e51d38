/* What the matmuls for a few rows share, whatever their weights are made of. A block takes some
 * rows of the weights, its "slots". Its warps share out the columns, and it then adds up their sums
 * and does the epilogue. */
#pragma once

#include "common.cuh"

constexpr int MOST_MATMUL_WARPS = 16;

struct slot_place {
    int channel;    /* of the result, and perhaps past its end */
    int weight_row; /* always valid */

    /* A gate and its up projection take adjacent slots. */
    __device__ slot_place(const small_matmul_args &args, int slot) {
        bool gated = args.epilogue == EPILOGUE_GATED;
        channel = gated ? slot / 2 : slot;
        weight_row = MIN(channel, args.out.width - 1) + (gated ? slot % 2 * args.out.width : 0);
    }
};

/* The RMS norm's scale for each input row, from the sums of squares that the previous kernel
 * left. */
__device__ __forceinline__ void find_scales(const small_matmul_args &args, int rows,
                                            float *scales) {
    const matmul_input &in = args.rounded_in;
    for (int row = this_warp(); row < rows; row += block_warps()) {
        float squares = 0.0F;
#pragma unroll 8
        for (int part = this_lane(); part < in.parts; part += WARP_SIZE)
            squares += in.squares[row * in.parts + part];
        float mean = warp_sum(squares) / static_cast<float>(args.weight.columns);
        if (this_lane() == 0)
            scales[row] = rsqrtf(mean + in.epsilon);
    }
}

/* One slot of one row, and what its result needs besides the sum. */
template <int SLOTS> struct result_item {
    int row, channel;
    float bias = 0.0F, residual = 0.0F, gain = 1.0F;

    __device__ __forceinline__ result_item(const small_matmul_args &args, int rows, int index)
        : row(index / SLOTS) {
        slot_place place(args, static_cast<int>(blockIdx.x) * SLOTS + index % SLOTS);
        channel = place.channel;
        if (row >= rows || channel >= args.out.width)
            return;
        if (args.bias)
            bias = args.bias[place.weight_row];
        if (args.epilogue == EPILOGUE_ADD)
            residual = row_of(args.residual, row)[channel];
        if (args.gain)
            gain = args.gain[channel];
    }

    /* The whole warp calls this. */
    __device__ __forceinline__ void finish(const small_matmul_args &args, int rows,
                                           float sum) const {
        float value = sum + bias + residual;
        if (args.epilogue == EPILOGUE_GATED)
            value = pointwise_value(args.fn, value, __shfl_xor_sync(FULL_WARP, value, 1));
        else if (args.epilogue == EPILOGUE_UNGATED)
            value = pointwise_value(args.fn, value, value);
        if (args.gain) {
            float squares = warp_sum<SLOTS>(channel < args.out.width ? value * value : 0.0F);
            if (row < rows && this_lane() % SLOTS == 0)
                args.rounded_out.squares[row * gridDim.x + blockIdx.x] = squares;
        }
        if (row >= rows || (args.epilogue == EPILOGUE_GATED && this_lane() % 2 == 1))
            return;
        if (args.gain)
            store_result(args.out, nullptr, row, channel, value);
        store_result(args.out, args.rounded_out.values, row, channel, value * gain);
    }
};

/* `warp` has started on its weights. Its write_sums fills [rows][SLOTS]. */
template <int SLOTS, class Warp>
__device__ __forceinline__ void run_matmul_block(const small_matmul_args &args, int rows,
                                                 Warp &warp, bool pdl) {
    DYN_SHARED(float, sums); /* [warps][rows][SLOTS] */
    SHARED(float, scales, [SMALL_MATMUL_ROWS]);
    await_prior_kernel(pdl);
    int items = rows * SLOTS;
    int index = static_cast<int>(threadIdx.x);
    result_item<SLOTS> item(args, rows, index); /* early, to hide its loads */
    bool scaled = args.rounded_in.parts > 0;
    if (scaled)
        find_scales(args, rows, scales);
    warp.multiply(args, rows);
    warp.write_sums(sums + static_cast<size_t>(this_warp()) * items, rows);
    __syncthreads();

    while (index - this_lane() < items) {
        float sum = 0.0F;
        for (int from = 0; index < items && from < block_warps(); from++)
            sum += sums[from * items + index];
        item.finish(args, rows, scaled && index < items ? sum * scales[item.row] : sum);
        index += static_cast<int>(blockDim.x);
        item = result_item<SLOTS>(args, rows, index);
    }
}

inline int count_blocks(const small_matmul_args &args, int slots) {
    return DIVIDE_UP(padded_columns(args.out.width) * (args.epilogue == EPILOGUE_GATED ? 2 : 1),
                     slots);
}

/* The fewer the blocks, the more warps each needs to keep enough loads in flight. */
inline int count_warps(int blocks, int chunks, const tile_sizes &sizes) {
    int warps = sizes.matmul_least_warps;
    while (warps < MOST_MATMUL_WARPS && 2 * warps * blocks <= sizes.matmul_grid_warps)
        warps *= 2;
    return MIN(warps, chunks);
}

/* It also sets args.rounded_out.parts. A warp takes one of a row's `chunks` at a time. */
struct matmul_grid {
    int blocks, threads;
    size_t shared_bytes;

    matmul_grid(small_matmul_args &args, int rows, int slots, int chunks, const tile_sizes &sizes)
        : blocks(count_blocks(args, slots)),
          threads(count_warps(blocks, chunks, sizes) * WARP_SIZE),
          shared_bytes(sizeof(float) * (threads / WARP_SIZE) * rows * slots) {
        args.rounded_out.parts = args.gain ? blocks : 0;
    }
};
