/* Makes markup from a template's source, and reads replies with it. */
#pragma once

#include <string.h>

#include "base/markup.h"
#include "base/numbers.h"
#include "markup/reply_parser.h"
#include "testing.h"
#include "text/chat.h"

#define SPECIAL(text) "\xfe" text "\xff"

#define TOOL_LIST(more)                                                                            \
    "\"tools\": [{\"function\": {\"name\": \"now\"" more                                           \
    "}}, {\"function\": {\"name\": \"f\"" more                                                     \
    ", \"parameters\": {\"$defs\": {\"id\": {\"enum\": [\"1\", \"2\"]}}, \"properties\": {"        \
    "\"s\": {\"type\": \"string\"}, \"n\": {\"type\": \"integer\"},"                               \
    "\"id\": {\"$ref\": \"#/$defs/id\"}, \"list\": {\"type\": \"array\"},"                         \
    "\"maybe\": {\"anyOf\": [{\"type\": \"string\"}, {\"type\": \"null\"}]},"                      \
    "\"on\": {\"type\": \"boolean\"}}, \"required\": [\"s\"], \"additionalProperties\": false}}}]"
#define WITH_TOOLS "{" TOOL_LIST("") "}"

typedef struct {
    const char *source;  /* of the template */
    const char *request; /* may be NULL */
    const char *prompt;  /* the special token that it ends with; may be NULL */
    const char *sample;  /* marked text, whose special tokens the tokenizer has; may be NULL */
} markup_case;

typedef struct {
    tokenizer *vocabulary;
    markup *rules; /* NULL if it was refused */
    infer_error error;
} test_markup;

static inline tokenizer *tokenizer_with(const char *sample) {
    buffer file = {0};
    buffer_append_text(&file, "{\"model\": {\"vocab\": {\"a\": 0}, \"merges\": []}, "
                              "\"added_tokens\": [{\"id\": 1, \"content\": \"<pad>\", "
                              "\"special\": true}");
    for (const char *c = sample; (c = strchr(c, SPECIAL_START)); c++) {
        buffer_append_text(&file, ", {\"id\": 2, \"special\": true, \"content\": ");
        json_quote(&file, c + 1, markup_unit_length(c) - 2);
        buffer_append_text(&file, "}");
    }
    buffer_append_text(&file, "]}");
    scratch_write("tokenizer.json", file.data, file.length);
    buffer_free(&file);
    infer_error error;
    tokenizer *vocabulary = tokenizer_open(scratch_folder(), &error);
    assert_ok(vocabulary, &error);
    return vocabulary;
}

/* `options` gives what the case does not. */
static inline test_markup try_markup(markup_case c, infer_markup_options options) {
    test_markup made = {.vocabulary = tokenizer_with(c.sample ? c.sample : "")};
    int32_t last = c.prompt ? tokenizer_find(made.vocabulary, c.prompt, strlen(c.prompt)) : 0;
    options.request = c.request;
    options.request_length = c.request ? strlen(c.request) : 0;
    options.tokens = (int32_t[]){last, last};
    options.token_count = 2;
    made.rules = markup_create(&(chat){.usual = {.source = c.source}}, made.vocabulary, &options,
                               &made.error);
    return made;
}

static inline test_markup open_markup(markup_case c) {
    test_markup made = try_markup(c, (infer_markup_options){0});
    assert_ok(made.rules, &made.error);
    return made;
}

static inline void close_markup(test_markup *made) {
    markup_close(made->rules);
    tokenizer_close(made->vocabulary);
}

static inline void add_marked(reply_parser *parser, span marked, infer_finish finish) {
    arena memory = {0};
    buffer text = {0}, specials = {0};
    infer_error error;
    for (size_t at = 0, length; at < marked.length; at += length) {
        length = markup_unit_length(marked.data + at);
        if (length == 1) {
            buffer_append(&text, marked.data + at, 1);
            continue;
        }
        infer_special_token special = {
            text.length, arena_copy(&memory, marked.data + at + 1, length - 2, &error)};
        buffer_append(&specials, &special, sizeof special);
    }
    infer_output output = {.text = text.data ? text.data : "",
                           .text_length = text.length,
                           .finish = finish,
                           .special_count = specials.length / sizeof(infer_special_token),
                           .specials = (infer_special_token *)specials.data};
    assert_ok(reply_parser_add(parser, &output, &error), &error);
    buffer_free(&text);
    buffer_free(&specials);
    arena_free(&memory);
}

