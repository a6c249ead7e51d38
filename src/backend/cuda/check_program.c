#include "check_program.h"

#include <assert.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "sample_search.h"

enum { MOST_ROWS = 256, MOST_COLUMNS = 512, MOST_MATRIX_ELEMENTS = 20 << 10 };
#define WEIGHT_SCALE 0.25F /* sums over about 64 columns stay as large as their inputs */

/* ---- Building ---- */

static check_step *latest_step(check_program *self) {
    return &self->steps[self->step_count - 1];
}

check_step *check_add_step(check_program *self, int rows, int position) {
    assert(self->step_count < CHECK_STEPS && rows <= MOST_ROWS);
    self->steps[self->step_count++] = (check_step){rows, position, .first_call = self->call_count};
    return latest_step(self);
}

float *check_start_of(const check_program *self, const float *values) {
    return self->target.start + (values - self->target.memory);
}

float *check_blank(check_program *self, int count) {
    size_t first = self->floats;
    self->floats += ROUND_UP((size_t)count, DEVICE_ALIGNMENT / sizeof(float));
    assert(self->floats <= CHECK_FLOATS);
    memset(self->target.start + first, UINT8_MAX, (self->floats - first) * sizeof(float));
    return self->target.memory + first;
}

float *check_random(check_program *self, int count, float scale) {
    float *values = check_blank(self, count), *start = check_start_of(self, values);
    random_block block = {.seed = ++self->seed, .scale = scale};
    for (int i = 0; i < count; i++)
        start[i] = random_weight(block, 0, i);
    return values;
}

activation check_input(check_program *self, int width) {
    return (activation){check_random(self, latest_step(self)->rows * width, 1), width, width};
}

activation check_output(check_program *self, int width) {
    return (activation){check_blank(self, latest_step(self)->rows * width), width, width};
}

static bool load_random(check_program *self, const matrix *to) {
    uint16_t elements[MOST_MATRIX_ELEMENTS];
    assert(to->rows * to->columns <= MOST_MATRIX_ELEMENTS);
    random_block block = {.seed = ++self->seed, .scale = WEIGHT_SCALE};
    for (int i = 0; i < to->rows * to->columns; i++)
        elements[i] = bf16_from_float(random_weight(block, 0, i));
    weight_view from = {plain_format(DTYPE_BF16),
                        .elements = {(char *)elements, (size_t)to->columns * sizeof *elements}};
    return self->target.api->load_rows(self->target.device, to, (infer_range){0, to->rows}, &from,
                                       self->error);
}

/* Any bytes will do as codes, except E4M3's NaN. Scales bring the largest to about WEIGHT_SCALE. */
typedef struct {
    uint8_t codes[MOST_MATRIX_ELEMENTS], scales[MOST_MATRIX_ELEMENTS * sizeof(float)];
    int8_t zeros[MOST_MATRIX_ELEMENTS];
    float row_scales[MOST_ROWS];
    uint16_t index[MOST_COLUMNS];
    float values[MOST_MATRIX_ELEMENTS];
} random_planes;

static uint32_t next_bits(uint32_t *state) {
    *state = *state * 1664525 + 1013904223;
    return *state >> 16;
}

/* A number from 2^exponent up to twice that, as the bits of a scale. */
static uint32_t random_scale(dtype type, int exponent, uint32_t *state) {
    static const struct {
        int bias, mantissa_bits;
    } types[DTYPES] = {[DTYPE_F32] = {127, 23},
                       [DTYPE_BF16] = {127, 7},
                       [DTYPE_F16] = {15, 10},
                       [DTYPE_E4M3] = {7, 3},
                       [DTYPE_E8M0] = {127, 0}};
    uint64_t fixed_point = (uint64_t)(exponent + types[type].bias) << 16 | next_bits(state);
    return (uint32_t)(fixed_point << types[type].mantissa_bits >> 16);
}

static weight_view fill_planes(random_planes *p, weight_format format, int rows, int columns,
                               uint32_t state) {
    static const int exponents[DTYPES] = {
        [DTYPE_I4] = -6, [DTYPE_I8] = -10, [DTYPE_E4M3] = -10, [DTYPE_E2M1] = -5};
    size_t blocks = (size_t)format_blocks(format, columns), size = dtype_size(format.scale);
    size_t row_bytes = dtype_bytes(format.element, (size_t)columns);
    for (size_t i = 0; i < (size_t)rows * row_bytes; i++) {
        p->codes[i] = (uint8_t)next_bits(&state);
        p->codes[i] -= format.element == DTYPE_E4M3 && isnan(e4m3_to_float(p->codes[i]));
    }
    for (size_t i = 0; i < (size_t)rows * blocks; i++) {
        uint32_t bits =
            random_scale(format.scale, exponents[format.element] - (int)(i % 2), &state);
        memcpy(p->scales + i * size, &bits, size);
        p->zeros[i] = (int8_t)((int)(next_bits(&state) % 8) - 4);
    }
    for (int row = 0; row < rows; row++)
        p->row_scales[row] = float_from_bits(random_scale(DTYPE_F32, -1, &state));
    for (int column = 0; column < columns; column++)
        p->index[column] = (uint16_t)(next_bits(&state) % blocks);
    return (weight_view){format,
                         {(char *)p->codes, row_bytes},
                         {(char *)p->scales, blocks * size},
                         {(char *)p->zeros, blocks},
                         {(char *)p->row_scales, sizeof(float)},
                         .index = p->index};
}

