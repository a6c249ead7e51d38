/* Fills matrices, from a checkpoint's values or with random ones. */
#include "common.cuh"

namespace {

__device__ void store_weight(matrix to, size_t row, size_t column, float value) {
    size_t index = row * padded_columns(to.columns) + column;
    if (to.format.element == DTYPE_BF16)
        static_cast<bf16 *>(to.data)[index] = __float2bfloat16(value);
    else
        static_cast<float *>(to.data)[index] = value;
}

__global__ void store_weights(matrix to, size_t first, const void *values, dtype type, int count) {
    for (int i = first_column(); i < count; i += column_step())
        store_weight(to, (first + i) / to.columns, (first + i) % to.columns,
                     dtype_load(type, values, i));
}

__global__ void widen(matrix to, weight_view from) {
    for (int column = first_column(); column < padded_columns(to.columns); column += column_step())
        store_weight(to, this_row(), column,
                     column < to.columns ? view_value(&from, this_row(), column) : 0.0F);
}

__global__ void randomize(matrix to, int first_row, random_block from) {
    for (int column = first_column(); column < padded_columns(to.columns); column += column_step())
        store_weight(to, first_row + this_row(), column,
                     column < to.columns ? random_weight(from, this_row(), column) : 0.0F);
}

} // namespace

cudaError_t gpu_preload_weights() {
    return preload(store_weights, widen, randomize);
}

cudaError_t gpu_store_weights(matrix to, size_t first, const void *values, dtype type, int count,
                              cudaStream_t stream) {
    return launch_on_rows(store_weights, 1, count, stream, to, first, values, type, count);
}

cudaError_t gpu_widen(matrix to, const weight_view *from, cudaStream_t stream) {
    return launch_on_rows(widen, to.rows, to.columns, stream, to, *from);
}

cudaError_t gpu_randomize(matrix to, infer_range rows, random_block from, cudaStream_t stream) {
    return launch_on_rows(randomize, rows.end - rows.first, to.columns, stream, to, rows.first,
                          from);
}
