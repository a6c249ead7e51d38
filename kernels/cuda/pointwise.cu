/* Ops that make each output from one element of each input. */
#include "common.cuh"

namespace {

__global__ void embed(embed_args args, weight_view table, const int32_t *tokens, bool pdl) {
    await_prior_kernel(pdl);
    int token = tokens[this_row()];
    int entry = batch_token(token, args.sampled) - args.first_token;
    bool held = entry >= 0 && entry < args.table.rows;
    float *out = row_of(args.out, this_row());
    for (int column = first_column(); column < args.out.width; column += column_step())
        out[column] = held ? view_value(&table, entry, column) : 0.0F;
}

/* All the loads come first, so that they are in flight together. */
template <class In> __global__ void pointwise(pointwise_args args, void *rounded, bool pdl) {
    await_prior_kernel(pdl);
    const In *x_row = row_as<In>(args.x, this_row());
    const In *y_row = row_as<In>(args.y, this_row());
    if (sizeof(In) == sizeof(bf16))
        y_row = x_row + (pointwise_is_gated(args.fn) ? args.x.width : 0);
    float x[COLUMNS_PER_THREAD];
    float y[COLUMNS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < COLUMNS_PER_THREAD; i++) {
        int column = MIN(first_column() + i * column_step(), args.out.width - 1);
        x[i] = static_cast<float>(x_row[column]);
        y[i] = static_cast<float>(y_row[column]);
    }
#pragma unroll
    for (int i = 0; i < COLUMNS_PER_THREAD; i++)
        store_result(args.out, rounded, this_row(), first_column() + i * column_step(),
                     pointwise_value(args.fn, x[i], y[i]));
}

template <class B> __global__ void add(add_args args, dtype out_type, bool pdl) {
    await_prior_kernel(pdl);
    const float *a = row_of(args.a, this_row());
    const B *b = row_as<B>(args.b, this_row());
    for (int column = first_column(); column < args.out.width; column += column_step())
        store_as(out_type, args.out, this_row(), column, a[column] + static_cast<float>(b[column]));
}

__global__ void select_rows(select_args args, const int32_t *output_rows, bool pdl) {
    await_prior_kernel(pdl);
    const float *in = row_of(args.in, output_rows[this_row()]);
    float *out = row_of(args.out, this_row());
    for (int column = first_column(); column < args.out.width; column += column_step())
        out[column] = in[column];
}

__global__ void fill_rows(activation rows, dtype type, const float *values, bool pdl) {
    await_prior_kernel(pdl);
    for (int column = first_column(); column < rows.width; column += column_step())
        store_as(type, rows, this_row(), column, values ? values[column] : 0.0F);
}

__global__ void round_rows(activation rows, bf16 *rounded, bool pdl) {
    await_prior_kernel(pdl);
    int columns = padded_columns(rows.width);
    const float *in = row_of(rows, this_row());
    bf16 *out = rounded + static_cast<size_t>(this_row()) * columns;
    for (int column = first_column(); column < columns; column += column_step())
        out[column] = __float2bfloat16(column < rows.width ? in[column] : 0.0F);
}

} // namespace

cudaError_t gpu_preload_pointwise() {
    return preload(embed, pointwise<float>, pointwise<bf16>, add<float>, add<bf16>, select_rows,
                   fill_rows, round_rows);
}

cudaError_t gpu_embed(const embed_args *args, const weight_view *table, const int32_t *tokens,
                      int rows, const gpu_queue *queue) {
    return launch_early_on_rows(embed, rows, args->out.width, *queue, *args, *table, tokens);
}

cudaError_t gpu_pointwise(const pointwise_args *args, dtype in_type, void *rounded, int rows,
                          const gpu_queue *queue) {
    return launch_early_on_rows(in_type == DTYPE_BF16 ? pointwise<bf16> : pointwise<float>, rows,
                                args->out.width, *queue, *args, rounded);
}

cudaError_t gpu_add(const add_args *args, dtype b_type, dtype out_type, int rows,
                    const gpu_queue *queue) {
    return launch_early_on_rows(b_type == DTYPE_BF16 ? add<bf16> : add<float>, rows,
                                args->out.width, *queue, *args, out_type);
}

cudaError_t gpu_select(const select_args *args, const int32_t *output_rows, int rows,
                       const gpu_queue *queue) {
    return launch_early_on_rows(select_rows, rows, args->out.width, *queue, *args, output_rows);
}

cudaError_t gpu_fill_rows(activation out, dtype out_type, const float *values, int rows,
                          const gpu_queue *queue) {
    return launch_early_on_rows(fill_rows, rows, out.width, *queue, out, out_type, values);
}

cudaError_t gpu_round_rows(activation in, void *out, int rows, const gpu_queue *queue) {
    return launch_early_on_rows(round_rows, rows, in.width, *queue, in, static_cast<bf16 *>(out));
}
