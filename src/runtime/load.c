#include "runtime/load.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/resources.h"
#include "readers/quantizer.h"
#include "readers/random.h"

/* A matrix goes over in runs of rows, so that little of the file is resident at once. */
#define CHUNK_BYTES (4 * MEBIBYTE)
enum { CHUNK_ROW_MULTIPLE = MAX_READ_ROWS };
/* Left to page faults, a file comes in small reads, one at a time: slow from a network mount. */
#define READ_AHEAD_BYTES (32 * MEBIBYTE)
/* For a device that has no threads on the host. More would outrun any link to it. */
enum { MOST_OWN_THREADS = 16 };

typedef struct {
    const runtime_spec *spec;
    device *target;
    infer_error *error;
    const load *end; /* of the rank's loads */
    pool *workers, *own_workers;
    slice_buffer memory;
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

/* NULL for a weight that is in no file. */
static const reader *stored_reader(const loader *l, const load *item, int expert) {
    const reader **readers = l->spec->sources[item->weight].readers;
    return readers ? readers[expert] : NULL;
}

/* ---- Chunks ---- */

/* The file's rows come into memory whole, however few of their columns the slice has. */
static size_t resident_row_bytes(const loader *l, const load *item) {
    const weight *w = weight_of(l, item);
    const reader *stored = stored_reader(l, item, 0);
    weight_format format =
        stored && w->quantized_at_load ? stored->format : l->spec->sources[item->weight].format;
    return MAX(
        dtype_bytes(format.element, (size_t)weight_columns(&l->spec->plan->program, w)),
        dtype_bytes(item->matrices.first.format.element, (size_t)range_size(item->slice.columns)));
}

static chunk chunk_at(const loader *l, const load *item, int expert, int row) {
    int most =
        (int)ROUND_UP(DIVIDE_UP(CHUNK_BYTES, resident_row_bytes(l, item)), CHUNK_ROW_MULTIPLE);
    int left = range_size(item->slice.rows) - row;
    return (chunk){item, expert, row, item->floats ? left : MIN(left, most)};
}

static chunk first_chunk(const loader *l, const load *item) {
    return item == l->end ? (chunk){.item = item} : chunk_at(l, item, item->slice.experts.first, 0);
}

static bool ends_its_block(chunk c) {
    return c.row + c.rows == range_size(c.item->slice.rows);
}

static chunk next_chunk(const loader *l, chunk c) {
    if (!ends_its_block(c))
        return chunk_at(l, c.item, c.expert, c.row + c.rows);
    if (c.expert + 1 < c.item->slice.experts.end)
        return chunk_at(l, c.item, c.expert + 1, 0);
    return first_chunk(l, c.item + 1);
}

static infer_range rows_of(chunk c) {
    int first = c.item->slice.rows.first + c.row;
    return (infer_range){first, first + c.rows};
}

static size_t resident_bytes(const loader *l, chunk c) {
    return (size_t)c.rows * resident_row_bytes(l, c.item);
}

/* All the chunks of a transposed matrix have the same pages, so only one is `their_turn`. */
static void visit_pages(const loader *l, chunk c, bool their_turn, page_action *visit) {
    const reader *from = stored_reader(l, c.item, c.expert);
    if (from && from->visit_pages && (their_turn || !from->transposes))
        from->visit_pages(from, from->transposes ? c.item->slice.rows : rows_of(c),
                          c.item->slice.columns, visit);
}

/* ---- Reading ---- */

/* Scaled so that a matmul keeps its input's size, as in a trained model. */
static random_block random_origin(const loader *l, chunk c) {
    enum { ARRAY_EXPONENT = 2 };
    const program *p = &l->spec->plan->program;
    const weight *w = weight_of(l, c.item);
    const tensor_ref *where = &(w->tied_to == NONE ? w : &p->weights[w->tied_to])->published;
    int exponent = weight_is_matrix(w) ? ilogb(weight_columns(p, w)) / 2 : ARRAY_EXPONENT;
    /* Parts that interleave would otherwise have the same rows. */
    uint64_t part = where->run_rows ? (uint64_t)where->first_row << 32 : 0;
    uint64_t seed[] = {hash_bytes(where->tensor, strlen(where->tensor)), part | (uint64_t)c.expert};
    return (random_block){.seed = (uint32_t)hash_bytes(seed, sizeof seed),
                          .first_row = where->first_row,
                          .scale = ldexpf(1, -exponent)};
}

/* For the readers that are made for one chunk. */
typedef struct {
    random_matrix random;
    quantized_matrix quantized;
} reader_room;

static const reader *reader_of(const loader *l, chunk c, reader_room *room) {
    const weight *w = weight_of(l, c.item);
    const reader *from = stored_reader(l, c.item, c.expert);
    if (!from) {
        room->random =
            random_matrix_of(w->quantized_at_load ? plain_format(DTYPE_F32) : w->format,
                             weight_columns(&l->spec->plan->program, w), random_origin(l, c));
        from = &room->random.base;
    }
    if (!w->quantized_at_load)
        return from;
    room->quantized =
        quantized_matrix_of(from, w->format.element, tensor_name_of(&w->published, c.expert));
    return &room->quantized.base;
}

static bool find_workers(loader *l) {
    if (l->workers)
        return true;
    int threads = MIN(resources_cores("") / l->spec->plan->ranks, MOST_OWN_THREADS);
    l->workers = l->own_workers = pool_create(MAX(threads, 1), false, l->error);
    return l->workers;
}

/* A back end widens plain formats itself. */
static weight_format format_to_load(const reader *from, const matrix *to) {
    if (format_is_plain(from->format))
        return from->format;
    return format_is_plain(to->format) ? plain_format(DTYPE_F32) : to->format;
}

/* ---- Copying ---- */

static bool fill_array(loader *l, chunk c, float *floats) {
    const weight *w = weight_of(l, c.item);
    int columns = range_size(c.item->slice.columns);
    if (w->kind == WEIGHT_CONSTANT) {
        bool is_long = w->long_constant && l->spec->max_context > w->short_context;
        memcpy(floats, (is_long ? w->long_constant : w->constant) + rows_of(c).first,
               (size_t)c.rows * sizeof *floats);
        return true;
    }
    reader_room room;
    const reader *from = reader_of(l, c, &room);
    weight_view view;
    if (!reader_slice(from, (slice_request){rows_of(c), c.item->slice.columns, from->format}, NULL,
                      &l->memory, &view, l->error))
        return false;
    bool near_1 = w->kind == WEIGHT_GAIN_LESS_1 ||
                  (w->kind == WEIGHT_GAIN && !stored_reader(l, c.item, c.expert));
    for (int row = 0; row < c.rows; row++)
        for (int column = 0; column < columns; column++)
            *floats++ = view_value(&view, row, column) + (float)near_1;
    return true;
}

static bool load_array(loader *l, chunk c) {
    const load *item = c.item;
    size_t columns = (size_t)range_size(item->slice.columns);
    size_t bytes = (size_t)c.rows * columns * sizeof(float);
    size_t row = (size_t)(c.expert - item->slice.experts.first) * (size_t)item->array_rows +
                 (size_t)item->first_row;
    float *floats = malloc(MAX(bytes, sizeof *floats));
    bool ok =
        (floats || FAIL_MEMORY(l->error)) && fill_array(l, c, floats) &&
        l->spec->backend->write(l->target, item->floats + row * columns, floats, bytes, l->error);
    free(floats);
    return ok;
}

static bool load_matrix(loader *l, chunk c) {
    const load *item = c.item;
    matrix to = item->matrices.first;
    to.data =
        (char *)to.data + (size_t)(c.expert - item->slice.experts.first) * item->matrices.stride;
    infer_range rows = {item->first_row + c.row, item->first_row + c.row + c.rows};
    reader_room room;
    const reader *from = reader_of(l, c, &room);
    if (from == &room.random.base && format_is_plain(from->format)) {
        random_block block = room.random.origin;
        block.first_row += rows_of(c).first;
        block.first_column = item->slice.columns.first;
        return l->spec->backend->randomize_rows(l->target, &to, rows, block, l->error);
    }
    slice_request wanted = {rows_of(c), item->slice.columns, format_to_load(from, &to)};
    weight_view view;
    return (slice_is_in_place(from, wanted.format) || find_workers(l)) &&
           reader_slice(from, wanted, l->workers, &l->memory, &view, l->error) &&
           l->spec->backend->load_rows(l->target, &to, rows, &view, l->error);
}

static bool load_all(loader *l, const load *first, load_progress *progress) {
    chunk ahead = first_chunk(l, first);
    size_t lead = 0; /* bytes that have been asked for, and not yet copied */
    for (chunk c = ahead; c.item != l->end; c = next_chunk(l, c)) {
        for (; ahead.item != l->end && lead < READ_AHEAD_BYTES; ahead = next_chunk(l, ahead)) {
            lead += resident_bytes(l, ahead);
            visit_pages(l, ahead, ahead.row == 0, safetensors_prefetch);
        }
        if (!(c.item->floats ? load_array(l, c) : load_matrix(l, c)))
            return false;
        visit_pages(l, c, ends_its_block(c), safetensors_release);
        lead -= resident_bytes(l, c);
        progress->bytes_done += (uint64_t)c.rows * row_bytes(l->spec, c.item);
        if (progress->stopped)
            return FAIL(l->error, INFER_CANCELLED, "loading was cancelled");
    }
    return true;
}

bool load_weights(const runtime_spec *spec, const binding *bound, device *target,
                  load_progress *progress, infer_error *error) {
    loader l = {spec, target, error, bound->loads + bound->load_count,
                .workers = spec->backend->workers ? spec->backend->workers(target) : NULL};
    bool ok = load_all(&l, bound->loads, progress);
    pool_destroy(l.own_workers);
    free(l.memory.data);
    return ok;
}
