#include "hub/cache.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "hub/environment.h"

#define MAX_LISTING_BYTES (64 * MEBIBYTE)
enum { MAX_NAME_PART = 96, LISTING_VERSION = 1 };

bool is_hex(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

size_t plain_name_length(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("._-", text[length])))
        length++;
    return *text == '.' || length > MAX_NAME_PART ? 0 : length;
}

bool is_plain_name(const char *text) {
    return *text && plain_name_length(text) == strlen(text);
}

static bool fail_to_write(const char *path, infer_error *error) {
    return FAIL(error, INFER_ERROR_FILE, "cannot write %s: %s; HF_HUB_CACHE can name another cache",
                path, strerror(errno));
}

/* Makes each folder that a slash follows. `path` is NULL if formatting it failed. */
static bool make_folders(char *path, infer_error *error) {
    if (!path)
        return false;
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, ACCESSPERMS) != 0 && errno != EEXIST)
            return fail_to_write(path, error);
        *slash = '/';
    }
    return true;
}

static bool write_text(char *path, const char *text, infer_error *error) {
    if (!make_folders(path, error))
        return false;
    FILE *file = fopen(path, "we");
    if (!file)
        return fail_to_write(path, error);
    fputs(text, file);
    return fclose(file) == 0 || fail_to_write(path, error);
}

/* A unique path to write to before a rename. Containers that share a cache may share a pid too. */
static char *temporary_path(const hub_cache *cache, infer_error *error) {
    unsigned own = (unsigned)getpid();
    (void)!getentropy(&own, sizeof own);
    return arena_format(cache->memory, error, "%s/blobs/%x.incomplete", cache->root, own);
}

/* huggingface_hub's snapshot_download saves it. One that is missing or damaged tells nothing. */
static const json *read_listing(const hub_cache *cache, const char *commit) {
    infer_error ignored;
    const char *path =
        arena_format(cache->memory, &ignored, "%s/trees/%s.json", cache->root, commit);
    const json *tree = path ? json_read(cache->memory, path, MAX_LISTING_BYTES, &ignored) : NULL;
    const json *files = json_get(tree, "files");
    int64_t version;
    bool known =
        json_integer(json_get(tree, "format_version"), LISTING_VERSION, LISTING_VERSION, &version);
    return known && json_is(files, JSON_OBJECT) ? files : NULL;
}

static bool use_commit(hub_cache *cache, const char *commit, infer_error *error) {
    cache->commit = arena_copy(cache->memory, commit, SHA1_DIGITS, error);
    cache->snapshot = arena_format(cache->memory, error, "%s/snapshots/%s", cache->root, commit);
    cache->listing = read_listing(cache, commit);
    return cache->commit && cache->snapshot;
}

/* A reference that is missing or damaged leaves the commit unknown. */
static bool read_reference(hub_cache *cache, infer_error *error) {
    const char *path =
        arena_format(cache->memory, error, "%s/refs/%s", cache->root, cache->revision);
    if (!path)
        return false;
    char commit[SHA1_DIGITS + 1] = "";
    FILE *file = fopen(path, "re");
    bool found = file && fgets(commit, sizeof commit, file) && is_hex(commit, SHA1_DIGITS);
    if (file)
        fclose(file);
    return !found || use_commit(cache, commit, error);
}

bool cache_open(hub_cache *cache, arena *memory, const char *name, const char *revision,
                infer_error *error) {
    *cache = (hub_cache){.memory = memory, .revision = revision};
    const char *folder = hub_cache_folder(memory, error), *slash = strchr(name, '/');
    const char *leaf =
        arena_format(memory, error, "models--%.*s--%s", (int)(slash - name), name, slash + 1);
    if (!folder || !leaf)
        return false;
    cache->root = arena_format(memory, error, "%s/%s", folder, leaf);
    cache->locks = arena_format(memory, error, "%s/.locks/%s", folder, leaf);
    if (!cache->root || !cache->locks)
        return false;
    return is_hex(revision, SHA1_DIGITS) ? use_commit(cache, revision, error)
                                         : read_reference(cache, error);
}

bool cache_write_reference(const hub_cache *cache, infer_error *error) {
    char *path = arena_format(cache->memory, error, "%s/refs/%s", cache->root, cache->revision);
    char *draft = temporary_path(cache, error);
    bool ok = make_folders(path, error) && write_text(draft, cache->commit, error) &&
              (rename(draft, path) == 0 || fail_to_write(path, error));
    if (!ok && draft)
        unlink(draft);
    return ok;
}

