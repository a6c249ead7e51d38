#include "hub/fetch.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "hub/download.h"
#include "hub/environment.h"

static const infer_callbacks *log_of(const hub_model *hub) {
    return &hub->client.reporter.callbacks;
}

/* ---- Asking the hub ---- */

static void append_url_part(buffer *url, const char *text, const char *unescaped) {
    buffer_append_text(url, "/");
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        buffer_format(url, isalnum(*c) || strchr(unescaped, *c) ? "%c" : "%%%02X", *c);
}

static const char *wanted_revision(const hub_model *hub) {
    return hub->cache.commit ? hub->cache.commit : hub->cache.revision;
}

static const char *file_url(hub_model *hub, const char *file, infer_error *error) {
    if (!hub->client.endpoint && !hub_configure_client(&hub->memory, &hub->client, error))
        return NULL;
    buffer url = {0};
    buffer_format(&url, "%s/%s/resolve", hub->client.endpoint, hub->name);
    append_url_part(&url, wanted_revision(hub), "._-");
    append_url_part(&url, file, "._-/");
    const char *kept =
        buffer_check(&url, error) ? arena_copy(&hub->memory, url.data, url.length, error) : NULL;
    buffer_free(&url);
    return kept;
}

static bool explain_refusal(const hub_model *hub, const http_reply *reply, infer_error *error) {
    const char *host = http_host(&hub->client);
    const char *token_advice =
        hub->client.token ? "check that your token may read it" : "put an access token in HF_TOKEN";
    /* The hub refuses a bad token even for a public model. */
    if (reply->status == HTTP_UNAUTHORIZED && reply->had_token && !*reply->error_code)
        return FAIL(error, INFER_ERROR_FILE,
                    "cannot fetch %s: %s; renew the token in %s, or send none with "
                    "HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
                    hub->name, reply->summary, hub->client.token_source);
    if (strcmp(reply->error_code, "GatedRepo") == 0)
        return FAIL(error, INFER_ERROR_FILE, "%s is gated: accept its terms at %s/%s, and %s; %s",
                    hub->name, host, hub->name, token_advice, reply->summary);
    bool no_revision = strcmp(reply->error_code, "RevisionNotFound") == 0;
    if (no_revision && strcmp(wanted_revision(hub), hub->cache.revision) != 0)
        return FAIL(error, INFER_ERROR_FILE,
                    "%s no longer has the cached commit; `infer pull %s` moves on", hub->name,
                    hub->name);
    if (no_revision)
        return FAIL(error, INFER_ERROR_FILE, "%s has no revision %s; check --revision", hub->name,
                    wanted_revision(hub));
    if (reply->status == HTTP_UNAUTHORIZED || reply->status == HTTP_NOT_FOUND)
        return FAIL(error, INFER_ERROR_FILE,
                    "%s is neither a folder nor a model that %s shows (HTTP %ld); check the name, "
                    "or if the model is private, %s",
                    hub->name, host, reply->status, token_advice);
    return FAIL(error, INFER_ERROR_FILE, "cannot fetch %s: %s; %s", hub->name, reply->summary,
                reply->status == HTTP_FORBIDDEN ? token_advice : "try again later");
}

static bool is_entry_not_found(const http_reply *reply) {
    return reply->status == HTTP_NOT_FOUND && strcmp(reply->error_code, "EntryNotFound") == 0;
}

/* Mirrors and proxies may send no error code. Such a 404 can only be about the file if the model is
 * known to exist. */
static bool is_bare_not_found(const hub_model *hub, const http_reply *reply) {
    return reply->status == HTTP_NOT_FOUND && !*reply->error_code && hub->cache.commit;
}

/* A cached model should start quickly with no network, so a file that it can do without gets one
 * try at a connection. */
static bool send_head(hub_model *hub, const char *url, file_need need, http_reply *reply,
                      infer_error *error) {
    bool answered = http_request(&hub->client, url, NULL, reply, error);
    if (!answered && need >= FILE_OPTIONAL)
        return false;
    if (reply->transient && reply->wait_seconds <= 0)
        log_line(log_of(hub), INFER_LOG_NOTE, "%s is busy or out of reach; trying again",
                 http_host(&hub->client));
    for (int failures = 0; reply->transient && http_wait_to_retry(&hub->client, reply, &failures);)
        answered = http_request(&hub->client, url, NULL, reply, error);
    return answered;
}

/* Asks about a file, and learns the commit. Success leaves HTTP_OK or HTTP_NOT_FOUND. */
static bool look_up(hub_model *hub, const char *file, file_need need, http_reply *reply,
                    infer_error *error) {
    const char *url = file_url(hub, file, error), *commit = hub->cache.commit;
    if (!url)
        return false;
    bool answered = send_head(hub, url, need, reply, error);
    hub->unreachable = reply->transient;
    if (!answered && need != FILE_REQUIRED)
        return false;
    if (!answered)
        return FAIL(error, error->status,
                    "cannot fetch %s of %s from %s (with no network, give --model a folder)", file,
                    hub->name, error->message);
    if (reply->status != HTTP_OK && !is_entry_not_found(reply) && !is_bare_not_found(hub, reply))
        return explain_refusal(hub, reply, error);
    if (commit && *reply->commit && strcmp(reply->commit, commit) != 0)
        return FAIL(error, INFER_ERROR_FILE,
                    "%s answered for another commit than %s of %s; check HF_ENDPOINT and proxies",
                    http_host(&hub->client), commit, hub->name);
    if (reply->status == HTTP_NOT_FOUND)
        return true;
    if (!is_plain_name(reply->etag) || (!commit && !is_hex(reply->commit, SHA1_DIGITS)))
        return FAIL(error, INFER_ERROR_FILE,
                    "%s gave no valid etag and commit for %s of %s; check HF_ENDPOINT and proxies",
                    http_host(&hub->client), file, hub->name);
    return commit || cache_set_commit(&hub->cache, reply->commit, error);
}

