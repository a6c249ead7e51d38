/* The arithmetic and the reshuffling around a collective's copies. */
#include "common.cuh"

namespace {

__global__ void pack_piece(activation block, gather_piece piece, float *part) {
    size_t end = static_cast<size_t>(piece.rows) * block.width;
    for (int i = first_column(); i < piece.count; i += column_step()) {
        size_t element = piece.first + i;
        part[i] = element < end ? row_of(block, element / block.width)[element % block.width] : 0;
    }
}

__global__ void unpack_pieces(const float *parts, gather_piece piece, supplied_channels supplied,
                              activation out) {
    const float *part = parts + static_cast<size_t>(this_row()) * piece.count;
    infer_range channels = supplied.of_rank[this_row()];
    size_t width = channels.end - channels.first;
    for (int i = first_column(); i < piece.count; i += column_step()) {
        size_t element = piece.first + i;
        if (element < piece.rows * width)
            row_of(out, element / width)[channels.first + element % width] = part[i];
    }
}

template <class Element>
__global__ void sum_parts(const void *elements, int world, int count, void *sums) {
    const auto *parts = static_cast<const Element *>(elements);
    for (int i = first_column(); i < count; i += column_step()) {
        auto sum = static_cast<float>(parts[i]);
        for (int rank = 1; rank < world; rank++)
            sum += static_cast<float>(parts[static_cast<size_t>(rank) * count + i]);
        static_cast<Element *>(sums)[i] = static_cast<Element>(sum);
    }
}

} // namespace

cudaError_t gpu_preload_collectives() {
    return preload(pack_piece, unpack_pieces, sum_parts<float>, sum_parts<bf16>);
}

cudaError_t gpu_pack_piece(activation block, gather_piece piece, float *part, cudaStream_t stream) {
    return launch_on_rows(pack_piece, 1, piece.count, stream, block, piece, part);
}

cudaError_t gpu_unpack_pieces(const float *parts, gather_piece piece,
                              const supplied_channels *supplied, int world, activation out,
                              cudaStream_t stream) {
    return launch_on_rows(unpack_pieces, world, piece.count, stream, parts, piece, *supplied, out);
}

cudaError_t gpu_sum_parts(const void *parts, dtype type, int world, int count, void *sums,
                          cudaStream_t stream) {
    return launch_on_rows(type == DTYPE_BF16 ? sum_parts<bf16> : sum_parts<float>, 1, count, stream,
                          parts, world, count, sums);
}
