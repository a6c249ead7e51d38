/* Decides which files each part of a model needs. */
#include "hub/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "base/strings.h"
#include "base/vocabulary_files.h"
#include "checkpoint/weight_files.h"
#include "hub/environment.h"
#include "hub/fetch.h"

#define CONFIG "config.json"
#define TOKENIZER_CONFIG "tokenizer_config.json"
#define TOKENS_MAP "special_tokens_map.json"
#define TEMPLATE "chat_template.jinja"
#define TOOLS_TEMPLATE "additional_chat_templates/tool_use.jinja"
#define JSON_TEMPLATE "chat_template.json"
#define ADAPTER "adapter_config.json"
#define MAX_CONFIG_BYTES (128 * MEBIBYTE)
enum { NAMES_BYTES = 256 << 10 }; /* of a header or an index: those of many layers */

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
    buffer_free(&hub->skipped);
    arena_free(&hub->memory);
    free(hub);
}

bool hub_start_update(hub_model *hub, infer_error *error) {
    if (hub->offline) {
        log_line(&hub->client.reporter.callbacks, INFER_LOG_WARNING,
                 "HF_HUB_OFFLINE is set, so the hub is not asked for a newer %s", hub->name);
        return true;
    }
    hub->earlier_commit = hub->cache.commit;
    cache_forget_commit(&hub->cache);
    return fetch_commit(hub, CONFIG, TOKENIZER_FILE, error);
}

bool hub_finish_update(hub_model *hub, infer_error *error) {
    const char *earlier = hub->earlier_commit, *commit = hub->cache.commit;
    bool moved = earlier && strcmp(earlier, commit) != 0;
    if (hub->offline || (earlier && !moved))
        return true;
    if (moved)
        log_line(&hub->client.reporter.callbacks, INFER_LOG_NOTE,
                 "%s moves from commit %s, which stays in the cache, to %s", hub->name, earlier,
                 commit);
    return cache_write_reference(&hub->cache, error);
}

static bool fetch_template(hub_model *hub, file_need need, infer_error *error) {
    size_t skipped = hub->skipped.length;
    bool ok = fetch_file(hub, TEMPLATE, need, error);
    hub->template_unknown = hub->skipped.length > skipped;
    return ok;
}

bool hub_may_have_template(const hub_model *hub) {
    return hub->template_unknown;
}

/* Other programs cache a whole model without marking the files that it lacks, and it must still
 * start when the hub is down. So beside a cached tokenizer.json, a file needs an answer only if the
 * template or the end token could be lost with it. */
static bool fetch_side_files(hub_model *hub, const json *config, infer_error *error) {
    const hub_cache *cache = &hub->cache;
    bool cached = vocabulary_file_in(cache->snapshot) != VOCABULARY_NONE;
    bool has_template =
        json_is_set(json_get(config, "chat_template")) || cache_has(cache, JSON_TEMPLATE);
    bool has_end_token = json_is_set(json_get(config, "eos_token"));
    file_need rare = cached ? FILE_OPTIONAL : FILE_EXPECTED;
    if (!fetch_file(hub, CONFIG, rare, error) || /* it may decide the tokenizer's class */
        !fetch_template(hub, has_template ? rare : FILE_EXPECTED, error) ||
        !fetch_file(hub, cache_has(cache, TEMPLATE) ? TOOLS_TEMPLATE : JSON_TEMPLATE, rare, error))
        return false;
    if (json_is_set(json_get(config, "added_tokens_decoder")))
        return true; /* then the two below are not read */
    return fetch_file(hub, TOKENS_MAP, has_end_token ? rare : FILE_EXPECTED, error) &&
           fetch_file(hub, "added_tokens.json", cached ? FILE_REDUNDANT : FILE_EXPECTED, error);
}

