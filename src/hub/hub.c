/* Decides which of a model's files to fetch, and explains the hub's refusals. */
#include "hub/hub.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/map.h"
#include "base/numbers.h"
#include "hub/cache.h"
#include "hub/download.h"
#include "hub/environment.h"

#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define TOKENIZER "tokenizer.json"
#define TOKENIZER_CONFIG "tokenizer_config.json"
#define TEMPLATE "chat_template.jinja"
#define TOOLS_TEMPLATE "additional_chat_templates/tool_use.jinja"
#define JSON_TEMPLATE "chat_template.json"
#define MAX_INDEX_BYTES (64 * MEBIBYTE)

enum { MAX_NAME_PART = 96 };

struct hub_model {
    arena memory;
    const char *name;
    bool offline;
    hub_cache cache;
    http_client client; /* configured on first use */
};

/* The length of the name that `text` starts with: an owner, a model or an etag. 0 for none. */
static size_t plain_name_length(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("._-", text[length])))
        length++;
    return *text == '.' || length > MAX_NAME_PART ? 0 : length;
}

static bool is_plain_name(const char *text) {
    return *text && plain_name_length(text) == strlen(text);
}

bool hub_is_name(const char *text) {
    size_t owner = plain_name_length(text);
    /* The cache's folder names join the two parts with "--". */
    return owner > 0 && text[owner] == '/' && is_plain_name(text + owner + 1) &&
           !strstr(text, "--");
}

/* A revision becomes a path under refs/, and may have slashes, as "refs/pr/1" does. */
static bool is_revision(const char *text) {
    return *text != '/' && *text != '.' && !strstr(text, "/.") && !strstr(text, "..");
}

hub_model *hub_open(const char *name, const char *revision, hub_reporter reporter,
                    infer_error *error) {
    revision = revision ? revision : "main";
    if (!is_revision(revision)) {
        error_set(error, INFER_ERROR_ARGUMENT, "--revision %s is not a branch, a tag or a commit",
                  revision);
        return NULL;
    }
    hub_model *hub = calloc(1, sizeof *hub);
    if (!hub) {
        FAIL_MEMORY(error);
        return NULL;
    }
    hub->name = name;
    hub->client.reporter = reporter;
    hub->offline = hub_is_offline();
    if (cache_open(&hub->cache, &hub->memory, name, revision, error))
        return hub;
    hub_close(hub);
    return NULL;
}

void hub_close(hub_model *hub) {
    if (!hub)
        return;
    http_close(&hub->client);
    arena_free(&hub->memory);
    free(hub);
}

/* ---- One file ---- */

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
    if (strcmp(reply->error_code, "RevisionNotFound") == 0)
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

/* Some mirrors give no error code. Their 404 is about the file only if the model is known. */
static bool says_no_such_file(const hub_model *hub, const http_reply *reply) {
    return reply->status == HTTP_NOT_FOUND &&
           (*reply->error_code ? strcmp(reply->error_code, "EntryNotFound") == 0
                               : hub->cache.commit != NULL);
}

/* Asks about a file, and learns the commit. Success leaves HTTP_OK or HTTP_NOT_FOUND. */
static bool look_up(hub_model *hub, const char *file, http_reply *reply, infer_error *error) {
    const char *url = file_url(hub, file, error);
    if (!url)
        return false;
    bool answered = http_request(&hub->client, url, NULL, reply, error);
    if (reply->transient && reply->wait_seconds <= 0)
        log_line(&hub->client.reporter.callbacks, INFER_LOG_NOTE,
                 "%s is busy or out of reach; trying again", http_host(&hub->client));
    for (int failures = 0; reply->transient && http_wait_to_retry(&hub->client, reply, &failures);)
        answered = http_request(&hub->client, url, NULL, reply, error);
    if (!answered)
        return FAIL(error, error->status,
                    "cannot fetch %s of %s from %s (with no network, give --model a folder)", file,
                    hub->name, error->message);
    if (reply->status != HTTP_OK)
        return says_no_such_file(hub, reply) || explain_refusal(hub, reply, error);
    if (!is_plain_name(reply->etag) || (!hub->cache.commit && !is_hex(reply->commit, SHA1_DIGITS)))
        return FAIL(error, INFER_ERROR_FILE,
                    "%s gave no valid etag and commit for %s of %s; check HF_ENDPOINT and proxies",
                    http_host(&hub->client), file, hub->name);
    return hub->cache.commit || cache_set_commit(&hub->cache, reply->commit, error);
}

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
    int lock = cache_lock(&hub->cache, found->etag, file, &hub->client.reporter.callbacks, error);
    if (lock < 0)
        return false;
    bool ok = download_blob(&hub->client, &remote, error) &&
              cache_link(&hub->cache, file, found->etag, error);
    close(lock);
    return ok;
}

/* Success leaves the file in the cache, unless the model lacks it or we are offline. */
static bool try_fetch(hub_model *hub, const char *file, infer_error *error) {
    if (hub->offline || cache_has(&hub->cache, file))
        return true;
    http_reply reply;
    return look_up(hub, file, &reply, error) &&
           (reply.status == HTTP_NOT_FOUND || download(hub, file, &reply, error));
}

