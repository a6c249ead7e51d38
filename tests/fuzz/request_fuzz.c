/* Input: the body of a request to the server, for both endpoints; its Host, Origin, Authorization,
 * Content-Type and Content-Length, each empty if absent; then a model's reply to split. */
#include <regex.h>
#include <string.h>

#include "base/markup.h"
#include "base/numbers.h"
#include "engine/api.h"
#include "harness.h"
#include "server/protocol.h"
#include "server/reply_parser.h"

#define KEY "secret"
#define ALLOWED_HOST "box.example"
#define ALLOWED_ORIGIN "https://app.example"

enum { CONTEXT = 512, CAPACITY = 16, MAX_BODY = 9999 };

static server service = {.options = {.model_name = "tiny", .template_folder = ""},
                         .capacity = CAPACITY};

/* ---- In place of an engine ---- */

const infer_engine_info *infer_engine_describe(const infer_engine *engine) {
    static const infer_engine_info info = {.max_context = CONTEXT};
    (void)engine;
    return &info;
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
    static const char *hosts[] = {ALLOWED_HOST}, *origins[] = {ALLOWED_ORIGIN};
    const guards keyed = {.key = KEY};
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
    if (passed(guards_check_key(&keyed, text, &why), &why))
        require(text && strstr(text, KEY) && matches(text, "^Bearer +" KEY "$"),
                "the key is right");
    text = take_header(input, &memory);
    if (passed(guards_check_content_type(text, &why), &why))
        require(text && matches(text, "^application/json([; \t]|$)"), "a body is JSON");
    text = take_header(input, &memory);
    if (passed(guards_check_length(&open, text, &why), &why) && text)
        require(!matches(text, "^0*[1-9][0-9]{4}"), "a body has at most 9999 bytes");
    arena_free(&memory);
}

static void read_request(span text, bool is_chat) {
    buffer body = {0};
    buffer_append(&body, text.data, text.length);
    arena memory = {0};
    completion_request wanted = {.is_chat = is_chat};
    api_error why = {0};
    if (passed(completion_request_read(&wanted, &service, &body, &memory, &why), &why))
        require(wanted.prompt_count * wanted.n <= CAPACITY && wanted.prompts->count <= CONTEXT,
                "a request is within the limits");
    arena_free(&memory);
    buffer_free(&body);
}

/* The bytes from 0xfb up, which UTF-8 lacks, stand for special tokens. */
static buffer mark_specials(span reply) {
    static const char *const specials[] = {"<pad>", REASONING_START, REASONING_END, CALL_START,
                                           CALL_END};
    buffer marked = {0};
    for (size_t at = 0; at < reply.length; at++) {
        size_t index = UINT8_MAX - (unsigned char)reply.data[at];
        if (index < COUNT_OF(specials))
            markup_append_special(&marked, specials[index], strlen(specials[index]));
        else
            buffer_append(&marked, reply.data + at, 1);
    }
    return marked;
}

static void check_calls(const buffer *calls) {
    arena memory = {0};
    for (const char *name = calls->data; name < calls->data + calls->length;) {
        const char *arguments = name + strlen(name) + 1;
        const json *parsed = json_parse_strict(&memory, "arguments", arguments, strlen(arguments),
                                               &(infer_error){0});
        require(json_is(parsed, JSON_OBJECT), "a call's arguments are a JSON object");
        name = arguments + strlen(arguments) + 1;
    }
    arena_free(&memory);
}

static reply_parser split(const buffer *reply, bool whole) {
    reply_parser parser = {.finds_calls = true};
    for (size_t at = 0, piece; at < reply->length; at += piece) {
        piece = whole ? reply->length : markup_unit_length(reply->data + at);
        reply_parser_add(&parser, reply->data + at, piece);
    }
    reply_parser_finish(&parser, true);
    infer_error error;
    require(reply_parser_check(&parser, &error), error.message);
    return parser;
}

static bool same(const buffer *a, const buffer *b) {
    return a->length == b->length && memcmp(a->data, b->data, a->length) == 0;
}

void fuzz(span input) {
    span body = take_part(&input);
    read_request(body, false);
    read_request(body, true);
    read_headers(&input);

    buffer reply = mark_specials(input);
    reply_parser whole = split(&reply, true), pieces = split(&reply, false);
    buffer_free(&reply);
    check_calls(&whole.calls);
    require(!memchr(whole.content.data, SPECIAL_START, whole.content.length),
            "no special token is content");
    require(same(&whole.reasoning, &pieces.reasoning) && same(&whole.content, &pieces.content) &&
                same(&whole.calls, &pieces.calls),
            "a reply splits the same way however it arrives");
    reply_parser_free(&whole);
    reply_parser_free(&pieces);
}
