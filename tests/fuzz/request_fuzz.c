/* Input: the body of a request to the server, for each API; its Host, Origin, Authorization,
 * Content-Type and Content-Length, each empty if absent. The rest is a file of results, which
 * --resume reads with the body as its file of requests. */
#include <regex.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/batch/results.h"
#include "cli/console.h"
#include "engine/api.h"
#include "harness.h"
#include "server/protocol.h"

#define KEY "secret"
#define ALLOWED_HOST "box.example"
#define ALLOWED_ORIGIN "https://app.example"

enum { CONTEXT = 512, CAPACITY = 16, MAX_BODY = 9999 };

static server service = {
    .options = {.names = {.names = (const char *[]){"tiny"}, .count = 1}, .template_folder = ""},
    .capacity = CAPACITY};

/* ---- In place of an engine and the command ---- */

bool console_print(buffer *text, infer_error *error) {
    (void)error;
    buffer_free(text);
    return true;
}

static bool answers(const json *result, size_t line, line_hash hash) {
    (void)hash;
    return json_integer(json_get(result, "line"), (int64_t)line, (int64_t)line, &(int64_t){0});
}

static const line_format BATCH_FORMAT = {"id", "{\"line\": ", .answers = answers};

const infer_engine_info *infer_engine_describe(const infer_engine *engine) {
    static const infer_engine_info info = {.max_context = CONTEXT};
    (void)engine;
    return &info;
}

void infer_engine_read_stats(infer_engine *engine, infer_engine_stats *stats) {
    (void)engine;
    (void)stats;
}

void infer_request_options_init(infer_request_options *options, size_t size,
                                const infer_model *model) {
    (void)model;
    sized_init(options, size, &PLAIN_REQUEST);
}

/* ---- The harness ---- */

void prepare(void) {
    infer_error error;
    infer_chat *chat;
    require(infer_chat_open(FIXTURES "byte-tokenizer", SOURCE_ROOT "/tests/server/template.jinja",
                            NULL, &chat, &error) == INFER_OK,
            error.message);
    sem_init(&service.parsers, 0, 1);
    service.options.encoder = (prompt_encoder){open_byte_tokenizer(), .chat = chat};
}

static void check_refusal(const api_error *why) {
    arena memory = {0};
    buffer reply = {0};
    api_error_format(&reply, why);
    infer_error error;
    require(api_error_status(why) < HTTP_SERVER_ERROR, "a refusal blames the client");
    require(json_parse(&memory, "the refusal", reply.data, reply.length, &error), error.message);
    buffer_free(&reply);
    arena_free(&memory);
}

static bool passed(bool ok, const api_error *why) {
    if (!accepted(ok, &why->error))
        check_refusal(why);
    return ok;
}

/* A copy of its own, so that ASan sees where it ends. */
static const char *take_header(span *input, arena *memory) {
    span part = take_part(input);
    return part.length ? arena_copy(memory, part.data, part.length, &(infer_error){0}) : NULL;
}

static bool matches(const char *header, const char *pattern) {
    regex_t compiled;
    require(regcomp(&compiled, pattern, REG_EXTENDED | REG_ICASE | REG_NOSUB) == 0, pattern);
    bool found = regexec(&compiled, header, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

/* Each pattern says, in another way, the most that its guard may let through. */
static void read_headers(span *input) {
    static const char *hosts[] = {ALLOWED_HOST}, *origins[] = {ALLOWED_ORIGIN}, *keys[] = {KEY};
    const guards keyed = {.keys = {.names = keys, .count = 1}};
    const guards open = {.host = "127.0.0.1",
                         .hosts = {.names = hosts, .count = 1},
                         .origins = {.names = origins, .count = 1},
                         .max_body = MAX_BODY};
    arena memory = {0};
    api_error why = {0};
    const char *text = take_header(input, &memory);
    if (passed(guards_check_host(&open, text, &why), &why) && text)
        require(matches(text, "^\\[?(localhost|" ALLOWED_HOST "|[0-9.]+)([]:]|$)") ||
                    matches(text, "^\\[[0-9a-f.:]+(]|$)"),
                "a Host is an address or an allowed name");
    text = take_header(input, &memory);
    if (passed(guards_check_origin(&open, text, &why), &why) && text)
        require(matches(text, "^" ALLOWED_ORIGIN "$"), "an Origin is allowed");
    text = take_header(input, &memory);
    if (passed(guards_check_key(&keyed, text, NULL, &(size_t){0}, &why), &why))
        require(text && strstr(text, KEY) && matches(text, "^Bearer +" KEY "$"),
                "the key is right");
    if (passed(guards_check_key(&keyed, NULL, text, &(size_t){0}, &why), &why))
        require(text && strcmp(text, KEY) == 0, "the x-api-key is right");
    text = take_header(input, &memory);
    if (passed(guards_check_content_type(text, &why), &why))
        require(text && matches(text, "^application/json([; \t]|$)"), "a body is JSON");
    text = take_header(input, &memory);
    if (passed(guards_check_length(&open, text, &why), &why) && text)
        require(!matches(text, "^0*[1-9][0-9]{4}"), "a body has at most 9999 bytes");
    arena_free(&memory);
}

static void read_request(span text, const http_api *api) {
    buffer body = {0};
    buffer_append(&body, text.data, text.length);
    arena memory = {0};
    completion_request wanted;
    api_error why = {0};
    if (passed(completion_request_read(&wanted, &service, api, (body_source){.text = &body},
                                       &memory, &why),
               &why))
        require(wanted.prompt_count * wanted.n <= CAPACITY && wanted.prompts->count <= CONTEXT,
                "a request is within the limits");
    completion_request_close(&wanted);
    arena_free(&memory);
    buffer_free(&body);
}

static bool count_results(const char *path, line_reader requests, size_t *count) {
    results_file results;
    infer_error error = {0};
    bool ok = results_open(&results, path, true, &BATCH_FORMAT, &requests, &error);
    *count = results.count;
    return accepted(results_close(&results, ok, &error), &error);
}

static void resume(span requests, span results) {
    arena memory = {0};
    const char *text = arena_copy(&memory, requests.data, requests.length, &(infer_error){0});
    line_reader lines = {.next = text, .end = text + requests.length};
    const char *path = write_part("results.jsonl", results);
    size_t kept, again;
    if (count_results(path, lines, &kept))
        require(count_results(path, lines, &again) && again == kept, "no whole result is dropped");
    arena_free(&memory);
}

void fuzz(span input) {
    span body = take_part(&input);
    const http_api *apis[] = {&COMPLETIONS_API, &CHAT_API, &RESPONSES_API, &MESSAGES_API};
    for (size_t i = 0; i < COUNT_OF(apis); i++)
        read_request(body, apis[i]);
    read_headers(&input);
    resume(body, input);
}
