#include "weights.h"

#include <nvtx3/nvToolsExt.h>

#include "rank.h"

/* ---- Plain rows, padded as kernels.h says ---- */

static size_t row_pitch(const matrix *shape) {
    return dtype_bytes(shape->format.element, (size_t)padded_columns(shape->columns));
}

static size_t plain_bytes(const matrix *shape) {
    return (size_t)shape->rows * row_pitch(shape);
}

static weight_view plain_view(const matrix *held) {
    return (weight_view){held->format, .elements = {held->data, row_pitch(held)}};
}

static bool load_plain(gpu_rank *self, const matrix *to, infer_range rows, const weight_view *from,
                       infer_error *error) {
    dtype stored = from->format.element;
    size_t element_bytes = dtype_size(stored);
    size_t row_count = (size_t)(rows.end - rows.first);
    byte_rows source = {view_row(from, 0), (size_t)to->columns * element_bytes,
                        from->elements.stride};
    size_t bytes = row_count * source.row_bytes;
    if (bytes == 0)
        return true;
    matrix block = *to;
    block.data = (char *)to->data + (size_t)rows.first * row_pitch(to);

    bool padded = padded_columns(to->columns) != to->columns;
    if (!padded && stored == to->format.element)
        return upload(self, block.data, source, bytes, error);
    if (padded && !RANK_OK(cudaMemsetAsync(block.data, 0, row_count * row_pitch(to), self->stream)))
        return false;
    for (size_t done = 0; done < bytes; done += TRANSFER_BYTES) {
        size_t size = MIN(TRANSFER_BYTES, bytes - done);
        if (!upload_part(self, self->scratch, source, done, size, error) ||
            !RANK_OK(gpu_store_weights(block, done / element_bytes, self->scratch, stored,
                                       (int)(size / element_bytes), self->stream)))
            return false;
    }
    return true;
}

/* ---- The table ---- */

static const struct {
    dtype element;
    bool scaled;
    unsigned uses; /* a bit for each matrix_use that may choose it */
    size_t (*bytes)(const matrix *shape);
    bool (*load)(gpu_rank *self, const matrix *to, infer_range rows, const weight_view *from,
                 infer_error *error);
    weight_view (*view)(const matrix *held);
} FORMATS[] = {
    [LAYOUT_BF16] = {DTYPE_BF16, false, 1U << USE_DENSE | 1U << USE_EXPERTS, plain_bytes,
                     load_plain, plain_view},
    [LAYOUT_F32] = {DTYPE_F32, false, 1U << USE_EXACT, plain_bytes, load_plain, plain_view},
};

matrix cuda_choose_format(int rows, int columns, weight_format stored, matrix_use use) {
    for (int layout = 0; layout < (int)COUNT_OF(FORMATS); layout++)
        if (FORMATS[layout].element == stored.element &&
            FORMATS[layout].scaled != format_is_plain(stored) && FORMATS[layout].uses >> use & 1)
            return (matrix){NULL, rows, columns, stored, layout};
    int widened = use == USE_EXACT ? LAYOUT_F32 : LAYOUT_BF16;
    return (matrix){NULL, rows, columns, plain_format(FORMATS[widened].element), widened};
}

size_t cuda_matrix_bytes(const matrix *shape) {
    return FORMATS[shape->layout].bytes(shape);
}

weight_view gpu_view(const matrix *held) {
    return FORMATS[held->layout].view(held);
}

bool cuda_load_rows(device *handle, const matrix *to, infer_range rows, const weight_view *from,
                    infer_error *error) {
    nvtxRangePushA("load");
    bool loaded = FORMATS[to->layout].load(handle, to, rows, from, error);
    nvtxRangePop();
    return loaded;
}

bool cuda_randomize_rows(device *handle, const matrix *to, infer_range rows, random_block from,
                         infer_error *error) {
    gpu_rank *self = handle;
    return rows.first == rows.end || to->columns == 0 ||
           RANK_OK(gpu_randomize(*to, rows, from, self->stream));
}