/* ---- Acting on the answer ---- */

static bool download(hub_model *hub, const char *file, const http_reply *found,
                     infer_error *error) {
    remote_file remote = {
        .label = arena_format(&hub->memory, error, "%s of %s", file, hub->name),
        .url = file_url(hub, file, error),
        .etag = found->etag,
        .size = found->size,
        .path = cache_blob(&hub->cache, found->etag, error),
    };
    if (!remote.label || !remote.url || !remote.path)
        return false;
    int lock = cache_lock(&hub->cache, found->etag, file, log_of(hub), error);
    if (lock < 0)
        return false;
    bool is_new;
    /* Without links, the process that held the lock has moved its blob into the snapshot. */
    bool ok =
        cache_has(&hub->cache, file) || (download_blob(&hub->client, &remote, &is_new, error) &&
                                         cache_add(&hub->cache, file, found->etag, is_new, error));
    close(lock);
    return ok;
}

static bool fail_missing(const hub_model *hub, const char *file, infer_error *error) {
    if (hub->offline)
        return FAIL(error, INFER_ERROR_FILE,
                    "%s of %s is not in the cache (%s); unset HF_HUB_OFFLINE to download it, or "
                    "give --model a folder",
                    file, hub->name, hub->cache.root);
    return FAIL(error, INFER_ERROR_FILE,
                "%s has no %s; infer reads models in transformers' format, with config.json, "
                "tokenizer.json and safetensors weights",
                hub->name, file);
}

static bool skip(hub_model *hub, const char *file, const char *cause) {
    buffer_format(&hub->skipped, "%s%s", hub->skipped.length ? ", " : "", file);
    error_set(&hub->skip_cause, INFER_OK, "%s", cause);
    return true;
}

/* Only the hub's own EntryNotFound is recorded: any other 404 may be gone by the next run. */
static bool go_on_without(hub_model *hub, const char *file, const http_reply *reply) {
    if (!is_entry_not_found(reply))
        return skip(hub, file, reply->summary);
    infer_error failure; /* a read-only cache only means asking again */
    if (!cache_mark_absent(&hub->cache, file, &failure))
        log_line(log_of(hub), INFER_LOG_DETAIL, "%s", failure.message);
    return true;
}

static bool fetch_from_hub(hub_model *hub, const char *file, file_need need, infer_error *error) {
    http_reply reply;
    infer_error failure;
    if (!look_up(hub, file, need, &reply, need == FILE_REQUIRED ? error : &failure)) {
        if (need == FILE_EXPECTED)
            return FAIL(error, failure.status,
                        "cannot tell whether %s has %s: %s (HF_HUB_OFFLINE=1 goes on without it)",
                        hub->name, file, failure.message);
        return need != FILE_REQUIRED && skip(hub, file, failure.message);
    }
    if (reply.status == HTTP_NOT_FOUND)
        return need == FILE_REQUIRED ? fail_missing(hub, file, error)
                                     : go_on_without(hub, file, &reply);
    if (need != FILE_REDUNDANT)
        return download(hub, file, &reply, error);
    return download(hub, file, &reply, &failure) || skip(hub, file, failure.message);
}

bool fetch_file(hub_model *hub, const char *file, file_need need, infer_error *error) {
    cache_state state = cache_state_of(&hub->cache, file);
    if (state == CACHE_PRESENT || (state == CACHE_ABSENT && need != FILE_REQUIRED))
        return true;
    if (state == CACHE_NOT_DOWNLOADED && need != FILE_REDUNDANT)
        need = FILE_REQUIRED;
    if (hub->offline)
        return need == FILE_REQUIRED ? fail_missing(hub, file, error)
                                     : skip(hub, file, "HF_HUB_OFFLINE is set");
    if (hub->unreachable && need >= FILE_OPTIONAL)
        return skip(hub, file, hub->skip_cause.message);
    return fetch_from_hub(hub, file, need, error);
}

bool fetch_commit(hub_model *hub, const char *file, const char *other, infer_error *error) {
    const char *const files[] = {file, other};
    http_reply reply;
    for (size_t i = 0; i < 2 && !hub->cache.commit && !hub->offline; i++)
        if (!look_up(hub, files[i], FILE_REQUIRED, &reply, error))
            return false;
    return hub->cache.commit || fail_missing(hub, file, error);
}

bool fetch_warn_of_skipped(hub_model *hub, infer_error *error) {
    if (!buffer_check(&hub->skipped, error))
        return false;
    if (hub->skipped.length > 0)
        log_line(log_of(hub), INFER_LOG_WARNING,
                 "going on without %s, which %s may have and the cache does not: %s",
                 hub->skipped.data, hub->name, hub->skip_cause.message);
    buffer_truncate(&hub->skipped, 0);
    return true;
}
