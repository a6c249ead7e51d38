#include "hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/quantity.h"
#include "hub/cache.h"

enum {
    HASH_CHUNK_BYTES = 128 << 10,
    MAX_UNSIZED_BYTES = 1 << 30,
    PIECE_BYTES = 1 << 30, /* the hub's content network refuses to send over 50 GB in one reply */
};

typedef struct {
    http_client *client;
    const infer_callbacks *log;
    const remote_file *remote;
    char path[PATH_MAX];
    int descriptor;
    int64_t length;   /* that has arrived */
    bool must_rewind; /* if the reply turns out to hold the whole file */
    infer_error write_failure;
} download;

static bool fail_on_disk(const download *job, infer_error *error) {
    return FAIL(error, INFER_ERROR_FILE, "cannot write %s: %s", job->path, strerror(errno));
}

static bool rewind_download(download *job, infer_error *error) {
    job->length = 0;
    return ftruncate(job->descriptor, 0) == 0 || fail_on_disk(job, error);
}

/* Locks do not work on some network file systems. Each byte is written at its own offset, so two
 * processes that download into one file write the same data. */
static bool receive(void *user, long status, const char *bytes, size_t length) {
    download *job = user;
    if (job->must_rewind && status == HTTP_OK)
        job->length = 0;
    job->must_rewind = false;
    int64_t size = job->remote->size, limit = size == UNKNOWN_SIZE ? MAX_UNSIZED_BYTES : size;
    if (job->length + (int64_t)length > limit)
        return FAIL(&job->write_failure, INFER_ERROR_FILE,
                    "the server sent more than the %" PRId64 " bytes expected", limit);
    while (length > 0) {
        ssize_t written = pwrite(job->descriptor, bytes, length, job->length);
        if (written < 0)
            return fail_on_disk(job, &job->write_failure);
        bytes += written;
        length -= (size_t)written;
        job->length += written;
    }
    job->client->reporter.show_progress(job->remote->label, (uint64_t)job->length,
                                        (uint64_t)MAX(size, 0));
    return true;
}

/* Each piece starts at the hub, because the signed address that it redirects to expires. */
static bool get_piece(download *job, http_reply *reply, infer_error *error) {
    int64_t size = job->remote->size, end = MIN(size, job->length + PIECE_BYTES);
    bool whole = size == UNKNOWN_SIZE || end - job->length == size;
    char range[HEADER_BYTES];
    snprintf(range, sizeof range, "%" PRId64 "-%" PRId64, job->length, end - 1);
    http_body body = {.range = whole ? NULL : range, .receive = receive, .user = job};
    job->must_rewind = true;
    if (!http_request(job->client, job->remote->url, &body, reply, error)) {
        if (job->write_failure.status != INFER_OK)
            *error = job->write_failure;
        return false;
    }
    if (reply->status == HTTP_BAD_RANGE)
        reply->transient = rewind_download(job, error);
    if (reply->status != HTTP_OK && reply->status != HTTP_PARTIAL)
        return FAIL(error, INFER_ERROR_FILE, "%s", reply->summary);
    reply->transient = true;
    return job->length >= end ||
           FAIL(error, INFER_ERROR_FILE, "the server sent %" PRId64 " of %" PRId64 " bytes",
                job->length, size);
}

static bool get_rest(download *job, http_reply *reply, infer_error *error) {
    if (job->remote->size == UNKNOWN_SIZE)
        return get_piece(job, reply, error);
    while (job->length < job->remote->size)
        if (!get_piece(job, reply, error))
            return false;
    return true;
}

/* An attempt that gets further than any before it is not counted as a failure. */
static bool get_with_retries(download *job, infer_error *error) {
    int64_t furthest = job->length;
    http_reply reply;
    for (int failures = 0; !get_rest(job, &reply, error);) {
        if (job->length > furthest)
            failures = 0;
        furthest = MAX(furthest, job->length);
        if (!reply.transient)
            return false;
        if (!http_wait_to_retry(job->client, &reply, &failures))
            return FAIL(error, error->status, "%s; run the command again to resume",
                        error->message);
        log_line(job->log, INFER_LOG_DETAIL, "%s: %s; trying again", job->remote->label,
                 error->message);
    }
    return true;
}

