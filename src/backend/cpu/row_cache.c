#include "backend/cpu/row_cache.h"

#include "cpu/formats.h"

key_list cpu_keys_of_row(const cpu_device *self, const row_cache *cache, int row) {
    return (key_list){cache, batch_pages(&self->step, cache->layout, self->step.row_sequences[row]),
                      NULL};
}

static char *key_at(const key_list *keys, int index) {
    int position = keys->chosen ? (int)keys->chosen[index] : index;
    return cache_row_at(keys->cache, keys->pages[position / PAGE_TOKENS], position);
}

void cpu_cache_row(const cpu_device *self, const row_cache *cache, int row, const float *key) {
    key_list all = cpu_keys_of_row(self, cache, row);
    void *slot = key_at(&all, self->step.positions[row]);
    if (cache->type == DTYPE_F32) {
        memcpy(slot, key, (size_t)cache->width * sizeof(float));
        return;
    }
    for (int i = 0; i < cache->width; i++)
        ((uint16_t *)slot)[i] = bf16_from_float(key[i]);
}

static matrix float_panels(workspace *from, int rows, int columns) {
    matrix made = cpu_matrix(rows, columns, plain_format(DTYPE_F32));
    made.data = workspace_take(from, CPU_FORMATS[made.layout].bytes(&made));
    return made;
}

key_scorer cpu_place_scorer(workspace *from, int queries, int width) {
    int stride = ROUND_UP(queries, PANEL_ROWS) | PANEL_ROWS; /* an odd number of cache lines */
    key_scorer made = {.matmul = workspace_take(from, MATMUL_SCRATCH_FLOATS * sizeof(float))};
    made.queries = float_panels(from, queries, width);
    made.values = float_panels(from, width, BLOCK_KEYS);
    made.scores = (activation){workspace_take(from, (size_t)stride * BLOCK_KEYS * sizeof(float)),
                               queries, stride};
    return made;
}

void cpu_set_queries(const key_scorer *self, activation queries) {
    const matrix *to = &self->queries;
    plane floats = {(const char *)queries.data, (size_t)queries.stride * sizeof(float)};
    for (int first = 0; first < to->rows; first += PANEL_ROWS) {
        weight_view from = {to->format, .elements = floats, .first_row = first};
        CPU_FORMATS[to->layout].pack(to, (infer_range){first, MIN(first + PANEL_ROWS, to->rows)},
                                     (infer_range){0, to->columns}, &from);
    }
}

/* The loops of a fixed length become vector code. */
static void widen_key(float *to, size_t chunk_stride, const char *key, const row_cache *cache) {
    int whole = cache->width / CHUNK_COLUMNS * CHUNK_COLUMNS;
    for (int first = 0; first < whole; first += CHUNK_COLUMNS, to += chunk_stride) {
        if (cache->type == DTYPE_F32) {
            memcpy(to, (const float *)key + first, CHUNK_COLUMNS * sizeof(float));
            continue;
        }
        const uint16_t *from = (const uint16_t *)key + first;
        for (int i = 0; i < CHUNK_COLUMNS; i++)
            to[i] = bf16_to_float(from[i]);
    }
    for (int i = whole; i < ROUND_UP(cache->width, CHUNK_COLUMNS); i++)
        to[i - whole] = i < cache->width ? dtype_load(cache->type, key, (size_t)i) : 0;
}

void cpu_multiply_alone(const kernel_set *kernels, const matmul *work, float *scratch) {
    for (int part = 0, parts = kernels->float_matmul->parts(work); part < parts; part++)
        kernels->float_matmul->multiply(work, part, scratch);
}

void cpu_score_keys(key_scorer *self, const kernel_set *kernels, const key_list *keys,
                    infer_range block) {
    enum { KEYS_AHEAD = 2 };
    /* A panel has an even number of columns, so the last key may come twice. */
    int count = self->values.columns = ROUND_UP(block.end - block.first, 2);
    size_t bytes = (size_t)keys->cache->width * dtype_size(keys->cache->type);
    float *chunks = self->values.data;
    for (int i = 0; i < count; i++) {
        const char *ahead = key_at(keys, MIN(block.first + i + KEYS_AHEAD, block.end - 1));
        for (size_t line = 0; line < bytes; line += LINE_BYTES)
            prefetch_near((uintptr_t)ahead + line);
        widen_key(chunks + chunked_index(count, i, 0), (size_t)count * CHUNK_COLUMNS,
                  key_at(keys, MIN(block.first + i, block.end - 1)), keys->cache);
    }
    matmul work = {.input = chunks,
                   .rows = count,
                   .columns = keys->cache->width,
                   .weight = self->queries,
                   .out = self->scores};
    cpu_multiply_alone(kernels, &work, self->matmul);
}
