#include "hub/environment.h"

#include <ctype.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/quantity.h"
#include "base/strings.h"

enum { DEFAULT_HEAD_SECONDS = 10, DEFAULT_GET_SECONDS = 20 };

/* An empty variable counts as unset. */
static const char *variable_or(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static const char *first_set(const char *name, const char *older_name) {
    return variable_or(name, NULL) ? name : older_name;
}

static bool means_yes(const char *value) {
    static const char *const yes[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; i < COUNT_OF(yes); i++)
        if (strcasecmp(value, yes[i]) == 0)
            return true;
    return false;
}

bool hub_is_offline(void) {
    return means_yes(variable_or("HF_HUB_OFFLINE", variable_or("TRANSFORMERS_OFFLINE", "")));
}

bool hub_may_link(void) {
    return !means_yes(variable_or("HF_HUB_DISABLE_SYMLINKS", ""));
}

/* ---- Paths ---- */

/* Replaces a leading ~ or ~USER. An unknown user's stays. `path` is NULL after a failure. */
static const char *expand_home(arena *memory, const char *path, infer_error *error) {
    if (!path || *path != '~')
        return path;
    size_t length = strcspn(path, "/");
    const char *user = arena_copy(memory, path + 1, length - 1, error);
    if (!user)
        return NULL;
    const char *home = *user ? NULL : variable_or("HOME", NULL);
    const struct passwd *entry = home ? NULL : *user ? getpwnam(user) : getpwuid(getuid());
    if (home || entry)
        return arena_format(memory, error, "%s%s", home ? home : entry->pw_dir, path + length);
    if (*user)
        return path;
    error_set(error, INFER_ERROR_FILE, "HOME is not set; name a folder for models in HF_HOME");
    return NULL;
}

/* Appends the value of the $NAME or ${NAME} at `dollar`, and returns the text after it. */
static const char *append_variable(buffer *out, const char *dollar) {
    bool braced = dollar[1] == '{' && strchr(dollar, '}');
    const char *start = dollar + 1 + braced, *end = start;
    while (braced ? *end != '}' : isalnum((unsigned char)*end) || *end == '_')
        end++;
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
    const char *value = getenv(name), *rest = end + braced;
    if (value)
        buffer_append_text(out, value);
    else
        buffer_append(out, dollar, (size_t)(rest - dollar));
    return rest;
}

/* As Python's expandvars(expanduser(path)): a variable that is not set stays as written. */
static const char *expand(arena *memory, const char *path, infer_error *error) {
    path = expand_home(memory, path, error);
    if (!path)
        return NULL;
    buffer out = {0};
    for (const char *dollar; (dollar = strchr(path, '$')); path = append_variable(&out, dollar))
        buffer_append(&out, path, (size_t)(dollar - path));
    buffer_append_text(&out, path);
    path = buffer_check(&out, error) ? arena_copy(memory, out.data, out.length, error) : NULL;
    buffer_free(&out);
    return path;
}

static const char *hub_home(arena *memory, infer_error *error) {
    const char *home = variable_or("HF_HOME", NULL);
    if (!home)
        home = arena_format(memory, error, "%s/huggingface",
                            variable_or("XDG_CACHE_HOME", "~/.cache"));
    return expand(memory, home, error);
}

/* The path in `variable`, or else `leaf` inside the hub's home. A variable may itself start with ~.
 */
static const char *choose_path(arena *memory, const char *variable, const char *leaf,
                               infer_error *error) {
    const char *path = variable_or(variable, NULL);
    const char *home = path ? NULL : hub_home(memory, error);
    if (home)
        path = arena_format(memory, error, "%s/%s", home, leaf);
    return expand_home(memory, expand(memory, path, error), error);
}

const char *hub_cache_folder(arena *memory, infer_error *error) {
    return choose_path(memory, first_set("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", error);
}

/* ---- The client ---- */

static bool set_token(arena *memory, const char *text, const char *source, http_client *client,
                      infer_error *error) {
    static const char spaces[] = " \t\r\n";
    text = skip_byte_order_mark(text);
    text += strspn(text, spaces);
    size_t length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    if (text[length + strspn(text + length, spaces)] != '\0')
        return FAIL(error, INFER_ERROR_FILE, "%s does not hold a token: it is not one ASCII word",
                    source);
    client->token_source = source;
    if (length > 0)
        client->token = arena_copy(memory, text, length, error);
    return length == 0 || client->token;
}

static bool read_token(arena *memory, http_client *client, infer_error *error) {
    if (means_yes(variable_or("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")))
        return true;
    const char *name = first_set("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    const char *text = variable_or(name, NULL);
    if (text && !set_token(memory, text, name, client, error))
        return false;
    if (client->token)
        return true;
    infer_error no_home;
    const char *path = choose_path(memory, "HF_TOKEN_PATH", "token", &no_home);
    if (!path || !file_exists(path))
        return true;
    buffer saved = {0};
    bool ok = file_read(path, MEBIBYTE, &saved, error) &&
              set_token(memory, saved.data, path, client, error);
    buffer_free(&saved);
    return ok;
}

static long seconds_or(const char *variable, long fallback) {
    int64_t seconds;
    bool given = parse_whole(variable_or(variable, ""), &seconds) && seconds > 0;
    return given ? MIN(seconds, SHRT_MAX) : fallback;
}

bool hub_configure_client(arena *memory, http_client *client, infer_error *error) {
    const char *endpoint = variable_or("HF_ENDPOINT", "https://huggingface.co");
    if (!starts_with(endpoint, "https://") && !starts_with(endpoint, "http://"))
        return FAIL(error, INFER_ERROR_FILE, "HF_ENDPOINT must start with https:// or http://");
    size_t length = strlen(endpoint);
    while (endpoint[length - 1] == '/')
        length--;

    client->ca_file = variable_or(
        "CURL_CA_BUNDLE", variable_or("REQUESTS_CA_BUNDLE", variable_or("SSL_CERT_FILE", NULL)));
    client->ca_folder = variable_or("SSL_CERT_DIR", NULL);

    client->get_seconds = seconds_or("HF_HUB_DOWNLOAD_TIMEOUT", DEFAULT_GET_SECONDS);
    client->head_seconds = seconds_or("HF_HUB_ETAG_TIMEOUT",
                                      seconds_or("HF_HUB_DOWNLOAD_TIMEOUT", DEFAULT_HEAD_SECONDS));
    /* The endpoint is set last, as it marks the client as configured. */
    if (read_token(memory, client, error))
        client->endpoint = arena_copy(memory, endpoint, length, error);
    return client->endpoint;
}
