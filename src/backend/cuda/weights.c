#include "weights.h"

#include <nvtx3/nvToolsExt.h>

#include "rank.h"

dtype cuda_matrix_type(dtype stored) {
    (void)stored;
    return DTYPE_BF16;
}

static size_t row_pitch(const matrix *shape) {
    return (size_t)padded_columns(shape->columns) * dtype_size(shape->type);
}

size_t cuda_matrix_bytes(const matrix *shape) {
    return (size_t)shape->rows * row_pitch(shape);
}

static bool load_rows(gpu_rank *self, const matrix *to, infer_range rows, host_rows from,
                      infer_error *error) {
    size_t element_bytes = dtype_size(from.type);
    size_t row_count = (size_t)(rows.end - rows.first);
    byte_rows source = {from.data, (size_t)to->columns * element_bytes, from.stride};
    size_t bytes = row_count * source.row_bytes;
    if (bytes == 0)
        return true;
    matrix block = *to;
    block.data = (char *)to->data + (size_t)rows.first * row_pitch(to);

    bool padded = padded_columns(to->columns) != to->columns;
    if (!padded && from.type == to->type)
        return upload(self, block.data, source, bytes, error);
    if (padded && !RANK_OK(cudaMemsetAsync(block.data, 0, row_count * row_pitch(to), self->stream)))
        return false;
    for (size_t done = 0; done < bytes; done += TRANSFER_BYTES) {
        size_t size = MIN(TRANSFER_BYTES, bytes - done);
        if (!upload_part(self, self->scratch, source, done, size, error) ||
            !RANK_OK(gpu_store_weights(block, done / element_bytes, self->scratch, from.type,
                                       (int)(size / element_bytes), self->stream)))
            return false;
    }
    return true;
}

bool cuda_load_rows(device *handle, const matrix *to, infer_range rows, host_rows from,
                    infer_error *error) {
    nvtxRangePushA("load");
    bool loaded = load_rows(handle, to, rows, from, error);
    nvtxRangePop();
    return loaded;
}

bool cuda_randomize_rows(device *handle, const matrix *to, infer_range rows, random_block from,
                         infer_error *error) {
    gpu_rank *self = handle;
    return rows.first == rows.end || to->columns == 0 ||
           RANK_OK(gpu_randomize(*to, rows, from, self->stream));
}
