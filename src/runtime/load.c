#include "runtime/load.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

/* A matrix goes over in runs of rows, so that little of the file is resident at once. */
#define CHUNK_BYTES (4 * MEBIBYTE)
enum { CHUNK_ROW_MULTIPLE = 64 };
/* Left to page faults, a file comes in small reads, one at a time: slow from a network mount. */
#define READ_AHEAD_BYTES (32 * MEBIBYTE)

typedef struct {
    const runtime_spec *spec;
    device *target;
    infer_error *error;
    const load *end; /* of the rank's loads */
} loader;

/* A run of a slice's rows, in the block of one expert. An array of floats is one chunk. */
typedef struct {
    const load *item;
    int expert, row, rows;
} chunk;

static uint64_t row_bytes(const runtime_spec *spec, const load *item) {
    return dtype_bytes(spec->sources[item->weight].format.element,
                       (size_t)range_size(item->slice.columns));
}

uint64_t load_bytes(const runtime_spec *spec, const binding *bound) {
    uint64_t bytes = 0;
    for (const load *item = bound->loads; item < bound->loads + bound->load_count; item++)
        bytes += row_bytes(spec, item) * (uint64_t)range_size(item->slice.rows) *
                 (uint64_t)range_size(item->slice.experts);
    return bytes;
}

static const weight *weight_of(const loader *l, const load *item) {
    return &l->spec->plan->program.weights[item->weight];
}

static bool is_stored(const loader *l, const load *item) {
    return l->spec->sources[item->weight].views;
}

static size_t stored_stride(const loader *l, const load *item) {
    return dtype_bytes(l->spec->sources[item->weight].format.element,
                       (size_t)weight_columns(&l->spec->plan->program, weight_of(l, item)));
}

/* ---- Chunks ---- */

static chunk chunk_at(const loader *l, const load *item, int expert, int row) {
    int most = (int)ROUND_UP(DIVIDE_UP(CHUNK_BYTES, stored_stride(l, item)), CHUNK_ROW_MULTIPLE);
    int left = range_size(item->slice.rows) - row;
    return (chunk){item, expert, row, item->floats ? left : MIN(left, most)};
}

static chunk first_chunk(const loader *l, const load *item) {
    return item == l->end ? (chunk){.item = item} : chunk_at(l, item, item->slice.experts.first, 0);
}

static chunk next_chunk(const loader *l, chunk c) {
    if (c.row + c.rows < range_size(c.item->slice.rows))
        return chunk_at(l, c.item, c.expert, c.row + c.rows);
    if (c.expert + 1 < c.item->slice.experts.end)
        return chunk_at(l, c.item, c.expert + 1, 0);
    return first_chunk(l, c.item + 1);
}

static weight_view stored_view(const loader *l, chunk c) {
    return view_from(l->spec->sources[c.item->weight].views[c.expert],
                     c.item->slice.rows.first + c.row, c.item->slice.columns.first);
}

static const char *stored_start(const loader *l, chunk c) {
    weight_view view = stored_view(l, c);
    return view_row(&view, 0);
}

/* From its first byte in the file to its last; 0 if it is in no file. */
static size_t stored_span(const loader *l, chunk c) {
    if (!is_stored(l, c.item))
        return 0;
    return (size_t)(c.rows - 1) * stored_stride(l, c.item) + row_bytes(l->spec, c.item);
}

/* Scaled so that a matmul keeps its input's size, as in a trained model. */
static random_block random_rows(const loader *l, chunk c) {
    enum { ARRAY_EXPONENT = 2 };
    const program *p = &l->spec->plan->program;
    const weight *w = weight_of(l, c.item);
    const char *name = (w->tied_to == NONE ? w : &p->weights[w->tied_to])->published.tensor;
    int exponent = weight_is_matrix(w) ? ilogb(weight_columns(p, w)) / 2 : ARRAY_EXPONENT;
    uint64_t seed[] = {hash_bytes(name, strlen(name)), (uint64_t)c.expert};
    return (random_block){.seed = (uint32_t)hash_bytes(seed, sizeof seed),
                          .first_row = w->published.first_row + c.item->slice.rows.first + c.row,
                          .first_column = c.item->slice.columns.first,
                          .scale = ldexpf(1, -exponent)};
}

