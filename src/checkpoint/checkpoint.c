#include "checkpoint/checkpoint.h"

#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/strings.h"
#include "checkpoint/weight_files.h"

/* Data parallelism and torch.compile wrap a model in either order. */
static const char *without_prefixes(const char *name) {
    static const char *const prefixes[] = {"module.", "_orig_mod.", "module.", "model.",
                                           "backbone."};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (starts_with(name, prefixes[i]))
            name += strlen(prefixes[i]);
    return name;
}

int checkpoint_find(const checkpoint *self, const char *name) {
    name = without_prefixes(name);
    return map_get(&self->by_name, name, strlen(name));
}

static bool add_tensors(checkpoint *self, infer_error *error) {
    size_t total = 0;
    for (int i = 0; i < self->file_count; i++)
        total += (size_t)self->files[i].count;
    self->tensors = ARENA_NEW(&self->memory, const tensor *, total, error);
    for (int i = 0; self->tensors && i < self->file_count; i++) {
        for (int t = 0; t < self->files[i].count; t++) {
            const tensor *entry = &self->files[i].tensors[t];
            int twin = checkpoint_find(self, entry->name);
            if (twin != MAP_ABSENT)
                return FAIL(error, INFER_ERROR_FILE, "%s: tensor %s is stored twice; see %s too",
                            entry->path, entry->name, self->tensors[twin]->path);
            const char *name = without_prefixes(entry->name);
            if (!map_put(&self->by_name, name, strlen(name), self->tensor_count, error))
                return false;
            self->tensors[self->tensor_count++] = entry;
        }
    }
    return self->tensors;
}

static bool open_next_file(checkpoint *self, const char *folder, const char *name,
                           infer_error *error) {
    const char *path = arena_format(&self->memory, error, "%s/%s", folder, name);
    safetensors *file = &self->files[self->file_count++];
    return path && safetensors_open(file, &self->memory, path, error);
}

/* One line cannot hold the faults of many files, so all but the first go to the log. */
static bool open_files(checkpoint *self, const char *folder, file_list list,
                       const infer_callbacks *callbacks, infer_error *error) {
    self->files = ARENA_NEW(&self->memory, safetensors, (size_t)list.count, error);
    if (!self->files)
        return false;
    int bad = 0;
    size_t header_bytes = 0;
    for (int i = 0; i < list.count; i++) {
        infer_error later;
        if (!open_next_file(self, folder, list.names[i], bad ? &later : error) && bad++ > 0)
            log_line(callbacks, INFER_LOG_WARNING, "%s", later.message);
        /* The limit is on the sum, as an index can list one file under thousands of names. */
        header_bytes += self->files[i].header_bytes;
        if (header_bytes > MAX_HEADER_BYTES)
            return FAIL(error, INFER_ERROR_FILE,
                        "%s: the headers of its files come to more than the limit of 100 MB",
                        self->path);
    }
    if (bad > 1)
        return FAIL(error, error->status, "%d of the %d weight files are bad; the first: %s", bad,
                    list.count, error->message);
    return !bad && add_tensors(self, error);
}

static bool has_read(const checkpoint *self, const char *path) {
    for (int i = 0; i < self->tensor_count; i++)
        if (strcmp(self->tensors[i]->path, path) == 0)
            return true;
    return false;
}

/* Weights that another program would load from this folder. */
static bool mention_ignored(checkpoint *self, const char *folder, const infer_callbacks *callbacks,
                            infer_error *error) {
    static const char *const others[] = {
        SINGLE_WEIGHTS_FILE, WEIGHTS_INDEX_FILE, "consolidated.safetensors",
        "consolidated.safetensors.index.json", "adapter_model.safetensors"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        const char *path = arena_format(&self->memory, error, "%s/%s", folder, others[i]);
        if (!path)
            return false;
        if (file_exists(path) && strcmp(path, self->path) != 0 && !has_read(self, path))
            log_line(callbacks, INFER_LOG_NOTE, "ignoring %s; the weights are those of %s", path,
                     self->path);
    }
    return true;
}

/* With PEFT installed, transformers applies such an adapter, so the weights alone may not be the
 * model that was meant. */
static bool refuse_adapter(arena *memory, const char *folder, infer_error *error) {
    const char *path = arena_format(memory, error, "%s/adapter_config.json", folder);
    return path && (!file_exists(path) ||
                    FAIL(error, INFER_ERROR_UNSUPPORTED,
                         "%s describes an adapter, which is not supported; merge it into the "
                         "weights, or remove that file to run them as they are",
                         path));
}

/* A single file wins: an unsharded save over a sharded one leaves the stale index behind. */
static const char *choose_file(arena *memory, const char *folder, infer_error *error) {
    const char *named;
    if (!weight_files_from_config(memory, folder, &named, error))
        return NULL;
    if (named)
        return named;
    const char *single = arena_format(memory, error, "%s/" SINGLE_WEIGHTS_FILE, folder);
    const char *index = arena_format(memory, error, "%s/" WEIGHTS_INDEX_FILE, folder);
    if (!single || !index)
        return NULL;
    if (file_exists(index) && !file_is_regular(single))
        return WEIGHTS_INDEX_FILE;
    if (file_exists(single))
        return SINGLE_WEIGHTS_FILE;
    error_set(error, INFER_ERROR_FILE,
              "%s has neither " SINGLE_WEIGHTS_FILE " nor " WEIGHTS_INDEX_FILE "; other formats, "
              "such as pytorch_model.bin, consolidated.safetensors and GGUF, are not supported",
              folder);
    return NULL;
}

bool checkpoint_open(checkpoint *self, const char *folder, const infer_callbacks *callbacks,
                     infer_error *error) {
    if (!refuse_adapter(&self->memory, folder, error))
        return false;
    const char *name = choose_file(&self->memory, folder, error);
    self->path = name ? arena_format(&self->memory, error, "%s/%s", folder, name) : NULL;
    file_list list;
    return self->path && weight_files_list(&self->memory, folder, name, &list, error) &&
           open_files(self, folder, list, callbacks, error) &&
           mention_ignored(self, folder, callbacks, error);
}

bool checkpoint_check_unchanged(const checkpoint *self, infer_error *error) {
    for (int i = 0; i < self->file_count; i++)
        if (!safetensors_check_unchanged(&self->files[i], error))
            return false;
    return true;
}

void checkpoint_close(checkpoint *self) {
    for (int i = 0; i < self->file_count; i++)
        safetensors_close(&self->files[i]);
    map_free(&self->by_name);
    arena_free(&self->memory);
    *self = (checkpoint){0};
}
