/* Small matmuls with quantized weights. */
#include "decoders.cuh"
#include "small_matmul.cuh"

namespace {

static_assert(EXACT_ROWS <= MMA_COLUMNS, "more rows take two tiles");

/* Two tiles need more registers than a full block leaves. */
template <int TILES> constexpr int MOST_WARPS = TILES == 1 ? MOST_MATMUL_WARPS : 8;

template <class Decoder, int TILES> struct quantized_warp {
    static constexpr int SLOTS = TILES * TILE_SLOTS;

    const packed_matrix &weight;
    streamed_product<Decoder, TILES> product;

    __device__ __forceinline__ static int slot_of(int tile, int side) {
        return tile * TILE_SLOTS + side * (TILE_SLOTS / 2) + this_lane() / ROW_LANES;
    }

    __device__ __forceinline__ quantized_warp(const small_matmul_args &args, const packed_matrix &m)
        : weight(m) {
        product.start(m, m.data, this_warp(), [&](int tile, int side) {
            return slot_place(args, static_cast<int>(blockIdx.x) * SLOTS + slot_of(tile, side))
                .weight_row;
        });
    }

    __device__ __forceinline__ void multiply(const small_matmul_args &args, int rows) {
        product.finish(weight, args.rounded_in.values, rows, block_warps());
    }

    __device__ __forceinline__ void write_sums(float *out, int rows) const {
#pragma unroll
        for (int i = 0; i < TILES * TILES * 4; i++) {
            int tile = i / 4 / TILES;
            int group = i / 4 % TILES;
            int row = group * MMA_COLUMNS + this_lane() % ROW_LANES * 2 + i % 2;
            if (row < rows)
                out[row * SLOTS + slot_of(tile, i % 4 / 2)] = product.sums[tile][group][i % 4];
        }
    }
};

template <class Decoder, int TILES>
__global__ void __launch_bounds__(MOST_WARPS<TILES> *WARP_SIZE, 1)
    quantized_matmul(small_matmul_args args, packed_matrix weight, int rows, bool pdl) {
    quantized_warp<Decoder, TILES> warp(args, weight);
    run_matmul_block<TILES * TILE_SLOTS>(args, rows, warp, pdl);
}

template <class Decoder, int TILES>
cudaError_t launch_tiles(small_matmul_args &args, int rows, const gpu_queue &queue) {
    int chunks = streamed_product<Decoder, TILES>::chunks_in(args.weight.columns);
    matmul_grid grid(args, rows, TILES * TILE_SLOTS, MIN(chunks, MOST_WARPS<TILES>), *queue.sizes);
    return launch_early(quantized_matmul<Decoder, TILES>, grid.blocks, grid.threads,
                        grid.shared_bytes, queue, args, packed_of(&args.weight), rows);
}

} // namespace

cudaError_t gpu_preload_quantized_matmul() {
    return for_each_decoder([](auto decoder) {
        using Decoder = decltype(decoder);
        return preload(quantized_matmul<Decoder, 1>, quantized_matmul<Decoder, 2>);
    });
}

cudaError_t gpu_quantized_matmul(small_matmul_args *args, int rows, const gpu_queue *queue) {
    return with_decoder(args->weight, *queue, [&](auto decoder) {
        using Decoder = decltype(decoder);
        return rows <= MMA_COLUMNS ? launch_tiles<Decoder, 1>(*args, rows, *queue)
                                   : launch_tiles<Decoder, 2>(*args, rows, *queue);
    });
}
