/* Reads whole blocks in the reader's own format, and recasts them if the slice needs another. */
#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "readers/formats.h"
#include "readers/reader.h"

enum { LINE_BYTES = 64, WORD_COLUMNS = 8, TASK_ROWS = 16 };

typedef struct {
    const reader *from;
    slice_request wanted;
    infer_range read_columns;
    int task_rows;
    bool recasts, recasts_elements;
    reader_output read, recast; /* [rows] */
    uint16_t *read_index, *index;
    atomic_bool *failed;
    infer_error *error;
} slice_job;

static infer_range columns_to_read(const reader *from, const slice_request *wanted) {
    const weight_format *format = &from->format;
    infer_range columns = wanted->columns;
    if (format_is_plain(*format))
        return columns;
    if (wanted->format.indexed_blocks && !format->indexed_blocks)
        return (infer_range){0, from->columns};
    int block = format->indexed_blocks || format->block == WHOLE_ROW ? 1 : format->block;
    int multiple = block * (WORD_COLUMNS / greatest_common_divisor(block, WORD_COLUMNS));
    return (infer_range){columns.first / multiple * multiple,
                         MIN(ROUND_UP(columns.end, block), from->columns)};
}

/* ---- Memory ---- */

/* With no memory, it only counts. */
typedef struct {
    char *memory;
    size_t taken;
} space;

/* An odd number of lines apart, the rows that a transpose writes do not compete in the cache. */
static output_plane take_plane(space *from, int rows, size_t row_bytes, bool transposed) {
    size_t stride = row_bytes ? (DIVIDE_UP(row_bytes, LINE_BYTES) | transposed) * LINE_BYTES : 0;
    output_plane taken = {from->memory && stride ? from->memory + from->taken : NULL, stride};
    from->taken += (size_t)rows * stride;
    return taken;
}

static reader_output take_planes(space *from, weight_format format, int rows, int columns,
                                 bool elements, bool transposed) {
    size_t blocks = format_is_plain(format) ? 0 : (size_t)format_blocks(format, columns);
    size_t element_bytes = elements ? dtype_bytes(format.element, (size_t)columns) : 0;
    reader_output planes;
    planes.elements = take_plane(from, rows, element_bytes, transposed);
    planes.scales = take_plane(from, rows, dtype_bytes(format.scale, blocks), transposed);
    planes.zeros = take_plane(from, rows, format.zeros ? blocks : 0, transposed);
    planes.row_scales = take_plane(from, rows, format.row_scales ? sizeof(float) : 0, false);
    return planes;
}

static uint16_t *take_index(space *from, weight_format format, infer_range columns) {
    size_t bytes = format.indexed_blocks ? (size_t)range_size(columns) * sizeof(uint16_t) : 0;
    return (void *)take_plane(from, 1, bytes, false).data;
}

static size_t lay_out(slice_job *job, space room) {
    const reader *from = job->from;
    const slice_request *wanted = &job->wanted;
    int rows = range_size(wanted->rows);
    job->read = take_planes(&room, from->format, rows, range_size(job->read_columns),
                            !from->in_place.data, from->transposes);
    job->read_index = take_index(&room, from->format, job->read_columns);
    if (job->recasts) {
        job->recast = take_planes(&room, wanted->format, rows, range_size(wanted->columns),
                                  job->recasts_elements, false);
        job->index = take_index(&room, wanted->format, wanted->columns);
    }
    return room.taken;
}

static bool reserve(slice_buffer *self, size_t bytes, infer_error *error) {
    if (bytes <= self->bytes)
        return true;
    free(self->data);
    self->data = aligned_alloc(LINE_BYTES, bytes);
    self->bytes = self->data ? bytes : 0;
    return self->data || FAIL_MEMORY(error);
}

/* ---- Views ---- */

static plane as_input(output_plane written) {
    return (plane){written.data, written.stride};
}

static weight_view view_of(weight_format format, const reader_output *planes,
                           const uint16_t *index) {
    return (weight_view){format,
                         as_input(planes->elements),
                         as_input(planes->scales),
                         as_input(planes->zeros),
                         as_input(planes->row_scales),
                         .index = index};
}

static weight_view view_as_read(const slice_job *job) {
    const reader *from = job->from;
    weight_view view = view_of(from->format, &job->read, job->read_index);
    if (from->in_place.data)
        view.elements =
            (plane){plane_row(from->in_place, job->wanted.rows.first) +
                        dtype_bytes(from->format.element, (size_t)job->read_columns.first),
                    from->in_place.stride};
    view.first_column = job->wanted.columns.first - job->read_columns.first;
    return view;
}

static reader_output output_from(reader_output planes, int row) {
    output_plane *each[] = {&planes.elements, &planes.scales, &planes.zeros, &planes.row_scales};
    for (size_t i = 0; i < COUNT_OF(each); i++)
        if (each[i]->data)
            each[i]->data = output_row(*each[i], row);
    return planes;
}

/* ---- Recasting ---- */

