#include "hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/quantity.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_RETRIES = 3,
    FIRST_PAUSE_MS = 300,
    MAX_WAIT_SECONDS = 600, /* twice the window in which the hub counts requests */
    RECEIVE_BYTES = 512 << 10,
};

/* The headers of one reply in a chain of redirects. */
typedef struct {
    char host[HEADER_BYTES];
    char etag[HEADER_BYTES], length[HEADER_BYTES], reason[HEADER_BYTES], rate_limit[HEADER_BYTES];
} hop;

typedef struct {
    CURL *curl;
    const http_body *body;
    http_reply *reply;
    /* The "linked" headers describe the file itself, where the plain ones describe one reply. */
    char linked_etag[HEADER_BYTES], linked_size[HEADER_BYTES];
    hop last;
} transfer;

static bool starts_in_any_case(const char *text, const char *start) {
    return strncasecmp(text, start, strlen(start)) == 0;
}

static const char *after_scheme(const char *url) {
    const char *mark = strstr(url, "://");
    return mark ? mark + strlen("://") : url;
}

const char *http_host(const http_client *client) {
    const char *at = strrchr(client->endpoint, '@');
    return at ? at + 1 : after_scheme(client->endpoint);
}

static bool has_own_origin(const http_client *client, const char *url) {
    const char *host = after_scheme(client->endpoint);
    size_t length = (size_t)(host - client->endpoint) + strcspn(host, "/");
    return strncasecmp(url, client->endpoint, length) == 0 && url[length] == '/';
}

/* Notes the host for messages: large files come from other hosts, which a firewall may block. */
static hop start_hop(const http_client *client, const char *url) {
    hop next = {0};
    const char *host = has_own_origin(client, url) ? http_host(client) : after_scheme(url);
    const char *end = host + strcspn(host, "/?#"), *at = memrchr(host, '@', (size_t)(end - host));
    host = at ? at + 1 : host;
    snprintf(next.host, sizeof next.host, "%.*s", (int)(end - host), host);
    return next;
}

/* Keeps the first value that a header has. */
static void keep_header(const char *line, size_t length, const char *name, char *value) {
    size_t start = strlen(name);
    if (*value || length < start || !starts_in_any_case(line, name))
        return;
    while (start < length && isspace((unsigned char)line[start]))
        start++;
    while (length > start && isspace((unsigned char)line[length - 1]))
        length--;
    snprintf(value, HEADER_BYTES, "%.*s", (int)(length - start), line + start);
}

static size_t receive_header(char *line, size_t one, size_t length, void *user) {
    transfer *current = user;
    keep_header(line, length, "x-repo-commit:", current->reply->commit);
    keep_header(line, length, "x-error-code:", current->reply->error_code);
    keep_header(line, length, "x-linked-etag:", current->linked_etag);
    keep_header(line, length, "x-linked-size:", current->linked_size);
    keep_header(line, length, "etag:", current->last.etag);
    keep_header(line, length, "content-length:", current->last.length);
    keep_header(line, length, "x-error-message:", current->last.reason);
    keep_header(line, length, "ratelimit:", current->last.rate_limit);
    return one * length;
}

static size_t receive_body(char *bytes, size_t one, size_t length, void *user) {
    const transfer *current = user;
    long status = 0;
    curl_easy_getinfo(current->curl, CURLINFO_RESPONSE_CODE, &status);
    if (!current->body || (status != HTTP_OK && status != HTTP_PARTIAL))
        return one * length;
    return current->body->receive(current->body->user, status, bytes, length) ? length : 0;
}

static void set_options(const http_client *client, const char *url, transfer *current) {
    CURL *curl = current->curl;
    long stall_seconds = current->body ? client->get_seconds : client->head_seconds;
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)(current->body == NULL));
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "infer");
    /* Sizes and ranges count the file's own bytes. With this, libcurl also undoes any encoding. */
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, stall_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, receive_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, current);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, current);
    if (client->ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, client->ca_file);
    if (client->ca_folder)
        curl_easy_setopt(curl, CURLOPT_CAPATH, client->ca_folder);
    if (current->reply->had_token) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, client->token);
    }
    if (current->body)
        curl_easy_setopt(curl, CURLOPT_RANGE, current->body->range);
}

