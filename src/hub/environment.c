#include "hub/environment.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/quantity.h"

enum { DEFAULT_STALL_SECONDS = 20 };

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

/* The path in `variable`, or else `leaf` inside the hub's home. A leading ~ is the user's home. */
static const char *choose_path(arena *memory, const char *variable, const char *leaf,
                               infer_error *error) {
    const char *path = variable_or(variable, NULL), *home = variable_or("HF_HOME", NULL);
    if (!path && home)
        path = arena_format(memory, error, "%s/%s", home, leaf);
    else if (!path)
        path = arena_format(memory, error, "%s/huggingface/%s",
                            variable_or("XDG_CACHE_HOME", "~/.cache"), leaf);
    if (!path || strncmp(path, "~/", 2) != 0)
        return path;
    const char *user_home = variable_or("HOME", NULL);
    if (user_home)
        return arena_format(memory, error, "%s%s", user_home, path + 1);
    error_set(error, INFER_ERROR_FILE, "HOME is not set; name a folder for models in HF_HOME");
    return NULL;
}

const char *hub_cache_folder(arena *memory, infer_error *error) {
    return choose_path(memory, first_set("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", error);
}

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
    if (text)
        return set_token(memory, text, name, client, error);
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

bool hub_configure_client(arena *memory, http_client *client, infer_error *error) {
    const char *endpoint = variable_or("HF_ENDPOINT", "https://huggingface.co");
    if (strncmp(endpoint, "https://", strlen("https://")) != 0 &&
        strncmp(endpoint, "http://", strlen("http://")) != 0)
        return FAIL(error, INFER_ERROR_FILE, "HF_ENDPOINT must start with https:// or http://");
    size_t length = strlen(endpoint);
    while (endpoint[length - 1] == '/')
        length--;
    client->endpoint = arena_copy(memory, endpoint, length, error);

    client->ca_file = variable_or(
        "CURL_CA_BUNDLE", variable_or("REQUESTS_CA_BUNDLE", variable_or("SSL_CERT_FILE", NULL)));
    client->ca_folder = variable_or("SSL_CERT_DIR", NULL);

    int64_t seconds;
    bool given = parse_whole(variable_or("HF_HUB_DOWNLOAD_TIMEOUT", ""), &seconds) && seconds > 0;
    client->stall_seconds = given ? MIN(seconds, SHRT_MAX) : DEFAULT_STALL_SECONDS;
    return client->endpoint && read_token(memory, client, error);
}
