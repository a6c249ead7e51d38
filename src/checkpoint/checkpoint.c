#include "checkpoint/checkpoint.h"

#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/numbers.h"

#define MAX_INDEX_BYTES (64 * MEBIBYTE)
enum { MAX_SHARDS = 4096 };

static const char SINGLE_FILE[] = "model.safetensors";
static const char INDEX_FILE[] = "model.safetensors.index.json";

/* Data parallelism and torch.compile wrap a model in either order. */
static const char *without_prefixes(const char *name) {
    static const char *const prefixes[] = {"module.", "_orig_mod.", "module.", "model.",
                                           "backbone."};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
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
static bool open_files(checkpoint *self, const char *folder, const char *const *names, int count,
                       const infer_callbacks *callbacks, infer_error *error) {
    self->files = ARENA_NEW(&self->memory, safetensors, (size_t)count, error);
    if (!self->files)
        return false;
    int bad = 0;
    size_t header_bytes = 0;
    for (int i = 0; i < count; i++) {
        infer_error later;
        if (!open_next_file(self, folder, names[i], bad ? &later : error) && bad++ > 0)
            log_line(callbacks, INFER_LOG_WARNING, "%s", later.message);
        /* An index can name one file in thousands of ways. */
        header_bytes += self->files[i].header_bytes;
        if (header_bytes > MAX_HEADER_BYTES)
            return FAIL(error, INFER_ERROR_FILE,
                        "%s: the headers of its files come to more than the limit of 100 MB",
                        self->path);
    }
    if (bad > 1)
        return FAIL(error, error->status, "%d of the %d weight files are bad; the first: %s", bad,
                    count, error->message);
    return !bad && add_tensors(self, error);
}

static bool stays_in_folder(const char *name) {
    size_t length = strlen(name);
    return length && name[0] != '/' && strncmp(name, "../", 3) != 0 && !strstr(name, "/../");
}

/* Puts each file that the index names in `names`, once, in order. */
static bool list_shards(const char *path, const json *index, map *seen, const char **names,
                        infer_error *error) {
    const json *weight_map = json_get(index, "weight_map");
    if (!json_is(weight_map, JSON_OBJECT) || weight_map->count == 0)
        return FAIL(error, INFER_ERROR_FILE, "%s has no weight_map", path);
    JSON_EACH (entry, weight_map) {
        if (!json_text(entry) || !stays_in_folder(entry->text))
            return FAIL(error, INFER_ERROR_FILE,
                        "%s:%d: the file of %s must be a name inside the model's folder", path,
                        entry->line, entry->key);
        if (map_get(seen, entry->text, entry->count) != MAP_ABSENT)
            continue;
        if (seen->count == MAX_SHARDS)
            return FAIL(error, INFER_ERROR_FILE, "%s lists more than the limit of %d files", path,
                        MAX_SHARDS);
        names[seen->count] = entry->text;
        if (!map_put(seen, entry->text, entry->count, 0, error))
            return false;
    }
    return true;
}

static bool open_shards(checkpoint *self, const char *folder, const infer_callbacks *callbacks,
                        infer_error *error) {
    arena scratch = {0};
    map seen = {0};
    const json *index = json_read(&scratch, self->path, MAX_INDEX_BYTES, error);
    const char **names = index ? ARENA_NEW(&scratch, const char *, MAX_SHARDS, error) : NULL;
    bool ok = names && list_shards(self->path, index, &seen, names, error) &&
              open_files(self, folder, names, (int)seen.count, callbacks, error);
    map_free(&seen);
    arena_free(&scratch);
    return ok;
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
    static const char *const others[] = {SINGLE_FILE, "consolidated.safetensors",
                                         "consolidated.safetensors.index.json",
                                         "adapter_model.safetensors"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        const char *path = arena_format(&self->memory, error, "%s/%s", folder, others[i]);
        if (!path)
            return false;
        if (file_exists(path) && !has_read(self, path))
            log_line(callbacks, INFER_LOG_NOTE, "ignoring %s; the weights are those of %s", path,
                     self->path);
    }
    return true;
}

bool checkpoint_open(checkpoint *self, const char *folder, const infer_callbacks *callbacks,
                     infer_error *error) {
    const char *index = arena_format(&self->memory, error, "%s/%s", folder, INDEX_FILE);
    const char *single = arena_format(&self->memory, error, "%s/%s", folder, SINGLE_FILE);
    if (!index || !single)
        return false;
    self->path = file_exists(index) ? index : single;
    if (!file_exists(self->path))
        return FAIL(error, INFER_ERROR_FILE,
                    "%s has neither %s nor %s; other formats, such as pytorch_model.bin, "
                    "consolidated.safetensors and GGUF, are not supported",
                    folder, SINGLE_FILE, INDEX_FILE);
    bool ok = self->path == index
                  ? open_shards(self, folder, callbacks, error)
                  : open_files(self, folder, (const char *[]){SINGLE_FILE}, 1, callbacks, error);
    return ok && mention_ignored(self, folder, callbacks, error);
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
