#include "weights.h"

#include <nvtx3/nvToolsExt.h>

#include "cuda/quantized.h"
#include "rank.h"

/* ---- Plain rows, padded as kernels.h says ---- */

weight_view gpu_view(const matrix *held) {
    return (weight_view){held->format, .elements = {held->data, gpu_row_pitch(held)}};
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
    block.data = (char *)to->data + (size_t)rows.first * gpu_row_pitch(to);

    bool padded = padded_columns(to->columns) != to->columns;
    if (!padded && stored == to->format.element)
        return upload(self, block.data, source, bytes, error);
    if (padded &&
        !RANK_OK(cudaMemsetAsync(block.data, 0, row_count * gpu_row_pitch(to), self->stream)))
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

/* ---- Quantized rows, packed as quantized.h says ---- */

/* The planes go over as they are, in one copy for each run of rows, and the GPU shuffles them. */
static bool load_packed(gpu_rank *self, const matrix *to, infer_range rows, const weight_view *from,
                        infer_error *error) {
    if (rows.first == rows.end || to->columns == 0)
        return true;
    packed_matrix packed = packed_of(to);
    size_t index_bytes = to->format.indexed_blocks ? (size_t)to->columns * sizeof(uint16_t) : 0;
    byte_rows index = {(const char *)from->index, index_bytes, index_bytes};
    if (rows.first == 0 && !upload(self, packed.data + packed.index, index, index_bytes, error))
        return false;

    weight_view staged = {.format = to->format};
    plane *places[] = {&staged.elements, &staged.scales, &staged.zeros, &staged.row_scales};
    const byte_rows planes[COUNT_OF(places)] = {
        {from->elements.data, dtype_bytes(to->format.element, (size_t)to->columns),
         from->elements.stride},
        {from->scales.data, dtype_bytes(to->format.scale, packed.blocks), from->scales.stride},
        {from->zeros.data, to->format.zeros ? packed.blocks : 0, from->zeros.stride},
        {from->row_scales.data, to->format.row_scales ? sizeof(float) : 0, from->row_scales.stride},
    };
    int most =
        (int)(TRANSFER_BYTES / (format_bytes(to->format, 1, (size_t)to->columns) - index_bytes));
    if (most == 0)
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "a quantized matrix of %d columns is too wide for a GPU", to->columns);
    for (int first = rows.first; first < rows.end; first += most) {
        int count = MIN(most, rows.end - first), source = from->first_row + first - rows.first;
        const char *next = self->scratch;
        for (size_t i = 0; i < COUNT_OF(places); next += (size_t)count * planes[i++].row_bytes)
            *places[i] = (plane){next, planes[i].row_bytes};
        if (!upload_planes(self, self->scratch, planes, COUNT_OF(planes),
                           (infer_range){source, source + count}, error) ||
            !RANK_OK(gpu_pack(to, (infer_range){first, first + count}, &staged, self->stream)))
            return false;
    }
    return true;
}

/* ---- The back end's functions ---- */

bool cuda_load_rows(device *handle, const matrix *to, infer_range rows, const weight_view *from,
                    infer_error *error) {
    nvtxRangePushA("load");
    bool loaded =
        (to->layout == LAYOUT_PACKED ? load_packed : load_plain)(handle, to, rows, from, error);
    nvtxRangePop();
    return loaded;
}

bool cuda_randomize_rows(device *handle, const matrix *to, infer_range rows, random_block from,
                         infer_error *error) {
    gpu_rank *self = handle;
    return rows.first == rows.end || to->columns == 0 ||
           RANK_OK(gpu_randomize(*to, rows, from, self->stream));
}
