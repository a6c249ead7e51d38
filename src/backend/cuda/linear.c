#include "linear.h"

#include "wait.h"

static size_t rounded_bytes(const step_limits *limits, int rows) {
    size_t values = (size_t)rows * (size_t)padded_columns(MAX(limits->linear_columns, 1));
    return ROUND_UP(values * sizeof(uint16_t), DEVICE_ALIGNMENT);
}

/* A float for each 8 columns of each row at most, so this is plenty. */
static size_t squares_bytes(const step_limits *limits) {
    return rounded_bytes(limits, PRODUCT_ROWS);
}

size_t operand_bytes(const step_limits *limits) {
    return 2 * squares_bytes(limits) + rounded_bytes(limits, PRODUCT_ROWS) +
           rounded_bytes(limits, MAX(limits->rows, limits->outputs));
}

void place_operands(gpu_rank *self, char *memory) {
    for (size_t i = 0; i < COUNT_OF(self->operands); i++, memory += squares_bytes(&self->limits))
        self->operands[i].squares = (float *)memory;
    self->operands[1].values = memory;
    self->operands[0].values = memory + rounded_bytes(&self->limits, PRODUCT_ROWS);
}

/* out = in x weight^T, plus out if `accumulate`. cuBLAS is column-major, so it sees
 * out^T = weight x in^T. Both operands' padding is zero, and keeps the depth aligned. An `out`
 * that is not aligned to 16 bytes only costs speed. */
static bool multiply(gpu_rank *self, const matrix *weight, const void *in, activation out, int rows,
                     bool accumulate, infer_error *error) {
    const float alpha = 1;
    const float beta = accumulate ? 1 : 0;
    int depth = padded_columns(weight->columns);
    return CUBLAS_OK(cublasGemmEx(self->cublas, CUBLAS_OP_T, CUBLAS_OP_N, out.width, rows, depth,
                                  &alpha, weight->data, CUDA_R_16BF, depth, in, CUDA_R_16BF, depth,
                                  &beta, out.data, CUDA_R_32F, out.stride, CUBLAS_COMPUTE_32F,
                                  CUBLAS_GEMM_DEFAULT));
}

bool warm_up_cublas(gpu_rank *self, infer_error *error) {
    enum { SIDE = 64, AREA = SIDE * SIDE };
    matrix zeros = {self->scratch, SIDE, SIDE, DTYPE_BF16};
    activation out = {(float *)self->scratch + AREA, SIDE, SIDE};
    return RANK_OK(cudaMemsetAsync(zeros.data, 0, AREA * sizeof(uint16_t), self->stream)) &&
           multiply(self, &zeros, zeros.data, out, 1, false, error) &&
           multiply(self, &zeros, zeros.data, out, SIDE, false, error) &&
           wait_for_stream(self, error);
}

bool run_linear(gpu_rank *self, const linear_args *args, const void *rounded, int rows,
                infer_error *error) {
    if (args->weight.type != DTYPE_BF16)
        return FAIL(error, INFER_ERROR_UNSUPPORTED, "a GPU multiplies BF16 matrices, not %s",
                    dtype_name(args->weight.type));
    bool empty = args->weight.columns == 0;
    if ((args->bias || empty) && !RANK_OK(gpu_fill_rows(args->out, args->bias, rows, self->stream)))
        return false;
    if (empty)
        return true;
    void *spare = self->operands[0].values;
    return (rounded || RANK_OK(gpu_round_rows(args->in, spare, rows, self->stream))) &&
           multiply(self, &args->weight, rounded ? rounded : spare, args->out, rows,
                    args->bias != NULL, error);
}

static product_ending ending_of(const call *ending) {
    if (!ending)
        return PRODUCT_ALONE;
    if (ending->kind == OP_ADD)
        return PRODUCT_ADD;
    return ending->kind == OP_SWIGLU ? PRODUCT_SWIGLU : PRODUCT_RELU2;
}

bool run_product(gpu_rank *self, const linear_args *args, const product_chain *chain, operand *held,
                 int rows, infer_error *error) {
    /* The chain's output may reuse the input's memory, which other blocks still read. */
    bool overwrites =
        (chain->norm || !chain->feeds_product) && may_overlap(args->in, chain->out, rows);
    if (!held->values && (overwrites || !gpu_product_reads(args->in, rows))) {
        *held = self->operands[0];
        if (!RANK_OK(gpu_round_rows(args->in, held->values, rows, self->stream)))
            return false;
    }
    product_args product = {
        .in = args->in,
        .rounded_in = *held,
        .weight = args->weight,
        .bias = args->bias,
        .ending = ending_of(chain->ending),
        .residual = chain->residual,
        .out = chain->out,
    };
    if (chain->feeds_product)
        product.rounded_out = self->operands[held->values == self->operands[0].values];
    if (chain->norm) {
        product.gain = chain->norm->weight;
        product.rounded_out.epsilon = chain->norm->epsilon;
    }
    bool launched = RANK_OK(gpu_product(&product, rows, &self->queue));
    *held = product.rounded_out;
    return launched;
}
