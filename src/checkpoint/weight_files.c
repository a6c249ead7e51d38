#include "checkpoint/weight_files.h"

#include <string.h>

#include "base/map.h"
#include "base/numbers.h"
#include "base/strings.h"
#include "checkpoint/config.h"

#define MAX_INDEX_BYTES (64 * MEBIBYTE)
#define INDEX_SUFFIX ".safetensors.index.json"
enum { MAX_SHARDS = 4096 };

static bool is_name_in_folder(const json *node) {
    const char *name = json_text(node);
    return name && *name && strlen(name) == node->count && name[0] != '/' &&
           !starts_with(name, "../") && !strstr(name, "/../");
}

bool weight_files_from_config(arena *memory, const char *folder, const char **name,
                              infer_error *error) {
    static const char key[] = "transformers_weights";
    config file = {.error = error};
    if (!config_open(&file, memory, folder, "config.json"))
        return false;
    const json *node = config_node(&file, key);
    *name = json_text(node);
    if (!node || (is_name_in_folder(node) &&
                  (ends_with(node->text, ".safetensors") || ends_with(node->text, INDEX_SUFFIX))))
        return true;
    return FAIL(error, INFER_ERROR_FILE,
                "%s:%d: %s must name a .safetensors or " INDEX_SUFFIX
                " file inside the model's folder",
                file.path, node->line, key);
}

static bool add_file(arena *memory, file_list *files, const char *name, infer_error *error) {
    files->names =
        arena_extend(memory, files->names, (size_t)files->count, sizeof *files->names, error);
    const char *copy = files->names ? arena_copy(memory, name, strlen(name), error) : NULL;
    if (copy)
        files->names[files->count++] = copy;
    return copy;
}

static bool list_shards(arena *memory, const char *path, const json *index, map *seen,
                        file_list *files, infer_error *error) {
    const json *weight_map = json_get(index, "weight_map");
    if (!json_is(weight_map, JSON_OBJECT) || weight_map->count == 0)
        return FAIL(error, INFER_ERROR_FILE, "%s has no weight_map", path);
    JSON_EACH (entry, weight_map) {
        if (!is_name_in_folder(entry))
            return FAIL(error, INFER_ERROR_FILE,
                        "%s:%d: the file of %s must be a name inside the model's folder", path,
                        entry->line, entry->key);
        if (map_get(seen, entry->text, entry->count) != MAP_ABSENT)
            continue;
        if (files->count == MAX_SHARDS)
            return FAIL(error, INFER_ERROR_FILE, "%s lists more than the limit of %d files", path,
                        MAX_SHARDS);
        if (!map_put(seen, entry->text, entry->count, 0, error) ||
            !add_file(memory, files, entry->text, error))
            return false;
    }
    return true;
}

bool weight_files_list(arena *memory, const char *folder, const char *name, file_list *files,
                       infer_error *error) {
    *files = (file_list){0};
    if (!ends_with(name, INDEX_SUFFIX))
        return add_file(memory, files, name, error);
    arena scratch = {0};
    map seen = {0};
    const char *path = arena_format(&scratch, error, "%s/%s", folder, name);
    const json *index = path ? json_read(&scratch, path, MAX_INDEX_BYTES, error) : NULL;
    bool ok = index && list_shards(memory, path, index, &seen, files, error);
    map_free(&seen);
    arena_free(&scratch);
    return ok;
}