static bool digest_file(const download *job, EVP_MD_CTX *context, unsigned char *digest) {
    bool in_git = is_hex(job->remote->etag, SHA1_DIGITS);
    char chunk[HASH_CHUNK_BYTES];
    size_t prefix = in_git ? (size_t)sprintf(chunk, "blob %" PRId64, job->length) + 1 : 0;
    if (!EVP_DigestInit(context, in_git ? EVP_sha1() : EVP_sha256()) ||
        !EVP_DigestUpdate(context, chunk, prefix))
        return false;
    ssize_t got;
    for (off_t done = 0; (got = pread(job->descriptor, chunk, sizeof chunk, done)) > 0; done += got)
        if (!EVP_DigestUpdate(context, chunk, (size_t)got))
            return false;
    return got == 0 && EVP_DigestFinal(context, digest, NULL);
}

static bool check_hash(const download *job, bool *intact, infer_error *error) {
    const char *etag = job->remote->etag;
    *intact = true;
    if (!is_hex(etag, SHA1_DIGITS) && !is_hex(etag, SHA256_DIGITS)) {
        log_line(job->log, INFER_LOG_WARNING,
                 "%s gave no hash for %s, so its content is not checked", http_host(job->client),
                 job->remote->label);
        return true;
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool ok = context && digest_file(job, context, digest);
    EVP_MD_CTX_free(context);
    if (!ok)
        return FAIL(error, INFER_ERROR_FILE, "cannot compute the hash of %s", job->path);
    char hex[SHA256_DIGITS + 1] = "";
    for (size_t i = 0; i < strlen(etag) / 2; i++)
        sprintf(hex + 2 * i, "%02x", digest[i]);
    *intact = strcmp(hex, etag) == 0;
    return true;
}

static bool announce(const download *job, infer_error *error) {
    int64_t size = job->remote->size;
    if (size < (int64_t)MEBIBYTE) {
        log_line(job->log, INFER_LOG_DETAIL, "downloading %s", job->remote->label);
        return true;
    }
    uint64_t rest = (uint64_t)(size - job->length);
    struct statvfs disk;
    if (fstatvfs(job->descriptor, &disk) == 0 && disk.f_blocks > 0 &&
        disk.f_bavail * disk.f_frsize < rest)
        return FAIL(error, INFER_ERROR_FILE,
                    "it needs %s, and the disk has %s free; HF_HUB_CACHE can name another cache",
                    show_bytes(rest).text, show_bytes(disk.f_bavail * disk.f_frsize).text);
    log_line(job->log, INFER_LOG_NOTE, "%s %s: %s", job->length ? "resuming" : "downloading",
             job->remote->label, show_bytes(rest).text);
    return true;
}

static bool complete(download *job, infer_error *error) {
    job->length = lseek(job->descriptor, 0, SEEK_END);
    if (job->length > job->remote->size && !rewind_download(job, error))
        return false;
    /* If a resumed download has the wrong hash, its older part may be at fault: start over once. */
    for (int tries = job->length > 0 ? 2 : 1; tries > 0; tries--) {
        bool intact;
        if (!announce(job, error) || !get_with_retries(job, error) ||
            !check_hash(job, &intact, error))
            return false;
        if (intact)
            return fsync(job->descriptor) == 0 || fail_on_disk(job, error);
        if (!rewind_download(job, error))
            return false;
    }
    return FAIL(error, INFER_ERROR_FILE, "what arrived does not have the hash %s; try again",
                job->remote->etag);
}

static bool is_in_place(const remote_file *remote) {
    struct stat status;
    return stat(remote->path, &status) == 0 &&
           (status.st_size == remote->size || remote->size == UNKNOWN_SIZE);
}

static bool put_in_place(const download *job, infer_error *error) {
    return rename(job->path, job->remote->path) == 0 ||
           (errno == ENOENT && is_in_place(job->remote)) || fail_on_disk(job, error);
}

bool download_blob(http_client *client, const remote_file *remote, bool *is_new,
                   infer_error *error) {
    *is_new = !is_in_place(remote);
    if (!*is_new)
        return true;
    download job = {.client = client, .log = &client->reporter.callbacks, .remote = remote};
    snprintf(job.path, sizeof job.path, "%s.incomplete", remote->path);
    job.descriptor = open(job.path, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    if (job.descriptor < 0)
        return fail_on_disk(&job, error);
    bool ok = complete(&job, error) && put_in_place(&job, error);
    client->reporter.end_progress();
    close(job.descriptor);
    if (!ok && job.length == 0)
        unlink(job.path);
    return ok ||
           FAIL(error, error->status, "cannot download %s: %s", remote->label, error->message);
}