/* A reply, with each call as NAME ARGUMENTS and a semicolon. */
typedef struct {
    buffer reasoning, content, calls;
} reply_texts;

static inline void free_texts(reply_texts *texts) {
    buffer_free(&texts->reasoning);
    buffer_free(&texts->content);
    buffer_free(&texts->calls);
}

static inline void start_texts(reply_texts *texts) {
    *texts = (reply_texts){0};
    buffer_append_text(&texts->reasoning, "");
    buffer_append_text(&texts->content, "");
    buffer_append_text(&texts->calls, "");
}

static inline void add_pieces(reply_texts *stream, const infer_reply_info *info) {
    for (const infer_piece *p = info->pieces; p < info->pieces + info->piece_count; p++) {
        if (p->kind == INFER_PIECE_CALL)
            buffer_format(&stream->calls, "%s ;", p->name);
        if (p->kind == INFER_PIECE_REASONING || p->kind == INFER_PIECE_CONTENT) {
            buffer_append(p->kind == INFER_PIECE_CONTENT ? &stream->content : &stream->reasoning,
                          p->text, p->text_length);
            continue;
        }
        buffer_truncate(&stream->calls, stream->calls.length - 1);
        buffer_format(&stream->calls, "%.*s;", (int)p->text_length, p->text);
    }
}

/* Reads marked text in outputs of at least `step` bytes. */
static inline void read_reply(const markup *rules, const char *text, size_t step,
                              infer_finish finish, reply_texts *whole, reply_texts *stream) {
    reply_parser parser;
    infer_error error;
    assert_ok(reply_parser_init(&parser, rules, &error), &error);
    const infer_reply_info *info = &parser.out.info;
    start_texts(whole);
    start_texts(stream);
    for (size_t at = 0, end = 0, length = strlen(text); at < length; at = end) {
        while (end < MIN(at + step, length) || !starts_character(text[end]))
            end += markup_unit_length(text + end);
        add_marked(&parser, (span){text + at, end - at}, INFER_FINISH_NONE);
        add_pieces(stream, info);
    }
    add_marked(&parser, SPAN(""), finish);
    add_pieces(stream, info);
    buffer_append_text(&whole->reasoning, info->reasoning);
    buffer_append_text(&whole->content, info->content);
    for (size_t i = 0; i < info->call_count; i++)
        buffer_format(&whole->calls, "%s %s;", info->calls[i].name, info->calls[i].arguments);
    reply_parser_free(&parser);
}

/* In outputs of every size. The stream may have had more calls, which are marked as incomplete. */
static inline void check_with(const markup *rules, const char *text, const char *reasoning,
                              const char *content, const char *calls) {
    for (size_t step = 1; step <= strlen(text) + 1; step++) {
        reply_texts whole, stream;
        read_reply(rules, text, step, INFER_FINISH_EOS, &whole, &stream);
        assert_string_equal(whole.reasoning.data, reasoning);
        assert_string_equal(whole.content.data, content);
        assert_string_equal(whole.calls.data, calls);
        assert_string_equal(stream.reasoning.data, reasoning);
        assert_string_equal(stream.content.data, content);
        if (step > strlen(text) && *calls)
            assert_contains(stream.calls.data, calls);
        if (!strstr(stream.calls.data, "\"_incomplete\": true};"))
            assert_string_equal(stream.calls.data, calls);
        free_texts(&whole);
        free_texts(&stream);
    }
}

static inline void check(markup_case c, const char *text, const char *reasoning,
                         const char *content, const char *calls) {
    c.sample = c.sample ? c.sample : text;
    test_markup made = open_markup(c);
    check_with(made.rules, text, reasoning, content, calls);
    close_markup(&made);
}