bool cache_set_commit(hub_cache *cache, const char *commit, infer_error *error) {
    return use_commit(cache, commit, error) &&
           make_folders(arena_format(cache->memory, error, "%s/", cache->snapshot), error) &&
           (cache->holds_reference || cache_write_reference(cache, error));
}

void cache_forget_commit(hub_cache *cache) {
    if (is_hex(cache->revision, SHA1_DIGITS))
        return;
    cache->holds_reference = true;
    cache->commit = cache->snapshot = NULL;
    cache->listing = NULL;
}

static bool test_path(const hub_cache *cache, const char *folder, const char *file,
                      bool (*test)(const char *path)) {
    char path[PATH_MAX];
    return cache->commit &&
           snprintf(path, PATH_MAX, "%s/%s/%s/%s", cache->root, folder, cache->commit, file) <
               PATH_MAX &&
           test(path);
}

bool cache_has(const hub_cache *cache, const char *file) {
    return test_path(cache, "snapshots", file, file_is_regular);
}

cache_state cache_state_of(const hub_cache *cache, const char *file) {
    if (cache_has(cache, file))
        return CACHE_PRESENT;
    bool link_dangles = test_path(cache, "snapshots", file, file_exists);
    if (link_dangles || json_get(cache->listing, file))
        return CACHE_NOT_DOWNLOADED;
    return cache->listing || test_path(cache, ".no_exist", file, file_exists) ? CACHE_ABSENT
                                                                              : CACHE_UNKNOWN;
}

bool cache_mark_absent(const hub_cache *cache, const char *file, infer_error *error) {
    char *path =
        arena_format(cache->memory, error, "%s/.no_exist/%s/%s", cache->root, cache->commit, file);
    return write_text(path, "", error);
}

const char *cache_blob(const hub_cache *cache, const char *etag, infer_error *error) {
    char *path = arena_format(cache->memory, error, "%s/blobs/%s", cache->root, etag);
    return make_folders(path, error) ? path : NULL;
}

int cache_lock(const hub_cache *cache, const char *etag, const char *file,
               const infer_callbacks *callbacks, infer_error *error) {
    char *path = arena_format(cache->memory, error, "%s/%s.lock", cache->locks, etag);
    if (!make_folders(path, error))
        return -1;
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    if (lock < 0) {
        fail_to_write(path, error);
        return -1;
    }
    /* Where a file system has no locks, two processes only repeat each other's work. */
    if (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        log_line(callbacks, INFER_LOG_NOTE, "waiting for another process that is downloading %s",
                 file);
        flock(lock, LOCK_EX);
    }
    return lock;
}

static bool copy_bytes(int from, const char *path) {
    int to = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
    if (to < 0)
        return false;
    ssize_t sent = 1;
    while (sent > 0)
        sent = sendfile(to, from, NULL, INT_MAX);
    bool ok = sent == 0 && fsync(to) == 0;
    return close(to) == 0 && ok;
}

static bool copy_blob(const hub_cache *cache, const char *blob, const char *path,
                      infer_error *error) {
    const char *draft = temporary_path(cache, error);
    if (!draft)
        return false;
    int from = open(blob, O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return file_fail("open", blob, error);
    bool ok = (copy_bytes(from, draft) && rename(draft, path) == 0) || fail_to_write(path, error);
    close(from);
    if (!ok)
        unlink(draft);
    return ok;
}

bool cache_add(const hub_cache *cache, const char *file, const char *etag, bool is_new,
               infer_error *error) {
    if (cache_has(cache, file))
        return true;
    const char *blob = cache_blob(cache, etag, error);
    const char *target = arena_format(cache->memory, error, "../../blobs/%s", etag);
    for (const char *slash = file; target && (slash = strchr(slash, '/')); slash++)
        target = arena_format(cache->memory, error, "../%s", target);
    char *path = arena_format(cache->memory, error, "%s/%s", cache->snapshot, file);
    if (!blob || !target || !make_folders(path, error))
        return false;
    unlink(path); /* a link whose blob was removed */
    if (hub_may_link() && (symlink(target, path) == 0 || cache_has(cache, file)))
        return true;
    if (!is_new)
        return copy_blob(cache, blob, path, error);
    return rename(blob, path) == 0 || fail_to_write(path, error);
}
