#include "test_device.h"

#include <math.h>

#include "base/numbers.h"

enum { UNTOUCHED_BYTE = 0xff }; /* NaN in every type */

step_limits test_device_limits(int head_size) {
    return (step_limits){
        .rows = TEST_ROWS,
        .sequences = TEST_SEQUENCES,
        .outputs = TEST_SEQUENCES,
        .page_stride = TEST_PAGE_STRIDE,
        .tables = 1,
        .page_words = TEST_SEQUENCES * TEST_PAGE_STRIDE,
        .mask_words = TEST_MASK_WORDS,
        .linear_columns = TEST_COLUMNS,
        .query_width = 64 * head_size,
        .head_size = head_size,
        .sum_width = 1 << 12,
        .collective_floats = 1 << 17,
    };
}

test_device test_device_open(const backend *kind, group_options options, int head_size) {
    return test_device_open_within(kind, options, test_device_limits(head_size));
}

test_device test_device_open_within(const backend *kind, group_options options,
                                    step_limits limits) {
    infer_error error;
    options.ranks = 1;
    test_device self = {.backend = kind, .group = kind->open(&options, &error)};
    assert_ok(self.group, &error);
    self.device = kind->attach(self.group, 0, &limits, &error);
    assert_ok(self.device, &error);
    assert_ok(kind->connect(self.device, &error), &error);
    return self;
}

void test_device_close(test_device *self) {
    self->backend->detach(self->device);
    self->backend->close(self->group);
    arena_free(&self->memory);
}

void *test_device_host(test_device *self, size_t count, size_t size) {
    infer_error error;
    void *memory = arena_array(&self->memory, count, size, &error);
    assert_ok(memory, &error);
    return memory;
}

void *test_device_upload(test_device *self, const void *bytes, size_t size) {
    if (size == 0)
        return NULL;
    infer_error error;
    void *memory = self->backend->allocate(self->device, size, &error);
    assert_ok(memory, &error);
    assert_int_equal((uintptr_t)memory % DEVICE_ALIGNMENT, 0);
    assert_ok(self->backend->write(self->device, memory, bytes, size, &error), &error);
    return memory;
}

void *test_device_upload_garbage(test_device *self, size_t size) {
    return test_device_upload(self, memset(test_device_host(self, size, 1), UNTOUCHED_BYTE, size),
                              size);
}

static uint32_t noise_bits(uint32_t seed, int row, int column) {
    uint64_t bits = (uint64_t)seed << 44 ^ (uint64_t)row << 22 ^ (uint64_t)column;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 29) * 0xd6e8feb86659fd93U + 1;
    return (uint32_t)(bits >> 32);
}

float noise(uint32_t seed, int row, int column) {
    return (float)((int)(noise_bits(seed, row, column) >> 7 | 1) - (1 << 24)) * 0x1p-24F;
}

float round_to_bf16(float number) {
    return bf16_to_float(bf16_from_float(number));
}

static size_t tensor_floats(const tensor *values) {
    activation shape = values->on_device;
    if (shape.width == 0)
        return 0;
    return (size_t)values->offset + (size_t)(values->rows - 1) * shape.stride + shape.width;
}

tensor tensor_new(test_device *self, int rows, int width, bool ragged) {
    tensor made = {
        .on_device = {.width = width, .stride = ragged ? (width + 2) | 1 : width},
        .rows = rows,
        .offset = ragged && width > 0 ? 3 : 0,
    };
    size_t bytes = tensor_floats(&made) * sizeof(float);
    made.host = memset(test_device_host(self, bytes, 1), UNTOUCHED_BYTE, bytes);
    if (bytes > 0)
        made.on_device.data = (float *)test_device_upload(self, made.host, bytes) + made.offset;
    return made;
}

tensor tensor_noise(test_device *self, int rows, int width, bool ragged, uint32_t seed,
                    float scale) {
    tensor made = tensor_new(self, rows, width, ragged);
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < width; column++)
            *tensor_at(&made, row, column) = round_to_bf16(scale * noise(seed, row, column));
    tensor_write(self, &made);
    return made;
}

float *tensor_at(const tensor *values, int row, int column) {
    return values->host + values->offset + (size_t)row * values->on_device.stride + column;
}

void tensor_write(test_device *self, const tensor *values) {
    infer_error error;
    size_t bytes = tensor_floats(values) * sizeof(float);
    if (bytes > 0)
        assert_ok(self->backend->write(self->device, values->on_device.data - values->offset,
                                       values->host, bytes, &error),
                  &error);
}

void tensor_read(test_device *self, const tensor *values) {
    infer_error error;
    activation shape = values->on_device;
    int floats = (int)tensor_floats(values);
    assert_ok(self->backend->read(self->device, values->host, shape.data - values->offset,
                                  (size_t)floats * sizeof(float), &error),
              &error);
    for (int i = 0; i < floats; i++) {
        bool outside = i < values->offset || (i - values->offset) % shape.stride >= shape.width;
        if (outside && float_to_bits(values->host[i]) != UINT32_MAX)
            fail_msg("float %d, outside the tensor, was overwritten", i);
    }
}