/* Kimi has a tiktoken.model, and a Mistral release with no tokenizer_config.json a tekken.json. */
static bool fetch_vocabulary(hub_model *hub, const json *config, file_need need,
                             infer_error *error) {
    bool is_kimi = json_text_is(json_get(config, "tokenizer_class"), TIKTOKEN_CLASS);
    const char *other = is_kimi ? TIKTOKEN_FILE : TEKKEN_FILE;
    if (config && !is_kimi)
        return fetch_file(hub, TOKENIZER_FILE, need, error);
    if (vocabulary_file_in(hub->cache.snapshot) != VOCABULARY_NONE)
        return true;
    if (!fetch_file(hub, TOKENIZER_FILE, FILE_EXPECTED, error) ||
        (!cache_has(&hub->cache, TOKENIZER_FILE) && !fetch_file(hub, other, FILE_EXPECTED, error)))
        return false;
    return cache_has(&hub->cache, other) || fetch_file(hub, TOKENIZER_FILE, need, error);
}

/* The files that infer_tokenizer_open and infer_chat_open read. The vocabulary comes last, so that
 * a download that was cut short does not pass for a whole one. */
static bool fetch_tokenizer(hub_model *hub, file_need need, infer_error *error) {
    if (!fetch_commit(hub, TOKENIZER_FILE, CONFIG, error))
        return false;
    if (need != FILE_REQUIRED && cache_state_of(&hub->cache, TOKENIZER_FILE) == CACHE_ABSENT)
        return true;
    const char *path =
        arena_format(&hub->memory, error, "%s/" TOKENIZER_CONFIG, hub->cache.snapshot);
    if (!path || !fetch_file(hub, TOKENIZER_CONFIG, FILE_EXPECTED, error))
        return false;
    arena scratch = {0};
    infer_error ignored; /* a damaged file is the tokenizer's to report */
    const json *config = json_read(&scratch, path, MAX_CONFIG_BYTES, &ignored);
    bool ok = fetch_side_files(hub, config, error) && fetch_vocabulary(hub, config, need, error);
    arena_free(&scratch);
    return ok;
}

/* The name goes into a URL and into the cache, so no part of it may be empty, "." or "..". */
static bool check_weights_name(const hub_model *hub, const char *name, infer_error *error) {
    const char *suffix = strrchr(name, '.');
    if (suffix && (strcmp(suffix, ".safetensors") == 0 || strcmp(suffix, ".json") == 0) &&
        !starts_with(name, "./") && !strstr(name, "/./") && !strstr(name, "//"))
        return true;
    return FAIL(error, INFER_ERROR_FILE,
                "%s lists %s as weights, which is not the plain path of a safetensors file",
                hub->name, name);
}

/* Fetches the safetensors file or the index that checkpoint_open will choose, and returns its name.
 */
static const char *fetch_first_weights_file(hub_model *hub, infer_error *error) {
    const hub_cache *cache = &hub->cache;
    const char *name;
    if (!weight_files_from_config(&hub->memory, cache->snapshot, &name, error))
        return NULL;
    if (!name) {
        file_need single = cache_has(cache, WEIGHTS_INDEX_FILE) ? FILE_REDUNDANT : FILE_EXPECTED;
        if (!fetch_file(hub, SINGLE_WEIGHTS_FILE, single, error))
            return NULL;
        if (cache_has(cache, SINGLE_WEIGHTS_FILE))
            return SINGLE_WEIGHTS_FILE;
        if (!fetch_file(hub, WEIGHTS_INDEX_FILE, FILE_EXPECTED, error))
            return NULL;
        name = cache_has(cache, WEIGHTS_INDEX_FILE) ? WEIGHTS_INDEX_FILE : SINGLE_WEIGHTS_FILE;
    }
    return check_weights_name(hub, name, error) && fetch_file(hub, name, FILE_REQUIRED, error)
               ? name
               : NULL;
}

/* The safetensors file or the index that checkpoint_open will choose; NULL if it is not cached. */
static const char *find_cached_weights(const hub_cache *cache, arena *memory) {
    infer_error ignored = {0};
    const char *name;
    if (!weight_files_from_config(memory, cache->snapshot, &name, &ignored))
        return NULL;
    if (!name)
        name = cache_has(cache, SINGLE_WEIGHTS_FILE) ? SINGLE_WEIGHTS_FILE : WEIGHTS_INDEX_FILE;
    return cache_has(cache, name) ? arena_format(memory, &ignored, "%s/%s", cache->snapshot, name)
                                  : NULL;
}

/* As checkpoint_open would, but before the weights come. Weights that are cached already must start
 * with no network, so only an update asks again. */
