/* How a GPU holds a quantized matrix, and the entry points of the kernels that read one. Experts
 * come through kernels.h, whatever their formats. */
#pragma once

#include "base/numbers.h"
#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Four lanes load 64 bytes of a row's codes at a time: a "step". */
enum { STEP_BYTES = 64, PLANE_ALIGNMENT = 16 };

/* Its planes, one after the other. The codes come first, in rows of whole steps, shuffled as
 * codes.cuh says. The other planes are as format.h has them, with no gaps between their rows. */
typedef struct {
    char *data;
    weight_format format;
    int rows, columns;
    int code_bits, scale_size;
    int block_shift;                         /* the least power of two that a block fits in */
    unsigned pitch, blocks;                  /* in a row: the bytes of its codes, and its blocks */
    size_t scales, zeros, row_scales, index; /* where they start */
    size_t bytes;
} packed_matrix;

static inline packed_matrix packed_of(const matrix *held) {
    weight_format format = held->format;
    size_t rows = (size_t)held->rows;
    packed_matrix m;
    m.data = (char *)held->data;
    m.format = format;
    m.rows = held->rows;
    m.columns = held->columns;
    m.code_bits = (int)dtype_traits_of(format.element).bits;
    m.scale_size = (int)dtype_size(format.scale);
    for (m.block_shift = 0; 1 << m.block_shift < format.block;)
        m.block_shift++;
    m.pitch = (unsigned)ROUND_UP(dtype_bytes(format.element, (size_t)m.columns), STEP_BYTES);
    m.blocks = (unsigned)format_blocks(format, m.columns);
    m.scales = rows * m.pitch;
    m.zeros = m.scales + rows * m.blocks * (size_t)m.scale_size;
    /* Kernels may read one byte past the scales. */
    m.row_scales = ROUND_UP(m.zeros + rows * m.blocks * format.zeros + 1, PLANE_ALIGNMENT);
    m.index = ROUND_UP(m.row_scales + rows * sizeof(float) * format.row_scales, PLANE_ALIGNMENT);
    m.bytes = m.index + (format.indexed_blocks ? sizeof(uint16_t) * padded_columns(m.columns) : 0);
    return m;
}

cudaError_t gpu_preload_packing(void);
cudaError_t gpu_preload_quantized_matmul(void);
cudaError_t gpu_preload_quantized_experts(void);
cudaError_t gpu_preload_quantized_tiles(void);

/* ---- packing.cu ---- */

/* Fills `rows` of every plane but the index, from a view of device memory that starts at row and
 * column 0. */
cudaError_t gpu_pack(const matrix *to, infer_range rows, const weight_view *from,
                     cudaStream_t stream);
/* Fills a BF16 matrix, padding included, with the rows from `first_row` on. */
cudaError_t gpu_unpack(matrix to, const matrix *from, int first_row, cudaStream_t stream);
cudaError_t gpu_embed_quantized(const embed_args *args, const int32_t *tokens, int rows,
                                const gpu_queue *queue);

/* ---- quantized_matmul.cu ---- */

/* As gpu_small_matmul, but the input must be rounded. */
cudaError_t gpu_quantized_matmul(small_matmul_args *args, int rows, const gpu_queue *queue);

/* ---- quantized_tiles.cu ---- */

/* A linear op of any number of rows, whose weight has some columns. Unless the queue is
 * deterministic, blocks may split the columns, as far as the scratch memory holds their sums. */
typedef struct {
    const void *in; /* a BF16 matrix */
    const float *bias;
    activation out;
    dtype out_type;
    float *scratch;
    size_t scratch_bytes;
    unsigned *arrivals; /* MOST_SPLIT_BLOCKS */
} quantized_tiles_args;

/* Whether that kernel should do it. If not, the matrix is to be widened for cuBLAS. */
bool gpu_prefers_quantized_tiles(const matrix *weight, int rows, const gpu_queue *queue);
cudaError_t gpu_quantized_tiles(const quantized_tiles_args *args, const matrix *weight, int rows,
                                const gpu_queue *queue);

#ifdef __cplusplus
}
#endif
