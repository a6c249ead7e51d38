#include "matmul.h"

#include <assert.h>

#include "cuda/quantized.h"
#include "weights.h"

enum { PIECE_ROWS = 256 };

void place_matmul_inputs(gpu_rank *self, char *memory) {
    for (size_t i = 0; i < COUNT_OF(self->matmul_inputs);
         i++, memory += squares_bytes(&self->limits))
        self->matmul_inputs[i].squares = (float *)memory;
    self->matmul_inputs[1].values = memory;
    self->matmul_inputs[0].values = memory + rounded_bytes(&self->limits, SMALL_MATMUL_ROWS);
}

/* Where a result goes. The stride is in elements. */
typedef struct {
    void *data;
    dtype type;
    int stride;
    bool accumulate;
} result_rows;

/* out = in x weight^T, plus out if `accumulate`. cuBLAS is column-major, so it sees
 * out^T = weight x in^T. Both operands' padding is zero, and keeps the depth aligned. An `out`
 * that is not aligned to 16 bytes only costs speed. */
static bool multiply(gpu_rank *self, const matrix *weight, const void *in, result_rows out,
                     int rows, infer_error *error) {
    if (self->queue.deterministic) {
        assert(out.type == DTYPE_F32);
        tiled_matmul_args tiled = {
            in, *weight, {out.data, weight->rows, out.stride}, out.accumulate};
        return RANK_OK(gpu_tiled_matmul(&tiled, rows, &self->queue));
    }
    const float alpha = 1;
    const float beta = out.accumulate ? 1 : 0;
    int depth = padded_columns(weight->columns);
    cudaDataType type = out.type == DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_32F;
    return CUBLAS_OK(cublasGemmEx(self->cublas, CUBLAS_OP_T, CUBLAS_OP_N, weight->rows, rows, depth,
                                  &alpha, weight->data, CUDA_R_16BF, depth, in, CUDA_R_16BF, depth,
                                  &beta, out.data, type, out.stride, CUBLAS_COMPUTE_32F,
                                  CUBLAS_GEMM_DEFAULT));
}

bool warm_up_cublas(gpu_rank *self, infer_error *error) {
    enum { SIDE = 64, AREA = SIDE * SIDE };
    matrix zeros = {self->scratch, SIDE, SIDE, .layout = LAYOUT_BF16};
    result_rows out = {(float *)self->scratch + AREA, DTYPE_F32, .stride = SIDE};
    return RANK_OK(cudaMemsetAsync(zeros.data, 0, AREA * sizeof(uint16_t), self->stream)) &&
           multiply(self, &zeros, zeros.data, out, 1, error) &&
           multiply(self, &zeros, zeros.data, out, SIDE, error) && wait_for_stream(self, error);
}

static bool widen(gpu_rank *self, matrix to, const matrix *from, int first_row,
                  infer_error *error) {
    if (from->layout == LAYOUT_PACKED)
        return RANK_OK(gpu_unpack(to, from, first_row, self->stream));
    weight_view view = view_from(gpu_view(from), first_row, 0);
    return RANK_OK(gpu_widen(to, &view, self->stream));
}

/* The same for any other format, whose rows are widened into the scratch memory, in pieces of about
 * one size. Those keep `out` aligned, if they can. */
static bool widen_and_multiply(gpu_rank *self, const matrix *weight, const void *in,
                               result_rows out, int rows, infer_error *error) {
    size_t row_bytes = (size_t)padded_columns(weight->columns) * sizeof(uint16_t);
    int most = (int)MIN(self->scratch_bytes / row_bytes, INT32_MAX / 2);
    int unit = most >= PIECE_ROWS && most < weight->rows ? PIECE_ROWS : 1;
    int pieces = DIVIDE_UP(weight->rows, most / unit * unit);
    int size = ROUND_UP(DIVIDE_UP(weight->rows, pieces), unit);
    for (int first = 0; first < weight->rows; first += size) {
        matrix wide = {self->scratch, MIN(size, weight->rows - first), weight->columns,
                       plain_format(DTYPE_BF16), LAYOUT_BF16};
        result_rows part = out;
        part.data = (char *)out.data + (size_t)first * dtype_size(out.type);
        if (!widen(self, wide, weight, first, error) ||
            !multiply(self, &wide, in, part, rows, error))
            return false;
    }
    return true;
}

bool run_large_matmul(gpu_rank *self, const linear_args *args, const void *rounded, dtype out_type,
                      int rows, infer_error *error) {
    const matrix *weight = &args->weight;
    if (weight->columns == 0)
        return RANK_OK(gpu_fill_rows(args->out, out_type, args->bias, rows, &self->queue));
    void *spare = self->matmul_inputs[0].values;
    const void *in = rounded ? rounded : spare;
    if (!rounded && !RANK_OK(gpu_round_rows(args->in, spare, rows, &self->queue)))
        return false;
    if (weight->layout == LAYOUT_PACKED &&
        gpu_prefers_quantized_tiles(weight, rows, &self->queue)) {
        quantized_tiles_args tiles = {in,
                                      args->bias,
                                      args->out,
                                      out_type,
                                      self->scratch,
                                      self->scratch_bytes,
                                      self->split_arrivals};
        return RANK_OK(gpu_quantized_tiles(&tiles, weight, rows, &self->queue));
    }
    if (args->bias && !RANK_OK(gpu_fill_rows(args->out, out_type, args->bias, rows, &self->queue)))
        return false;
    result_rows out = {args->out.data, out_type, args->out.stride, args->bias != NULL};
    return (weight->layout == LAYOUT_BF16 ? multiply : widen_and_multiply)(self, weight, in, out,
                                                                           rows, error);
}

bool run_small_matmul(gpu_rank *self, const linear_args *args, const matmul_chain *chain,
                      matmul_input *held, int rows, infer_error *error) {
    bool packed = args->weight.layout == LAYOUT_PACKED;
    if (!held->values && (packed || !gpu_small_matmul_reads(args->in, rows))) {
        *held = self->matmul_inputs[0];
        if (!RANK_OK(gpu_round_rows(args->in, held->values, rows, &self->queue)))
            return false;
    }
    small_matmul_args matmul = {
        .in = args->in,
        .rounded_in = *held,
        .weight = args->weight,
        .bias = args->bias,
        .epilogue = chain->epilogue,
        .fn = chain->fn,
        .residual = chain->residual,
        .out = chain->out,
    };
    if (chain->feeds_matmul)
        matmul.rounded_out = self->matmul_inputs[held->values == self->matmul_inputs[0].values];
    if (chain->norm) {
        matmul.gain = chain->norm->weight;
        matmul.rounded_out.epsilon = chain->norm->epsilon;
    }
    bool launched = packed ? RANK_OK(gpu_quantized_matmul(&matmul, rows, &self->queue))
                           : RANK_OK(gpu_small_matmul(&matmul, rows, &self->queue));
    *held = matmul.rounded_out;
    return launched;
}