weights weights_like(test_device *self, matrix shape) {
    weights made = {shape,
                    test_device_host(self, (size_t)shape.rows * shape.columns, sizeof(float))};
    made.on_device.data =
        test_device_upload_garbage(self, self->backend->matrix_bytes(&made.on_device));
    return made;
}

weights weights_new(test_device *self, int rows, int columns, dtype stored) {
    return weights_like(
        self, self->backend->choose_format(rows, columns, plain_format(stored), USE_DENSE));
}

weights weights_exact(test_device *self, int rows, int columns) {
    return weights_like(
        self, self->backend->choose_format(rows, columns, plain_format(DTYPE_F32), USE_EXACT));
}

weight_view view_of(const void *data, size_t stride, dtype type) {
    return (weight_view){plain_format(type), .elements = {data, stride}};
}

static void store_noise(char *to, dtype type, int row, int column) {
    enum { SEED = 77, F16_BELOW_TWO = 0xbfff }; /* subnormals included */
    float wide = noise(SEED, row, column);
    uint16_t narrow =
        type == DTYPE_BF16 ? bf16_from_float(wide) : noise_bits(SEED, row, column) & F16_BELOW_TWO;
    memcpy(to, type == DTYPE_F32 ? (void *)&wide : (void *)&narrow, dtype_size(type));
}

static infer_range next_piece(infer_range last, int rows) {
    return (infer_range){last.end, MIN(2 * last.end + 5, rows)};
}

void weights_load(test_device *self, const weights *to, dtype stored, int first_row) {
    const matrix *shape = &to->on_device;
    size_t stride = (size_t)(shape->columns + 3) * dtype_size(stored);
    char *source = (char *)test_device_host(self, shape->rows * stride + 1, 1) + 1;
    for (int row = 0; row < shape->rows; row++) {
        for (int column = 0; column < shape->columns; column++) {
            char *element = source + row * stride + column * dtype_size(stored);
            store_noise(element, stored, first_row + row, column);
            float value = dtype_load(stored, element, 0);
            to->values[(size_t)row * shape->columns + column] =
                shape->format.element == DTYPE_BF16 ? round_to_bf16(value) : value;
        }
    }
    infer_error error;
    for (infer_range rows = {0, 0}; shape->data && rows.end < shape->rows;) {
        rows = next_piece(rows, shape->rows);
        weight_view from = view_from(view_of(source, stride, stored), rows.first, 0);
        assert_ok(self->backend->load_rows(self->device, shape, rows, &from, &error), &error);
    }
}

void weights_randomize(test_device *self, const weights *to, random_block from) {
    const matrix *shape = &to->on_device;
    for (int row = 0; row < shape->rows; row++)
        for (int column = 0; column < shape->columns; column++)
            to->values[(size_t)row * shape->columns + column] = random_weight(from, row, column);
    infer_error error;
    for (infer_range rows = {0, 0}; rows.end < shape->rows;) {
        rows = next_piece(rows, shape->rows);
        random_block piece = from;
        piece.first_row += rows.first;
        assert_ok(self->backend->randomize_rows(self->device, shape, rows, piece, &error), &error);
    }
}

batch test_device_prompt(test_device *self, int rows) {
    int32_t *counting = test_device_host(self, MAX(rows, TEST_PAGE_STRIDE), sizeof(int32_t));
    for (int i = 0; i < MAX(rows, TEST_PAGE_STRIDE); i++)
        counting[i] = i;
    int32_t *starts = test_device_host(self, 2, sizeof(int32_t));
    starts[1] = rows;
    const int32_t *zeros = test_device_host(self, rows, sizeof(int32_t));
    return (batch){
        .rows = rows,
        .sequences = 1,
        .page_stride = TEST_PAGE_STRIDE,
        .tables = 1,
        .page_words = TEST_PAGE_STRIDE,
        .tokens = zeros,
        .positions = counting,
        .row_sequences = zeros,
        .sequence_starts = starts,
        .table_starts = zeros,
        .pages = counting,
        .state_slots = zeros,
        .output_rows = zeros,
    };
}

void test_device_set_pages(test_device *self, batch *step, const int32_t *pages) {
    int32_t *starts = test_device_host(self, step->sequences + 1, sizeof *starts);
    for (int sequence = 0; sequence < step->sequences; sequence++)
        starts[sequence] = sequence * TEST_PAGE_STRIDE;
    step->tables = 1;
    step->page_words = step->sequences * TEST_PAGE_STRIDE;
    step->table_starts = starts;
    step->pages = pages;
}

void test_device_step(test_device *self, const batch *step, const call *calls, int count) {
    infer_error error;
    const call *lasting =
        memcpy(test_device_host(self, count, sizeof *calls), calls, count * sizeof *calls);
    assert_ok(self->backend->begin(self->device, step, &error), &error);
    assert_ok(self->backend->run(self->device, lasting, count, &error), &error);
    assert_ok(self->backend->finish(self->device, &error), &error);
}

void check_close(const char *what, int row, int column, double got, double wanted, double bound) {
    bool close = isnan(wanted) ? isnan(got) : fabs(got - wanted) <= bound;
    if (!close)
        fail_msg("%s, row %d, column %d: got %.9g, wanted %.9g within %.3g", what, row, column, got,
                 wanted, bound);
}
