/* Input: config.json, a shard index, then two shards, each as its header and the size of its data.
 * With no index, the rest is all of model.safetensors. The model's weights are then looked for. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "harness.h"
#include "models/model.h"
#include "readers/formats.h"
#include "readers/reader.h"
#include "runtime/sources.h"

#define INDEX "model.safetensors.index.json"

void prepare(void) {}

/* The data is zeros, but for the digits that it starts with, so a tied pair can differ. */
static void write_shard(const char *name, span *input) {
    span header = take_part(input), digits = take_part(input);
    buffer file = {0};
    buffer_append(&file, &(uint64_t){header.length}, sizeof(uint64_t));
    buffer_append(&file, header.data, header.length);
    size_t data_start = file.length;
    buffer_append(&file, digits.data, digits.length);
    size_t data_bytes = strtoul(file.data + data_start, NULL, 10) % MEBIBYTE;
    const char *path = write_part(name, span_of_buffer(&file));
    require(truncate(path, (off_t)(data_start + data_bytes)) == 0, "a shard can be written");
    buffer_free(&file);
}

static void write_weights(span input) {
    span index = take_part(&input);
    const char *index_path = write_part(INDEX, index);
    if (index.length) {
        remove(write_part("model.safetensors", input));
        write_shard("a", &input);
        write_shard("b", &input);
    } else {
        remove(index_path);
        write_part("model.safetensors", input);
    }
}

/* The sanitizer does not watch mapped files. */
static void check_bounds(const safetensors *file) {
    const char *start = file->mapping;
    for (const tensor *entry = file->tensors; entry < file->tensors + file->count; entry++) {
        require(entry->data >= start && entry->bytes <= file->bytes &&
                    (size_t)(entry->data - start) <= file->bytes - entry->bytes,
                "a tensor lies within its file");
        size_t bytes = dtype_size(entry->type);
        for (int i = 0; i < entry->dimensions; i++)
            bytes *= (size_t)entry->sizes[i];
        require(!entry->is_float || bytes == entry->bytes, "a tensor's shape fits its bytes");
    }
}

static const checkpoint *mapped;

static void check_pages(const void *data, size_t bytes) {
    bool inside = false;
    for (int i = 0; i < mapped->tensor_count; i++) {
        const tensor *entry = mapped->tensors[i];
        size_t offset = (uintptr_t)data - (uintptr_t)entry->data;
        inside |= offset < entry->bytes && bytes <= entry->bytes - offset;
    }
    require(inside, "all that a reader reads of a plane is in one tensor");
}

/* As a rank does, from a column that may be inside a block. */
static void check_reader(const reader *from, weight_format format, int rows) {
    slice_request wanted = {{0, rows}, {from->columns / 3, from->columns}, from->format};
    from->visit_pages(from, wanted.rows, (infer_range){0, from->columns}, check_pages);
    if (!format_is_plain(from->format))
        wanted.format = format_of_slice(format, wanted.columns);
    slice_buffer memory = {0};
    weight_view view;
    infer_error error = {0};
    if (accepted(reader_slice(from, wanted, NULL, &memory, &view, &error), &error)) {
        volatile float last = view_value(&view, rows - 1, range_size(wanted.columns) - 1);
        (void)last;
    }
    free(memory.data);
}

static void check_sources(const program *p, const checkpoint *files, const weight_source *sources) {
    mapped = files;
    for (weight_id id = 0; id < p->weight_count; id++) {
        const weight *w = &p->weights[id];
        for (int block = 0; w->kind != WEIGHT_CONSTANT && block < weight_blocks(p, w); block++)
            check_reader(sources[id].readers[block], sources[id].format, p->axes[w->rows].channels);
    }
}

static void find_weights(const checkpoint *files) {
    arena memory = {0};
    model_spec model = {0};
    infer_error error = {0};
    if (accepted(model_read(&model, &memory, scratch_folder(), NULL, NULL, &error), &error)) {
        const weight_source *sources =
            sources_find(&model.program, &model.quantization, files, &memory, NULL, &error);
        if (accepted(sources, &error))
            check_sources(&model.program, files, sources);
    }
    arena_free(&memory);
}

void fuzz(span input) {
    write_part("config.json", take_part(&input));
    write_weights(input);
    checkpoint files = {0};
    infer_error error = {0};
    if (accepted(checkpoint_open(&files, scratch_folder(), NULL, &error), &error)) {
        for (int i = 0; i < files.file_count; i++)
            check_bounds(&files.files[i]);
        for (int i = 0; i < files.tensor_count; i++)
            require(checkpoint_find(&files, files.tensors[i]->name) == i, "a tensor can be found");
        find_weights(&files);
    }
    checkpoint_close(&files);
}
