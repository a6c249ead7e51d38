#include "server/guards.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/quantity.h"

static bool is_listed(name_list allowed, const char *name) {
    for (size_t i = 0; i < allowed.count; i++)
        if (strcmp(allowed.names[i], "*") == 0 || strcasecmp(allowed.names[i], name) == 0)
            return true;
    return false;
}

bool guards_check_origin(const guards *self, const char *origin, api_error *why) {
    return !origin || is_listed(self->origins, origin) ||
           REFUSE_AS(why, HTTP_FORBIDDEN, "origin_not_allowed",
                     "pages from %.200s may not use this server; see --allow-origin", origin);
}

bool guards_check_host(const guards *self, const char *host, api_error *why) {
    if (self->keys.count > 0 || !host)
        return true;
    bool in_brackets = *host == '[';
    const char *start = host + in_brackets;
    char name[NI_MAXHOST];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, in_brackets ? "]" : ":"), start);
    struct in6_addr address;
    return inet_pton(in_brackets ? AF_INET6 : AF_INET, name, &address) == 1 ||
           strcasecmp(name, "localhost") == 0 || strcasecmp(name, self->host) == 0 ||
           is_listed(self->hosts, name) ||
           REFUSE_AS(why, HTTP_FORBIDDEN, "host_not_allowed",
                     "this server does not answer to the name %.200s; see --allow-host", name);
}

/* By their hashes, so that the time taken shows neither the key's bytes nor its length. */
static bool same_secret(const char *a, const char *b) {
    unsigned char first[SHA256_DIGEST_LENGTH], second[SHA256_DIGEST_LENGTH];
    return SHA256((const unsigned char *)a, strlen(a), first) &&
           SHA256((const unsigned char *)b, strlen(b), second) &&
           CRYPTO_memcmp(first, second, sizeof first) == 0;
}

static const char *bearer_token(const char *authorization) {
    static const char scheme[] = "Bearer ";
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return "";
    const char *rest = authorization + strlen(scheme);
    return rest + strspn(rest, " ");
}

bool guards_check_key(const guards *self, const char *authorization, const char *api_key,
                      size_t *key_index, api_error *why) {
    bool known = self->keys.count == 0;
    for (size_t i = 0; i < self->keys.count; i++) {
        if (same_secret(bearer_token(authorization), self->keys.names[i]) ||
            (api_key && same_secret(api_key, self->keys.names[i]))) {
            known = true;
            *key_index = i;
        }
    }
    return known ||
           REFUSE_AS(why, HTTP_UNAUTHORIZED, "invalid_api_key",
                     "the API key is wrong or missing; send it as Authorization: Bearer KEY, "
                     "or as x-api-key");
}

bool guards_check_content_type(const char *type, api_error *why) {
    static const char wanted[] = "application/json";
    return (type && strcspn(type, "; \t") == strlen(wanted) &&
            strncasecmp(type, wanted, strlen(wanted)) == 0) ||
           REFUSE_AS(why, HTTP_WRONG_MEDIA_TYPE, NULL, "send the header Content-Type: %s", wanted);
}

bool guards_check_size(const guards *self, uint64_t bytes, api_error *why) {
    return bytes <= self->max_body || REFUSE_AS(why, HTTP_TOO_LARGE, "request_too_large",
                                                "the body is past the limit of %s; see --max-body",
                                                show_bytes(self->max_body).text);
}

bool guards_check_length(const guards *self, const char *content_length, api_error *why) {
    return !content_length || guards_check_size(self, strtoull(content_length, NULL, 10), why);
}
