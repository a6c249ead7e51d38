#include "checkpoint/safetensors.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/numbers.h"

static bool map_file(safetensors *file, const char *path, infer_error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return file_fail("open", path, error);
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
        error_set(error, INFER_ERROR_FILE, "%s is not a regular file", path);
    } else if ((size_t)status.st_size < sizeof(uint64_t)) {
        error_set(error, INFER_ERROR_FILE, "%s has only %jd bytes; download it again", path,
                  (intmax_t)status.st_size);
    } else {
        file->path = path;
        file->opened = status;
        file->bytes = (size_t)status.st_size;
        void *mapping = mmap(NULL, file->bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (mapping == MAP_FAILED)
            file_fail("map", path, error);
        else
            file->mapping = mapping;
    }
    close(descriptor);
    return file->mapping;
}

static bool damaged(const tensor *entry, const char *cause, infer_error *error) {
    return FAIL(error, INFER_ERROR_FILE, "%s is damaged: tensor %s %s", entry->path, entry->name,
                cause);
}

static bool read_shape(tensor *entry, arena *memory, const json *list, infer_error *error) {
    if (!json_is(list, JSON_ARRAY))
        return damaged(entry, "has no shape", error);
    int64_t *sizes = ARENA_NEW(memory, int64_t, list->count, error);
    if (!sizes)
        return false;
    entry->sizes = sizes;
    size_t bytes = dtype_size(entry->type);
    JSON_EACH (size, list) {
        if (!json_integer(size, 0, INT64_MAX, &sizes[entry->dimensions]) ||
            __builtin_mul_overflow(bytes, sizes[entry->dimensions++], &bytes))
            return damaged(entry, "has an impossible shape", error);
    }
    if (entry->is_float && bytes != entry->bytes)
        return damaged(entry, "has a shape that disagrees with its data_offsets", error);
    return true;
}

/* A tensor and its place, before we know that it lies inside the file. */
typedef struct {
    tensor tensor;
    int64_t begin;
} listing;

static bool read_listing(listing *to, arena *memory, const json *from, infer_error *error) {
    tensor *entry = &to->tensor;
    const json *type = json_get(from, "dtype"), *offsets = json_get(from, "data_offsets");
    entry->name = arena_copy(memory, from->key, from->key_length, error);
    if (!entry->name)
        return false;
    if (!json_is(type, JSON_STRING))
        return damaged(entry, "has no dtype", error);
    entry->type_name = arena_copy(memory, type->text, type->count, error);
    for (dtype known = 0; (int)known < PLAIN_DTYPES; known++) {
        if (json_text_is(type, dtype_name(known))) {
            entry->is_float = true;
            entry->type = known;
        }
    }
    int64_t end;
    if (!json_is(offsets, JSON_ARRAY) || offsets->count != 2 ||
        !json_integer(&offsets->items[0], 0, INT64_MAX, &to->begin) ||
        !json_integer(&offsets->items[1], to->begin, INT64_MAX, &end))
        return damaged(entry, "has impossible data_offsets", error);
    entry->bytes = (size_t)(end - to->begin);
    return entry->type_name && read_shape(entry, memory, json_get(from, "shape"), error);
}

static int by_place(const void *left, const void *right) {
    const listing *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->tensor.bytes > b->tensor.bytes) - (a->tensor.bytes < b->tensor.bytes);
}

static bool check_places(const safetensors *file, const char *path, const listing *listings,
                         size_t data_start, infer_error *error) {
    size_t end = data_start;
    for (const listing *next = listings; next < listings + file->count; next++) {
        if (data_start + (size_t)next->begin != end)
            return damaged(&next->tensor, "overlaps another, or its data_offsets leave a gap",
                           error);
        end += next->tensor.bytes;
    }
    if (end == file->bytes)
        return true;
    return FAIL(error, INFER_ERROR_FILE, "%s is %zu bytes %s (%zu, not %zu); download it again",
                path, MAX(end, file->bytes) - MIN(end, file->bytes),
                end > file->bytes ? "short" : "too long", file->bytes, end);
}

static bool read_tensors(safetensors *file, arena *memory, arena *scratch, const char *path,
                         size_t header_bytes, infer_error *error) {
    const char *text = (const char *)file->mapping + sizeof(uint64_t);
    const json *header = json_parse(scratch, path, text, header_bytes, error);
    if (!header)
        return FAIL(error, error->status, "%s, in the safetensors header", error->message);
    if (!json_is(header, JSON_OBJECT))
        return FAIL(error, INFER_ERROR_FILE, "%s: the header is not a JSON object", path);
    listing *listings = ARENA_NEW(scratch, listing, header->count, error);
    file->tensors = ARENA_NEW(memory, tensor, header->count, error);
    if (!listings || !file->tensors)
        return false;
    JSON_EACH (member, header) {
        if (strcmp(member->key, "__metadata__") == 0)
            continue;
        listings[file->count].tensor.path = path;
        if (!read_listing(&listings[file->count++], memory, member, error))
            return false;
    }
    qsort(listings, (size_t)file->count, sizeof *listings, by_place);
    if (!check_places(file, path, listings, sizeof(uint64_t) + header_bytes, error))
        return false;
    for (int i = 0; i < file->count; i++) {
        file->tensors[i] = listings[i].tensor;
        file->tensors[i].data = text + header_bytes + listings[i].begin;
    }
    return true;
}

bool safetensors_open(safetensors *file, arena *memory, const char *path, infer_error *error) {
    if (!map_file(file, path, error) ||
        !file_refuse_lfs_pointer(path, file->mapping, file->bytes, error))
        return false;
    uint64_t header_bytes;
    memcpy(&header_bytes, file->mapping, sizeof header_bytes);
    if (header_bytes > MAX_HEADER_BYTES)
        return FAIL(error, INFER_ERROR_FILE,
                    "%s is not a safetensors file: its header would pass the limit of 100 MB",
                    path);
    if (header_bytes > file->bytes - sizeof header_bytes)
        return FAIL(error, INFER_ERROR_FILE, "%s is cut short in its header; download it again",
                    path);
    file->header_bytes = header_bytes;
    arena scratch = {0};
    bool ok = read_tensors(file, memory, &scratch, path, header_bytes, error);
    arena_free(&scratch);
    return ok;
}

void safetensors_close(safetensors *file) {
    if (file->mapping)
        munmap(file->mapping, file->bytes);
    *file = (safetensors){0};
}

static bool same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A copy can restore the modification time, but not the time of the last status change. */
bool safetensors_check_unchanged(const safetensors *file, infer_error *error) {
    const struct stat *then = &file->opened;
    struct stat now;
    if (stat(file->path, &now) == 0 && now.st_ino == then->st_ino && now.st_size == then->st_size &&
        same_time(now.st_mtim, then->st_mtim) && same_time(now.st_ctim, then->st_ctim))
        return true;
    return FAIL(error, INFER_ERROR_FILE,
                "%s changed while it was loading; try again when nothing is writing to it",
                file->path);
}

static void advise(const char *data, size_t bytes, int advice) {
    size_t into_page = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)data - into_page, into_page + bytes, advice);
}

/* Linux cuts each such request to the device's largest read, which may be this small. */
void safetensors_prefetch(const void *data, size_t bytes) {
    const size_t piece = 128 << 10;
    for (size_t done = 0; done < bytes; done += piece)
        advise((const char *)data + done, MIN(piece, bytes - done), MADV_WILLNEED);
}

void safetensors_release(const void *data, size_t bytes) {
    advise(data, bytes, MADV_DONTNEED);
}
