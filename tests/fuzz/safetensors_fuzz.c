/* Input: config.json, a shard index, then two shards, each as its header and the size of its data.
 * With no index, the rest is all of model.safetensors. The model's weights are then looked for. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "harness.h"
#include "models/model.h"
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

static bool is_in_a_tensor(const checkpoint *files, const char *data, size_t bytes, dtype type) {
    for (int i = 0; i < files->tensor_count; i++) {
        const tensor *entry = files->tensors[i];
        size_t offset = (uintptr_t)data - (uintptr_t)entry->data;
        if (offset < entry->bytes)
            return entry->is_float && entry->type == type && bytes <= entry->bytes - offset;
    }
    return false;
}

static void check_sources(const program *p, const checkpoint *files, const weight_source *sources) {
    for (weight_id id = 0; id < p->weight_count; id++) {
        const weight *w = &p->weights[id];
        dtype type = sources[id].format.element;
        size_t bytes =
            (size_t)p->axes[w->rows].channels * dtype_bytes(type, (size_t)weight_columns(p, w));
        for (int block = 0; w->kind != WEIGHT_CONSTANT && block < weight_blocks(p, w); block++)
            require(is_in_a_tensor(files, view_row(&sources[id].views[block], 0), bytes, type),
                    "all that the loader reads of a weight is in one tensor of its type");
    }
}

static void find_weights(const checkpoint *files) {
    arena memory = {0};
    model_spec model = {0};
    infer_error error = {0};
    if (accepted(model_read(&model, &memory, scratch_folder(), NULL, &error), &error)) {
        const weight_source *sources = sources_find(&model.program, files, &memory, NULL, &error);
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