/* ---- Copying ---- */

static void fill_row(const loader *l, chunk one, float *floats) {
    const weight *w = weight_of(l, one.item);
    int columns = range_size(one.item->slice.columns);
    if (w->kind == WEIGHT_CONSTANT) {
        bool is_long = w->long_constant && l->spec->max_context > w->short_context;
        *floats = (is_long ? w->long_constant : w->constant)[one.item->slice.rows.first + one.row];
    } else if (is_stored(l, one.item)) {
        weight_view from = stored_view(l, one);
        for (int column = 0; column < columns; column++)
            floats[column] = view_value(&from, 0, column);
        for (int column = 0; w->kind == WEIGHT_GAIN_LESS_1 && column < columns; column++)
            floats[column] += 1;
    } else {
        random_block block = random_rows(l, one);
        for (int column = 0; column < columns; column++)
            floats[column] = random_weight(block, 0, column) +
                             (float)(w->kind == WEIGHT_GAIN || w->kind == WEIGHT_GAIN_LESS_1);
    }
}

static bool load_view(const loader *l, chunk c, const weight_view *from) {
    const load *item = c.item;
    matrix to = item->matrices.first;
    to.data =
        (char *)to.data + (size_t)(c.expert - item->slice.experts.first) * item->matrices.stride;
    infer_range rows = {item->first_row + c.row, item->first_row + c.row + c.rows};
    if (!from)
        return l->spec->backend->randomize_rows(l->target, &to, rows, random_rows(l, c), l->error);
    return l->spec->backend->load_rows(l->target, &to, rows, from, l->error);
}

/* For arrays, and for matrices with scales that the device does not hold as they are. */
static bool load_as_floats(const loader *l, chunk c) {
    size_t columns = (size_t)range_size(c.item->slice.columns);
    size_t bytes = (size_t)c.rows * columns * sizeof(float);
    float *floats = malloc(bytes);
    if (!floats)
        return FAIL_MEMORY(l->error);
    for (int row = 0; row < c.rows; row++)
        fill_row(l, (chunk){c.item, c.expert, c.row + row, 1}, floats + (size_t)row * columns);
    weight_view view = {plain_format(DTYPE_F32),
                        .elements = {(char *)floats, columns * sizeof(float)}};
    float *array = c.item->floats;
    bool ok = array
                  ? l->spec->backend->write(l->target, array + (size_t)c.item->first_row * columns,
                                            floats, bytes, l->error)
                  : load_view(l, c, &view);
    free(floats);
    return ok;
}

static bool load_chunk(const loader *l, chunk c) {
    if (c.item->floats)
        return load_as_floats(l, c);
    if (!is_stored(l, c.item))
        return load_view(l, c, NULL);
    weight_view from = stored_view(l, c);
    bool direct =
        format_is_plain(from.format) || formats_equal(from.format, c.item->matrices.first.format);
    bool ok = direct ? load_view(l, c, &from) : load_as_floats(l, c);
    safetensors_release(stored_start(l, c), stored_span(l, c));
    return ok;
}

bool load_weights(const runtime_spec *spec, const binding *bound, device *target,
                  load_progress *progress, infer_error *error) {
    const loader l = {spec, target, error, bound->loads + bound->load_count};
    chunk ahead = first_chunk(&l, bound->loads);
    size_t lead = 0; /* bytes that have been asked for, and not yet copied */
    for (chunk c = ahead; c.item != l.end; c = next_chunk(&l, c)) {
        for (; ahead.item != l.end && lead < READ_AHEAD_BYTES; ahead = next_chunk(&l, ahead)) {
            lead += stored_span(&l, ahead);
            if (is_stored(&l, ahead.item))
                safetensors_prefetch(stored_start(&l, ahead), stored_span(&l, ahead));
        }
        if (!load_chunk(&l, c))
            return false;
        lead -= stored_span(&l, c);
        progress->bytes_done += (uint64_t)c.rows * row_bytes(spec, c.item);
        if (progress->stopped)
            return FAIL(error, INFER_CANCELLED, "loading was cancelled");
    }
    return true;
}