static bool refuse_adapter(hub_model *hub, infer_error *error) {
    if (!hub->earlier_commit && find_cached_weights(&hub->cache, &hub->memory))
        return true;
    return fetch_file(hub, ADAPTER, FILE_EXPECTED, error) &&
           (!cache_has(&hub->cache, ADAPTER) ||
            FAIL(error, INFER_ERROR_UNSUPPORTED,
                 "%s has an adapter, which is not supported; merge it into the weights, or to run "
                 "them as they are, fetch them with `hf download` and remove %s/" ADAPTER,
                 hub->name, hub->cache.snapshot));
}

static bool fetch_weights(hub_model *hub, infer_error *error) {
    const char *name = fetch_first_weights_file(hub, error);
    file_list files;
    if (!name || !weight_files_list(&hub->memory, hub->cache.snapshot, name, &files, error))
        return false;
    for (int i = 0; i < files.count; i++)
        if (!check_weights_name(hub, files.names[i], error) ||
            !fetch_file(hub, files.names[i], FILE_REQUIRED, error))
            return false;
    return true;
}

/* The names of a cached model's tensors tell, so that it starts without a word to the hub. */
static bool is_known_to_be_plain(const hub_cache *cache, arena *scratch) {
    static const char *const marks[] = {"weight_scale", "qweight"};
    infer_error ignored;
    char *start = ARENA_NEW(scratch, char, NAMES_BYTES, &ignored);
    const char *path = start ? find_cached_weights(cache, scratch) : NULL;
    FILE *file = path ? fopen(path, "rbe") : NULL;
    if (!file)
        return false;
    size_t length = fread(start, 1, NAMES_BYTES, file);
    fclose(file);
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (memmem(start, length, marks[i], strlen(marks[i])))
            return false;
    return true;
}

/* Some releases name their quantization only beside config.json. Without that file their weights
 * are refused, so the hub's silence need not stop a run. */
static bool fetch_quantizer_files(hub_model *hub, arena *scratch, infer_error *error) {
    static const struct {
        const char *method, *file;
    } quantizers[] = {{"modelopt", MODELOPT_FILE}, {"gptq", GPTQ_FILE}};
    bool answered = true;
    for (size_t i = 0; i < COUNT_OF(quantizers); i++) {
        cache_state state = cache_state_of(&hub->cache, quantizers[i].file);
        answered &= state == CACHE_PRESENT || state == CACHE_ABSENT;
    }
    if (answered || is_known_to_be_plain(&hub->cache, scratch))
        return true;
    const char *path = arena_format(scratch, error, "%s/" CONFIG, hub->cache.snapshot);
    if (!path)
        return false;
    infer_error ignored; /* a damaged file is the model's to report */
    const json *config = json_read(scratch, path, MAX_CONFIG_BYTES, &ignored);
    const char *method =
        json_text(json_get(json_get(config, "quantization_config"), "quant_method"));
    for (size_t i = 0; i < COUNT_OF(quantizers); i++)
        if ((!method || strcasecmp(method, quantizers[i].method) == 0) &&
            !fetch_file(hub, quantizers[i].file, FILE_OPTIONAL, error))
            return false;
    return true;
}

static bool fetch_config(hub_model *hub, infer_error *error) {
    arena scratch = {0};
    bool ok = fetch_file(hub, CONFIG, FILE_REQUIRED, error) &&
              fetch_quantizer_files(hub, &scratch, error);
    arena_free(&scratch);
    return ok;
}

static bool fetch_part(hub_model *hub, hub_part part, infer_error *error) {
    switch (part) {
    case HUB_CONFIG:
        return fetch_config(hub, error);
    case HUB_GENERATION_CONFIG:
        return fetch_file(hub, "generation_config.json", FILE_EXPECTED, error);
    case HUB_WEIGHTS:
        return refuse_adapter(hub, error) && fetch_weights(hub, error);
    default:
        return fetch_tokenizer(hub, part == HUB_TOKENIZER ? FILE_REQUIRED : FILE_EXPECTED, error);
    }
}

const char *hub_fetch(hub_model *hub, hub_part part, infer_error *error) {
    bool ok = fetch_part(hub, part, error) && fetch_warn_of_skipped(hub, error);
    return ok ? hub->cache.snapshot : NULL;
}
