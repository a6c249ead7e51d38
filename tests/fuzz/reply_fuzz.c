/* Input: a chat template's source, which decides the form; a request with tools; and a reply. In
 * the reply, a byte from 0xf5 up, which UTF-8 lacks, stands for a special token. */
#include "../markup/test_markup.h"
#include "harness.h"

static const char *const specials[] = {
    SPECIAL("<pad>"),          SPECIAL("</think>"),           SPECIAL("</tool_call>"),
    SPECIAL("<|channel|>"),    SPECIAL("<|message|>"),        SPECIAL("<|end|>"),
    SPECIAL("<|\"|>"),         SPECIAL("｜DSML｜"),           SPECIAL("[TOOL_CALLS]"),
    SPECIAL("<|python_tag|>"), SPECIAL("<|tool_call_begin|>")};

static tokenizer *vocabulary;

void prepare(void) {
    buffer all = {0};
    for (size_t i = 0; i < COUNT_OF(specials); i++)
        buffer_append_text(&all, specials[i]);
    vocabulary = tokenizer_with(all.data);
    buffer_free(&all);
}

/* The engine gives whole characters, so other bytes are left out. */
static buffer mark_specials(span reply) {
    buffer marked = {0};
    buffer_append_text(&marked, "");
    for (size_t at = 0; at < reply.length; at++) {
        size_t valid = span_valid_length(span_part(reply, at, reply.length));
        buffer_append(&marked, reply.data + at, valid);
        at += valid;
        size_t index = at < reply.length ? UINT8_MAX - (unsigned char)reply.data[at] : SIZE_MAX;
        if (index < COUNT_OF(specials))
            buffer_append_text(&marked, specials[index]);
    }
    return marked;
}

static void require_object(const char *text, size_t length) {
    arena memory = {0};
    require(
        json_is(json_parse_strict(&memory, "call", text, length, &(infer_error){0}), JSON_OBJECT),
        "a call's arguments are a JSON object");
    arena_free(&memory);
}

/* Keeps the arguments of the stream's latest call, and checks those of the one before. */
static void follow_pieces(const infer_reply_info *info, buffer *arguments, size_t *text_bytes) {
    for (const infer_piece *p = info->pieces; p < info->pieces + info->piece_count; p++) {
        require_utf8(p->text, p->text_length);
        if (p->kind != INFER_PIECE_ARGUMENTS && arguments->length > 0) {
            require_object(arguments->data, arguments->length);
            buffer_truncate(arguments, 0);
        }
        if (p->kind == INFER_PIECE_CALL || p->kind == INFER_PIECE_ARGUMENTS)
            buffer_append(arguments, p->text, p->text_length);
        else
            *text_bytes += p->text_length;
    }
}

static void parse(reply_parser *parser, const markup *rules, span reply, bool at_once,
                  infer_finish finish) {
    infer_error error;
    require(reply_parser_init(parser, rules, &error), error.message);
    const infer_reply_info *info = &parser->out.info;
    buffer arguments = {0};
    size_t text_bytes = 0;
    for (size_t at = 0, length; at < reply.length; at += length) {
        const char *unit = reply.data + at;
        length = at_once                  ? reply.length
                 : *unit == SPECIAL_START ? markup_unit_length(unit)
                                          : character_length(unit);
        add_marked(parser, (span){unit, length}, INFER_FINISH_NONE);
        follow_pieces(info, &arguments, &text_bytes);
    }
    add_marked(parser, SPAN(""), finish);
    follow_pieces(info, &arguments, &text_bytes);
    if (arguments.length > 0)
        require_object(arguments.data, arguments.length);
    require(text_bytes == info->reasoning_length + info->content_length, "a stream has all text");
    buffer_free(&arguments);
}

static bool same(const buffer *a, const buffer *b) {
    return a->length == b->length && memcmp(a->data, b->data, a->length) == 0;
}

static void compare(const markup *rules, span reply, infer_finish finish) {
    reply_parser whole, cut;
    parse(&whole, rules, reply, true, finish);
    parse(&cut, rules, reply, false, finish);
    const infer_reply_info *a = &whole.out.info, *b = &cut.out.info;
    bool alike = same(&whole.out.reasoning, &cut.out.reasoning) &&
                 same(&whole.out.content, &cut.out.content) && a->call_count == b->call_count;
    for (size_t i = 0; alike && i < a->call_count; i++) {
        require_object(a->calls[i].arguments, strlen(a->calls[i].arguments));
        require_utf8(a->calls[i].name, strlen(a->calls[i].name));
        alike = strcmp(a->calls[i].name, b->calls[i].name) == 0 &&
                strcmp(a->calls[i].arguments, b->calls[i].arguments) == 0;
    }
    require(alike, "a reply is read in the same way however it arrives");
    reply_parser_free(&whole);
    reply_parser_free(&cut);
}

void fuzz(span input) {
    arena memory = {0};
    infer_error error = {0};
    span source = take_part(&input), request = take_part(&input);
    request = request.length ? request : SPAN(WITH_TOOLS);
    chat templates = {.usual = {.source = arena_copy(&memory, source.data, source.length, &error)}};
    infer_markup_options options = {.request = request.data, .request_length = request.length};
    markup *rules = markup_create(&templates, vocabulary, &options, &error);
    if (accepted(rules, &error)) {
        buffer reply = mark_specials(input);
        compare(rules, span_of_buffer(&reply), INFER_FINISH_EOS);
        compare(rules, span_of_buffer(&reply), INFER_FINISH_LENGTH);
        buffer_free(&reply);
    }
    markup_close(rules);
    arena_free(&memory);
}