static uint8_t widen_nibble(unsigned nibble, dtype to) {
    static const uint8_t e2m1_as_e4m3[] = {0x00, 0x30, 0x38, 0x3c, 0x40, 0x44, 0x48, 0x4c};
    return (uint8_t)(to == DTYPE_I8 ? nibble - 8 : (nibble & 8) << 4 | e2m1_as_e4m3[nibble & 7]);
}

static void recast_elements(const weight_view *from, int row, int columns, dtype type, char *to) {
    const char *elements = plane_row(from->elements, row);
    for (int column = 0; column < columns; column++) {
        if (type == DTYPE_F32) {
            float number = view_value(from, row, column);
            memcpy(to + (size_t)column * sizeof number, &number, sizeof number);
            continue;
        }
        unsigned nibble = load_nibble(elements, (size_t)from->first_column + (size_t)column);
        if (dtype_traits_of(type).bits == 8)
            to[column] = (char)widen_nibble(nibble, type);
        else
            to[column / 2] = (char)(column % 2 ? (unsigned)to[column / 2] | nibble << 4 : nibble);
    }
}

static void recast_scales(const weight_view *from, int row, const slice_request *wanted,
                          const reader_output *to) {
    const weight_format *old = &from->format, *format = &wanted->format;
    const char *scales = plane_row(from->scales, row);
    float row_scale =
        old->row_scales ? dtype_load(DTYPE_F32, plane_row(from->row_scales, row), 0) : 1;
    if (format->row_scales)
        memcpy(output_row(to->row_scales, row), &row_scale, sizeof row_scale);
    size_t size = dtype_size(format->scale);
    for (int block = 0; block < format_blocks(*format, range_size(wanted->columns)); block++) {
        size_t source = (size_t)(format->indexed_blocks
                                     ? block
                                     : (from->first_column + block * format->block) / old->block);
        float widened = dtype_load(old->scale, scales, source) * row_scale;
        memcpy(output_row(to->scales, row) + (size_t)block * size,
               format->scale == old->scale ? scales + source * size : (const char *)&widened, size);
        if (format->zeros)
            output_row(to->zeros, row)[block] =
                (char)(old->zeros ? plane_row(from->zeros, row)[source] : 0);
    }
}

/* ---- The job ---- */

static void run_task(const void *context, int task, int thread) {
    (void)thread;
    const slice_job *job = context;
    const slice_request *wanted = &job->wanted;
    int first = task * job->task_rows, end = MIN(first + job->task_rows, range_size(wanted->rows));
    reader_output to = output_from(job->read, first);
    infer_error error;
    if (!job->from->read(job->from,
                         (infer_range){wanted->rows.first + first, wanted->rows.first + end},
                         job->read_columns, &to, &error)) {
        if (!atomic_exchange(job->failed, true))
            *job->error = error;
        return;
    }
    weight_view read = view_as_read(job);
    assert(read.index || !read.format.indexed_blocks);
    for (int row = first; job->recasts && row < end; row++) {
        if (job->recasts_elements)
            recast_elements(&read, row, range_size(wanted->columns), wanted->format.element,
                            output_row(job->recast.elements, row));
        if (!format_is_plain(wanted->format))
            recast_scales(&read, row, wanted, &job->recast);
    }
}

static void fill_index(uint16_t *index, const reader *from, infer_range columns) {
    for (int i = 0; index && i < range_size(columns); i++)
        index[i] = (uint16_t)reader_block_of(from, columns.first + i);
}

bool slice_is_in_place(const reader *self, weight_format format) {
    return self->in_place.data && format_is_plain(format) && formats_equal(format, self->format);
}

bool reader_slice(const reader *self, slice_request wanted, pool *workers, slice_buffer *memory,
                  weight_view *view, infer_error *error) {
    atomic_bool failed = false;
    slice_job job = {self,
                     wanted,
                     columns_to_read(self, &wanted),
                     self->transposes ? MAX_READ_ROWS : TASK_ROWS,
                     .failed = &failed,
                     .error = error};
    int skipped = wanted.columns.first - job.read_columns.first;
    job.recasts = skipped > 0 || !formats_equal(wanted.format, self->format);
    job.recasts_elements = wanted.format.element != self->format.element ||
                           (size_t)skipped * dtype_traits_of(self->format.element).bits % 8;
    if (!reserve(memory, lay_out(&job, (space){0}), error))
        return false;
    lay_out(&job, (space){memory->data, 0});
    fill_index(job.read_index, self, job.read_columns);
    fill_index(job.index, self, wanted.columns);

    int tasks = slice_is_in_place(self, wanted.format)
                    ? 0
                    : DIVIDE_UP(range_size(wanted.rows), job.task_rows);
    if (workers)
        pool_run(workers, run_task, &job, tasks);
    for (int task = 0; !workers && task < tasks; task++)
        run_task(&job, task, 0);

    weight_view read = view_as_read(&job);
    *view = job.recasts ? view_of(wanted.format, &job.recast, job.index) : read;
    if (!job.recasts_elements)
        view->elements = (plane){view_row(&read, 0), read.elements.stride};
    return !failed;
}