static bool load_quantized(check_program *self, const matrix *to) {
    assert(to->rows * to->columns <= MOST_MATRIX_ELEMENTS);
    assert(to->rows <= MOST_ROWS && to->columns <= MOST_COLUMNS);
    random_planes *planes = calloc(1, sizeof *planes);
    if (!planes)
        return FAIL_MEMORY(self->error);
    weight_view from =
        fill_planes(planes, self->target.format, to->rows, to->columns, ++self->seed);
    if (format_is_plain(to->format)) {
        for (int i = 0; i < to->rows * to->columns; i++)
            planes->values[i] = view_value(&from, i / to->columns, i % to->columns);
        from = (weight_view){
            plain_format(DTYPE_F32),
            .elements = {(char *)planes->values, (size_t)to->columns * sizeof(float)}};
    }
    bool loaded = self->target.api->load_rows(self->target.device, to, (infer_range){0, to->rows},
                                              &from, self->error);
    free(planes);
    return loaded;
}

matrix_stack check_matrices(check_program *self, int count, int rows, int columns, matrix_use use) {
    const backend *api = self->target.api;
    char *matrices = (char *)(self->target.memory + CHECK_FLOATS);
    bool quantized = !format_is_plain(self->target.format) && use != USE_EXACT;
    weight_format stored = quantized ? self->target.format : plain_format(DTYPE_BF16);
    if (quantized && self->target.is_reference)
        stored = plain_format(DTYPE_F32);
    matrix next = api->choose_format(rows, columns, stored, use);
    next.data = matrices + self->matrix_bytes;
    matrix_stack stack = {next, ROUND_UP(api->matrix_bytes(&next), DEVICE_ALIGNMENT)};
    for (int i = 0; i < count; i++) {
        next.data = matrices + self->matrix_bytes;
        self->matrix_bytes += stack.stride;
        assert(self->matrix_bytes <= CHECK_MATRIX_BYTES);
        self->failed = self->failed || !(quantized ? load_quantized : load_random)(self, &next);
    }
    return stack;
}

void check_add_call(check_program *self, check_link link, call next) {
    assert(self->call_count < CHECK_CALLS);
    const check_target *target = &self->target;
    if (link != UNRELATED) {
        call *previous = &self->calls[self->call_count - 1];
        previous->transient = link == SOLE_READER;
        previous->bf16_out = next.bf16_in =
            link == SOLE_READER && (next.kind == OP_ADD || next.kind == OP_POINTWISE);
        op_kind second = next.kind == OP_LINEAR && next.linear.exact ? OP_ROUTE : next.kind;
        next.fused =
            target->api->fuses && target->api->fuses(target->group, previous->kind, second);
    }
    self->calls[self->call_count++] = next;
    latest_step(self)->calls++;
}

void check_expect_words(check_program *self, const void *result, int count, float bound) {
    assert(self->result_count < CHECK_RESULTS);
    size_t first = (size_t)((const float *)result - self->target.memory);
    self->results[self->result_count++] = (check_result){first, (size_t)count, bound};
}

void check_expect(check_program *self, activation result, float bound) {
    assert(result.stride == result.width);
    check_expect_words(self, result.data, latest_step(self)->rows * result.width, bound);
}

/* ---- Running ---- */

bool check_run_calls(const check_program *self, const check_step *step, infer_error *error) {
    const check_target *target = &self->target;
    return target->api->run(target->device, self->calls + step->first_call, step->calls, error) &&
           target->api->finish(target->device, error);
}

static bool run_step(const check_program *self, const check_step *step, check_runner *runner,
                     infer_error *error) {
    static const int32_t zeros[MOST_ROWS], pages[CHECK_PAGES] = {2, 0, 1};
    int32_t positions[MOST_ROWS], output_rows[MOST_ROWS];
    for (int row = 0; row < step->rows; row++) {
        positions[row] = step->position + row;
        output_rows[row] = row;
    }
    const int32_t starts[] = {0, step->rows};
    batch rows = {.rows = step->rows,
                  .sequences = 1,
                  .outputs = step->sampling ? step->rows : 0,
                  .list_words = step->list_words,
                  .page_stride = CHECK_PAGES,
                  .tables = 1,
                  .page_words = CHECK_PAGES,
                  .tokens = zeros,
                  .positions = positions,
                  .row_sequences = zeros,
                  .sequence_starts = starts,
                  .table_starts = zeros,
                  .pages = pages,
                  .state_slots = zeros,
                  .draft_spans = &step->span,
                  .output_rows = output_rows,
                  .sampling = step->sampling,
                  .lists = step->lists};
    rows.needs = find_sampling_needs(&rows);
    return self->target.api->begin(self->target.device, &rows, error) && runner(self, step, error);
}

bool check_run(const check_program *self, check_runner *runner, float *values, infer_error *error) {
    const check_target *target = &self->target;
    size_t bytes = self->floats * sizeof(float);
    bool ran = target->api->write(target->device, target->memory, target->start, bytes, error);
    for (int i = 0; ran && i < self->step_count; i++)
        ran = run_step(self, &self->steps[i], runner, error);
    return ran && target->api->read(target->device, values, target->memory, bytes, error);
}

static bool is_within(const float *got, const float *wanted, size_t count, float bound) {
    float squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += wanted[i] * wanted[i];
    float rms = sqrtf(squares / (float)count);
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(got[i] - wanted[i]) <= bound * (fabsf(wanted[i]) + rms))) /* NaN fails */
            return false;
    return true;
}

bool check_agrees(const check_program *self, const float *got, const float *wanted,
                  bool same_bits) {
    for (const check_result *r = self->results; r < self->results + self->result_count; r++)
        if (same_bits || r->bound == 0
                ? memcmp(got + r->first, wanted + r->first, r->count * sizeof *got) != 0
                : !is_within(got + r->first, wanted + r->first, r->count, r->bound))
            return false;
    return true;
}