static bool fetch_optional(hub_model *hub, const char *file, infer_error *error) {
    if (hub->offline || cache_knows_absent(&hub->cache, file))
        return true;
    return try_fetch(hub, file, error) &&
           (cache_has(&hub->cache, file) || cache_mark_absent(&hub->cache, file, error));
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

static bool fetch_required(hub_model *hub, const char *file, infer_error *error) {
    return try_fetch(hub, file, error) &&
           (cache_has(&hub->cache, file) || fail_missing(hub, file, error));
}

/* ---- The parts of a model ----
 *
 * Other programs fill the cache without marking which optional files a model lacks. So that a whole
 * model needs no network, optional files are fetched first, and the main file vouches for them. */

static bool has_weights(const hub_model *hub) {
    return cache_has(&hub->cache, WEIGHTS) || cache_has(&hub->cache, INDEX);
}

/* The files that infer_chat_open reads. The tokenizer's config comes last, to vouch for them. */
static bool fetch_chat_files(hub_model *hub, infer_error *error) {
    return fetch_optional(hub, TEMPLATE, error) &&
           fetch_optional(hub, cache_has(&hub->cache, TEMPLATE) ? TOOLS_TEMPLATE : JSON_TEMPLATE,
                          error) &&
           fetch_optional(hub, "special_tokens_map.json", error) &&
           fetch_optional(hub, TOKENIZER_CONFIG, error);
}

/* Another program may have left a tokenizer without its chat files, and weights vouch for both. */
static bool fetch_generation_config(hub_model *hub, infer_error *error) {
    return has_weights(hub) ||
           (fetch_optional(hub, "generation_config.json", error) &&
            (!cache_has(&hub->cache, TOKENIZER) || fetch_chat_files(hub, error)));
}

static bool fetch_tokenizer(hub_model *hub, bool required, infer_error *error) {
    const hub_cache *cache = &hub->cache;
    if (cache_has(cache, TOKENIZER) && (cache_has(cache, TOKENIZER_CONFIG) || has_weights(hub)))
        return true;
    http_reply reply;
    if (!cache->commit && !hub->offline && !look_up(hub, TOKENIZER, &reply, error))
        return false;
    if (!cache->commit)
        return fail_missing(hub, TOKENIZER, error);
    return fetch_chat_files(hub, error) &&
           (required ? fetch_required : fetch_optional)(hub, TOKENIZER, error);
}

static bool is_shard_name(const json *name) {
    const char *text = json_text(name), *suffix = text ? strrchr(text, '.') : NULL;
    return suffix && strlen(text) == name->count && !strchr(text, '/') &&
           strcmp(suffix, ".safetensors") == 0;
}

static bool fetch_shards(hub_model *hub, const json *weight_map, infer_error *error) {
    if (!json_is(weight_map, JSON_OBJECT))
        return FAIL(error, INFER_ERROR_FILE, INDEX " of %s has no weight_map", hub->name);
    JSON_EACH (shard, weight_map)
        if (!is_shard_name(shard))
            return FAIL(error, INFER_ERROR_FILE,
                        INDEX " of %s: %s is not in a safetensors file of the model's own folder",
                        hub->name, shard->key);
    map seen = {0};
    bool ok = true;
    JSON_EACH (shard, weight_map)
        if (ok && map_get(&seen, shard->text, shard->count) == MAP_ABSENT)
            ok = map_put(&seen, shard->text, shard->count, 0, error) &&
                 fetch_required(hub, shard->text, error);
    map_free(&seen);
    return ok;
}

static bool fetch_weights(hub_model *hub, infer_error *error) {
    if (!has_weights(hub) && !(fetch_generation_config(hub, error) && try_fetch(hub, INDEX, error)))
        return false;
    if (!cache_has(&hub->cache, INDEX))
        return fetch_required(hub, WEIGHTS, error);
    arena memory = {0};
    const char *path = arena_format(&memory, error, "%s/" INDEX, hub->cache.snapshot);
    const json *index = path ? json_read(&memory, path, MAX_INDEX_BYTES, error) : NULL;
    bool ok = index && fetch_shards(hub, json_get(index, "weight_map"), error);
    arena_free(&memory);
    return ok;
}

static bool fetch_part(hub_model *hub, hub_part part, infer_error *error) {
    switch (part) {
    case HUB_CONFIG:
        return fetch_required(hub, "config.json", error);
    case HUB_GENERATION_CONFIG:
        return fetch_generation_config(hub, error);
    case HUB_WEIGHTS:
        return fetch_weights(hub, error);
    default:
        return fetch_tokenizer(hub, part == HUB_TOKENIZER, error);
    }
}

const char *hub_fetch(hub_model *hub, hub_part part, infer_error *error) {
    return fetch_part(hub, part, error) ? hub->cache.snapshot : NULL;
}
