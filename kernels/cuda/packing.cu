/* Packs a quantized matrix as it loads, and reads whole rows of it back. */
#include "codes.cuh"

namespace {

__device__ void copy_row(char *to, size_t row, plane from, int bytes) {
    const char *source = plane_row(from, this_row());
    for (int i = first_column(); i < bytes; i += column_step())
        to[row * bytes + i] = source[i];
}

__device__ void pack_codes(const packed_matrix &to, char *row, const char *from) {
    int bits = to.code_bits;
    int word_codes = 32 / bits;
    for (int word = first_column(); word < static_cast<int>(to.pitch / 4); word += column_step()) {
        int first = word * word_codes;
        uint32_t packed = 0;
        for (int i = 0; i < min(word_codes, to.columns - first); i++) {
            uint32_t code =
                bits == 4 ? load_nibble(from, first + i) : load_at<uint8_t>(from, first + i);
            packed |= code << place_in_word(bits, i);
        }
        *reinterpret_cast<uint32_t *>(row + place_of_eight(bits, first) + first % LANE_CODES) =
            packed;
    }
}

/* A block for each row. */
__global__ void pack(packed_matrix to, int first_row, weight_view from) {
    size_t row = first_row + this_row();
    int blocks = static_cast<int>(to.blocks);
    pack_codes(to, to.data + row * to.pitch, plane_row(from.elements, this_row()));
    copy_row(to.data + to.scales, row, from.scales, blocks * to.scale_size);
    if (to.format.zeros)
        copy_row(to.data + to.zeros, row, from.zeros, blocks);
    if (to.format.row_scales)
        copy_row(to.data + to.row_scales, row, from.row_scales, sizeof(float));
}

template <int BLOCKS> __global__ void unpack(uint4 *to, packed_matrix from, int first_row) {
    int length = padded_columns(from.columns) / LANE_CODES;
    to += static_cast<size_t>(this_row()) * length;
    for (int i = first_column(); i < length; i += column_step()) {
        float values[LANE_CODES];
        load_eight<BLOCKS>(from, from.data, first_row + this_row(), i * LANE_CODES, values);
        to[i] = round_eight(values);
    }
}

__global__ void embed_quantized(embed_args args, packed_matrix table, const int32_t *tokens,
                                bool pdl) {
    await_prior_kernel(pdl);
    int entry = batch_token(tokens[this_row()], args.sampled) - args.first_token;
    float *out = row_of(args.out, this_row());
    for (int first = first_column() * LANE_CODES; first < args.out.width;
         first += column_step() * LANE_CODES) {
        float values[LANE_CODES] = {};
        if (entry >= 0 && entry < table.rows)
            load_eight<LANE_CODES>(table, table.data, entry, first, values);
#pragma unroll
        for (int i = 0; i < LANE_CODES; i++)
            if (first + i < args.out.width)
                out[first + i] = values[i];
    }
}

} // namespace

cudaError_t gpu_preload_packing() {
    return preload(pack, unpack<1>, unpack<LANE_CODES>, embed_quantized);
}

cudaError_t gpu_pack(const matrix *to, infer_range rows, const weight_view *from,
                     cudaStream_t stream) {
    packed_matrix packed = packed_of(to);
    int threads = threads_for(static_cast<int>(packed.pitch / sizeof(uint32_t)), BLOCK_THREADS);
    return launch(pack, rows.end - rows.first, threads, 0, stream, packed, rows.first, *from);
}

cudaError_t gpu_unpack(matrix to, const matrix *from, int first_row, cudaStream_t stream) {
    bool one_block = !from->format.indexed_blocks && from->format.block % LANE_CODES == 0;
    return launch_on_rows(one_block ? unpack<1> : unpack<LANE_CODES>, to.rows,
                          DIVIDE_UP(to.columns, LANE_CODES), stream, static_cast<uint4 *>(to.data),
                          packed_of(from), first_row);
}

cudaError_t gpu_embed_quantized(const embed_args *args, const int32_t *tokens, int rows,
                                const gpu_queue *queue) {
    /* A thread takes eight columns, not the usual four. */
    return launch_early_on_rows(embed_quantized, rows, DIVIDE_UP(args->out.width, 2), *queue, *args,
                                packed_of(&args->table), tokens);
}