static bool send_once(const http_client *client, const char *url, transfer *current,
                      infer_error *error) {
    if (!starts_in_any_case(url, "https://") &&
        !(starts_in_any_case(url, "http://") && starts_in_any_case(client->endpoint, "http://")))
        return FAIL(error, INFER_ERROR_FILE, "%s redirects to an address that is not https",
                    http_host(client));
    current->last = start_hop(client, url);
    current->reply->had_token = client->token && has_own_origin(client, url);
    set_options(client, url, current);
    CURLcode code = curl_easy_perform(current->curl);
    curl_easy_getinfo(current->curl, CURLINFO_RESPONSE_CODE, &current->reply->status);
    if (code == CURLE_OK)
        return true;
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return FAIL(error, INFER_ERROR_FILE, "%s: %s; name a bundle of certificates in %s",
                    current->last.host, curl_easy_strerror(code), "CURL_CA_BUNDLE");
    current->reply->transient = code != CURLE_WRITE_ERROR && code != CURLE_URL_MALFORMAT;
    return FAIL(error, INFER_ERROR_FILE, "%s: %s", current->last.host, curl_easy_strerror(code));
}

/* Follows redirects by hand, to decide at each one whether the token goes along. */
static bool send_and_follow(const http_client *client, const char *url, transfer *current,
                            infer_error *error) {
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        char *copy = strdup(url); /* a redirect's address belongs to the handle, which is reset */
        bool ok = copy ? send_once(client, copy, current, error) : FAIL_MEMORY(error);
        free(copy);
        if (!ok)
            return false;
        char *next = NULL;
        curl_easy_getinfo(current->curl, CURLINFO_REDIRECT_URL, &next);
        if (!next)
            return true;
        if (!current->body && *current->linked_etag && *current->linked_size) {
            current->reply->status = HTTP_OK;
            return true;
        }
        url = next;
    }
    return FAIL(error, INFER_ERROR_FILE, "%s redirects more than %d times", http_host(client),
                MAX_REDIRECTS);
}

/* W/"abc" and "abc" both mean abc. */
static void unquote_etag(char *bare, const char *etag) {
    etag += starts_in_any_case(etag, "W/") ? strlen("W/") : 0;
    etag += *etag == '"';
    snprintf(bare, HEADER_BYTES, "%.*s", (int)strcspn(etag, "\""), etag);
}

/* Every reply has a header such as RateLimit: "resolvers";r=0;t=55, with the requests that remain
 * and the whole seconds until there are more. */
static int64_t seconds_to_wait(const transfer *current) {
    char digits[sizeof "999999999"];
    int64_t seconds;
    if (current->reply->status == HTTP_TOO_MANY_REQUESTS &&
        sscanf(current->last.rate_limit, "%*[^;]; r=0 ; t=%9[0-9]", digits) == 1 &&
        parse_whole(digits, &seconds))
        return seconds + 1;
    curl_off_t retry_after = 0;
    curl_easy_getinfo(current->curl, CURLINFO_RETRY_AFTER, &retry_after);
    return retry_after;
}

static void finish_reply(const transfer *current) {
    http_reply *reply = current->reply;
    const hop *last = &current->last;
    unquote_etag(reply->etag, *current->linked_etag ? current->linked_etag : last->etag);
    if (!parse_whole(*current->linked_size ? current->linked_size : last->length, &reply->size))
        reply->size = UNKNOWN_SIZE;
    snprintf(reply->summary, sizeof reply->summary,
             *last->reason ? "%s answered HTTP %ld (%s)" : "%s answered HTTP %ld", last->host,
             reply->status, last->reason);
    reply->transient = reply->status >= HTTP_SERVER_ERROR || reply->status == HTTP_TIMEOUT ||
                       reply->status == HTTP_TOO_MANY_REQUESTS;
    reply->wait_seconds = reply->transient ? seconds_to_wait(current) : 0;
}

bool http_request(http_client *client, const char *url, const http_body *body, http_reply *reply,
                  infer_error *error) {
    *reply = (http_reply){0};
    if (!client->curl)
        client->curl = curl_easy_init();
    if (!client->curl)
        return FAIL(error, INFER_ERROR_MEMORY, "cannot start libcurl");
    transfer current = {.curl = client->curl, .body = body, .reply = reply};
    if (!send_and_follow(client, url, &current, error))
        return false;
    finish_reply(&current);
    return true;
}

bool http_wait_to_retry(const http_client *client, const http_reply *reply, int *failures) {
    if (*failures == MAX_RETRIES || reply->wait_seconds > MAX_WAIT_SECONDS)
        return false;
    if (reply->wait_seconds > 0) {
        bool anonymous = reply->status == HTTP_TOO_MANY_REQUESTS && !reply->had_token;
        log_line(&client->reporter.callbacks, INFER_LOG_NOTE,
                 "%s; waiting %" PRId64 " s, as it asks%s", reply->summary, reply->wait_seconds,
                 anonymous ? " (with HF_TOKEN, the hub allows more requests)" : "");
        sleep((unsigned)reply->wait_seconds);
    } else {
        poll(NULL, 0, FIRST_PAUSE_MS << *failures);
    }
    ++*failures;
    return true;
}

void http_close(http_client *client) {
    curl_easy_cleanup(client->curl);
    client->curl = NULL;
}
