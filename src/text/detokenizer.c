#include "text/detokenizer.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "text/tokenizer_parts.h"

#define REPLACEMENT_CHARACTER SPAN("\ufffd")

void detokenizer_init(detokenizer *self, const tokenizer *vocabulary, bool continues_text,
                      bool skip_special) {
    *self = (detokenizer){.vocabulary = vocabulary,
                          .skip_special = skip_special,
                          .started = continues_text,
                          .strip = continues_text ? 0 : vocabulary->decoding.strip_count};
}

static span strip_start(detokenizer *self, span part) {
    span stripped = self->vocabulary->decoding.stripped;
    for (; self->strip && part.length && span_starts_with(part, stripped); self->strip--)
        part = span_part(part, stripped.length, part.length);
    if (part.length)
        self->strip = 0;
    return part;
}

/* All text leaves through here, so that its start can be stripped. */
static void emit(detokenizer *self, span part, buffer *text) {
    part = strip_start(self, part);
    buffer_append(text, part.data, part.length);
}

/* ---- ByteLevel: tokens are bytes, and each broken character becomes one U+FFFD ---- */

/* How many of the bytes, which do not start with a valid character, could be the start of one. */
static size_t unfinished_length(span bytes) {
    size_t whole = character_length(bytes.data);
    for (size_t length = MIN(bytes.length, whole - 1); length > 0; length--) {
        /* Only the second byte has narrower limits, and they include 0x80 or 0xa0. */
        char low[] = "\x80\x80\x80\x80", high[] = "\x80\xa0\x80\x80";
        memcpy(low, bytes.data, length);
        memcpy(high, bytes.data, length);
        if (span_valid_length((span){low, whole}) || span_valid_length((span){high, whole}))
            return length;
    }
    return 0;
}

/* Writes the held bytes. Until the end, it keeps those of a character that may yet be finished. */
static void release_bytes(detokenizer *self, bool at_end, buffer *text) {
    span rest = span_of_buffer(&self->held);
    while (rest.length) {
        size_t taken = span_valid_length(rest);
        if (taken) {
            emit(self, span_part(rest, 0, taken), text);
        } else {
            size_t unfinished = unfinished_length(rest);
            if (unfinished == rest.length && !at_end) {
                memmove(self->held.data, rest.data, rest.length);
                break;
            }
            emit(self, REPLACEMENT_CHARACTER, text);
            taken = MAX(unfinished, 1);
        }
        rest = span_part(rest, taken, rest.length);
    }
    buffer_truncate(&self->held, rest.length);
}

/* A token with any character outside the byte alphabet stands for its own text. */
static void hold_bytes(buffer *held, span token) {
    size_t start = held->length;
    for (size_t at = 0; at < token.length; at += character_length(token.data + at)) {
        int byte = character_to_byte(character_code(token.data + at));
        if (byte < 0) {
            buffer_truncate(held, start);
            buffer_append(held, token.data, token.length);
            return;
        }
        buffer_append(held, &(unsigned char){(unsigned char)byte}, 1);
    }
}

/* ---- ByteFallback: a run of <0xNN> tokens is text, or else a U+FFFD for every byte of it ---- */

static bool is_byte_token(span token) {
    return token.length == strlen("<0x00>") && span_starts_with(token, SPAN("<0x")) &&
           isxdigit((unsigned char)token.data[3]) && isxdigit((unsigned char)token.data[4]) &&
           token.data[5] == '>';
}

static void release_run(detokenizer *self, buffer *text) {
    span run = span_of_buffer(&self->held);
    if (span_valid_length(run) == run.length)
        emit(self, run, text);
    else
        for (size_t i = 0; i < run.length; i++)
            emit(self, REPLACEMENT_CHARACTER, text);
    buffer_truncate(&self->held, 0);
}

static void push_text(detokenizer *self, span token, buffer *text) {
    const decoder *rules = &self->vocabulary->decoding;
    release_run(self, text);
    if (rules->join_with_spaces && self->started)
        emit(self, SPAN(" "), text);
    if (rules->replaced.length) {
        bool drop = rules->drop_in_first && !self->started;
        span_replace(token, rules->replaced, drop ? SPAN("") : rules->replacement, &self->held);
        release_run(self, text);
    } else {
        emit(self, token, text);
    }
}

void detokenizer_push(detokenizer *self, int32_t token, buffer *text) {
    const token_table *tokens = &self->vocabulary->tokens;
    const decoder *rules = &self->vocabulary->decoding;
    if (token < 0 || (size_t)token >= tokens->entry_count)
        return;
    const token_entry *entry = &tokens->entries[token];
    if (!entry->text || (entry->special && self->skip_special))
        return;
    span spelling = {entry->text, entry->length};
    if (rules->byte_level) {
        hold_bytes(&self->held, spelling);
        release_bytes(self, false, text);
    } else if (rules->byte_fallback && is_byte_token(spelling)) {
        unsigned char byte = (unsigned char)strtoul(spelling.data + strlen("<0x"), NULL, 16);
        buffer_append(&self->held, &byte, 1);
    } else {
        push_text(self, spelling, text);
    }
    self->started = true;
    text->out_of_memory |= self->held.out_of_memory;
}

span detokenizer_peek(const detokenizer *self) {
    detokenizer copy = *self;
    return strip_start(&copy, span_of_buffer(&self->held));
}

void detokenizer_finish(detokenizer *self, buffer *text) {
    if (self->held.length && self->vocabulary->decoding.byte_level)
        release_bytes(self, true, text);
    else
        release_run(self, text);
    buffer_free(&self->held);
}

span detokenizer_special(const tokenizer *vocabulary, int32_t token) {
    const token_table *tokens = &vocabulary->tokens;
    if (token < 0 || (size_t)token >= tokens->entry_count || !tokens->entries[token].special)
        return (span){0};
    return (span){tokens->entries[token].text, tokens->entries[token].length};
}

void detokenizer_spell(const tokenizer *vocabulary, int32_t token, buffer *bytes) {
    const token_table *tokens = &vocabulary->tokens;
    if (token < 0 || (size_t)token >= tokens->entry_count || !tokens->entries[token].text)
        return;
    if (vocabulary->decoding.byte_level) {
        hold_bytes(bytes, (span){tokens->entries[token].text, tokens->entries[token].length});
        return;
    }
    detokenizer stream;
    detokenizer_init(&stream, vocabulary, true, false);
    detokenizer_push(&stream, token, bytes);
    buffer_append(bytes, stream.held.data, stream.held.length);
    buffer_free(&stream.held);
}

void detokenizer_spell_end(const tokenizer *vocabulary, const int32_t *tokens, size_t count,
                           buffer *bytes) {
    enum { END_TOKENS = 32 };
    for (size_t i = count - MIN(count, END_TOKENS); i < count; i++)
        detokenizer_spell(vocabulary, tokens[i], bytes);
}
