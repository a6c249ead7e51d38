#include "markup/value_reader.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/markup.h"
#include "base/numbers.h"

enum { MAX_NUMBER_BYTES = 1024, HEX_BASE = 16, MAX_HEX_DIGITS = 8 };
enum { HIGH_SURROGATE = 0xd800, LOW_SURROGATE = 0xdc00, SURROGATES_END = 0xe000 };

void value_escape(buffer *out, span marked) {
    for (size_t i = 0; i < marked.length; i++)
        if (marked.data[i] != SPECIAL_START && marked.data[i] != SPECIAL_END)
            json_escape(out, marked.data + i, 1);
}

/* Writes `written` in place of the next `length` bytes. */
static read_result replace(text_cursor *text, size_t length, buffer *out, const char *written) {
    text->at += length;
    buffer_append_text(out, written);
    return READ_DONE;
}

static read_result copy(text_cursor *text, size_t length, buffer *out) {
    buffer_append(out, text->data + text->at, length);
    text->at += length;
    return READ_DONE;
}

/* ---- Strings ---- */

/* An escape of `digits` hexadecimal digits, which starts `offset` bytes after the cursor. */
static read_result read_code(const text_cursor *text, size_t offset, char letter, size_t digits,
                             unsigned long *code) {
    const char *escape = text->data + text->at + offset;
    for (size_t i = 0; i < 2 + digits; i++) {
        if (text->at + offset + i == text->length)
            return READ_NEEDS_MORE;
        if (i < 2 ? escape[i] != (i ? letter : '\\') : !isxdigit((unsigned char)escape[i]))
            return READ_FAILED;
    }
    char number[MAX_HEX_DIGITS + 1] = "";
    *code = strtoul(memcpy(number, escape + 2, digits), NULL, HEX_BASE);
    return READ_DONE;
}

static read_result read_utf16_escape(text_cursor *text, buffer *out) {
    size_t length = strlen("\\u0000");
    unsigned long code, low = 0;
    read_result result = read_code(text, 0, 'u', length - 2, &code);
    if (result != READ_DONE)
        return result;
    if (code < HIGH_SURROGATE || code >= SURROGATES_END)
        return copy(text, length, out);
    result = code < LOW_SURROGATE ? read_code(text, length, 'u', length - 2, &low) : READ_FAILED;
    if (result != READ_DONE)
        return result;
    return low >= LOW_SURROGATE && low < SURROGATES_END ? copy(text, 2 * length, out) : READ_FAILED;
}

static read_result read_python_escape(text_cursor *text, char letter, buffer *out) {
    static const char *const simple[][2] = {
        {"'", "'"}, {"\n", ""}, {"0", "\\u0000"}, {"a", "\\u0007"}, {"v", "\\u000b"}};
    for (size_t i = 0; i < COUNT_OF(simple); i++)
        if (letter == *simple[i][0])
            return replace(text, 2, out, simple[i][1]);
    if (letter != 'x' && letter != 'U')
        return replace(text, 1, out, "\\\\"); /* Python keeps the backslash */
    size_t digits = letter == 'x' ? 2 : MAX_HEX_DIGITS;
    unsigned long code;
    read_result result = read_code(text, 0, letter, digits, &code);
    if (result != READ_DONE)
        return result;
    if (code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code))
        return READ_FAILED;
    utf8proc_uint8_t bytes[CHARACTER_MAX_BYTES];
    json_escape(out, (const char *)bytes, (size_t)utf8proc_encode_char((int32_t)code, bytes));
    text->at += 2 + digits;
    return READ_DONE;
}

static read_result read_escape(const value_reader *self, text_cursor *text, buffer *out) {
    if (text->at + 1 == text->length)
        return READ_NEEDS_MORE;
    char letter = text->data[text->at + 1];
    if (letter && strchr("\"\\/bfnrt", letter))
        return copy(text, 2, out);
    if (letter == 'u')
        return read_utf16_escape(text, out);
    return self->written_in == NOTATION_JSON ? READ_FAILED : read_python_escape(text, letter, out);
}

/* After a key or a value. */
static void end_token(value_reader *self, const buffer *out) {
    if (self->expected == EXPECT_KEY && self->depth == 1) {
        self->key_start = self->next_key;
        self->key_end = out->length;
    }
    self->expected = self->expected == EXPECT_KEY ? EXPECT_COLON : EXPECT_COMMA;
    self->quote = NULL;
}

static read_result read_in_string(value_reader *self, text_cursor *text, buffer *out) {
    const char *unit = text->data + text->at;
    read_result closing = tags_match_text(self->quote, text);
    if (closing == READ_DONE) {
        replace(text, strlen(self->quote), out, "\"");
        end_token(self, out);
    }
    if (closing != READ_FAILED)
        return closing;
    if (*unit == '\\' && self->quote != self->raw_quote)
        return read_escape(self, text, out);
    size_t length = markup_unit_length(unit);
    value_escape(out, (span){unit, length});
    text->at += length;
    return READ_DONE;
}

static read_result open_string(value_reader *self, text_cursor *text, buffer *out) {
    const char *quotes[] = {self->raw_quote, "\"\"\"", "'''", "'", "\""};
    size_t count = COUNT_OF(quotes);
    for (size_t i = self->written_in == NOTATION_JSON ? count - 1 : 0; i < count; i++) {
        read_result opening = quotes[i] ? tags_match_text(quotes[i], text) : READ_FAILED;
        if (opening == READ_DONE) {
            self->quote = quotes[i];
            return replace(text, strlen(quotes[i]), out, "\"");
        }
        if (opening == READ_NEEDS_MORE && !text->ended)
            return opening;
    }
    return READ_FAILED;
}

/* ---- Other tokens ---- */

static bool has_keywords(const value_reader *self) {
    return self->written_in == NOTATION_PYTHON && self->is_arguments && self->depth == 1;
}

static char colon_of(const value_reader *self) {
    return has_keywords(self) ? '=' : ':';
}

static read_result read_bare_key(value_reader *self, text_cursor *text, buffer *out) {
    span key = {text->data + text->at, 0};
    for (; text->at + key.length < text->length; key.length++) {
        char c = key.data[key.length];
        if (c == colon_of(self))
            break;
        if ((unsigned char)c < ' ' || c == SPECIAL_START || strchr(",()[]{}", c) ||
            key.length == MAX_TAG_PART_BYTES)
            return READ_FAILED;
    }
    if (text->at + key.length == text->length)
        return READ_NEEDS_MORE;
    while (key.length > 0 && key.data[key.length - 1] == ' ')
        key.length--;
    if (key.length == 0)
        return READ_FAILED;
    json_quote(out, key.data, key.length);
    text->at += key.length;
    end_token(self, out);
    return READ_DONE;
}

static read_result read_key(value_reader *self, text_cursor *text, buffer *out) {
    self->next_key = out->length;
    read_result result = open_string(self, text, out);
    bool may_be_bare = self->written_in == NOTATION_GEMMA || has_keywords(self);
    return result == READ_FAILED && may_be_bare ? read_bare_key(self, text, out) : result;
}

/* A number, or a word such as null. */
static read_result read_scalar(value_reader *self, text_cursor *text, buffer *out) {
    static const char *const words[][2] = {{"true", "True"}, {"false", "False"}, {"null", "None"}};
    const char *word = text->data + text->at;
    size_t length = 0, left = text->length - text->at;
    while (length < left && word[length] &&
           (isalnum((unsigned char)word[length]) || strchr("+-.", word[length])))
        if (++length > MAX_NUMBER_BYTES)
            return READ_FAILED;
    if (length == left && !text->ended)
        return READ_NEEDS_MORE;
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        for (size_t in_python = 0; in_python <= (self->written_in != NOTATION_JSON); in_python++) {
            if (length != strlen(words[i][0]) || memcmp(word, words[i][in_python], length) != 0)
                continue;
            end_token(self, out);
            return replace(text, length, out, words[i][0]);
        }
    }
    if (length == 0 || json_number_length(word) != length)
        return READ_FAILED;
    end_token(self, out);
    return copy(text, length, out);
}

static read_result read_value(value_reader *self, text_cursor *text, buffer *out) {
    char c = text->data[text->at];
    bool is_python = self->written_in == NOTATION_PYTHON;
    bool is_outermost = self->is_arguments && self->depth == 0;
    if (is_outermost && c != (is_python ? '(' : '{'))
        return READ_FAILED;
    if (c != '{' && c != '[' && (c != '(' || !is_python)) {
        read_result result = open_string(self, text, out);
        return result == READ_FAILED ? read_scalar(self, text, out) : result;
    }
    if (self->depth == JSON_MAX_DEPTH - 1) /* a bare value is one level down in its arguments */
        return READ_FAILED;
    bool is_object = c == '{' || is_outermost;
    self->open[self->depth].closer = strchr("{}[]()", c)[1];
    self->open[self->depth++].is_object = is_object;
    self->expected = is_object ? EXPECT_KEY : EXPECT_VALUE;
    self->just_opened = true;
    return replace(text, 1, out, is_object ? "{" : "[");
}

/* Outside JSON, a comma may come before the closing bracket. */
static read_result read_comma(value_reader *self, text_cursor *text, buffer *out) {
    bool is_json = self->written_in == NOTATION_JSON;
    if (!is_json) {
        const char last[] = {',', *TAG_GAP, self->open[self->depth - 1].closer, '\0'};
        read_result result = tags_match(last, text, &(tag_match){0});
        if (result != READ_FAILED)
            return result == READ_DONE ? replace(text, 1, out, "") : result;
    }
    self->expected = self->open[self->depth - 1].is_object ? EXPECT_KEY : EXPECT_VALUE;
    return replace(text, 1, out, is_json ? "," : ", ");
}

static read_result read_token(value_reader *self, text_cursor *text, buffer *out) {
    const char *unit = text->data + text->at;
    bool is_json = self->written_in == NOTATION_JSON;
    if (*unit && strchr(" \t\r\n", *unit))
        return is_json && self->depth > 0 ? copy(text, 1, out) : replace(text, 1, out, "");
    if (tags_is_foreign(text, text->at))
        return replace(text, markup_unit_length(unit), out, "");
    bool may_close = self->just_opened || self->expected == EXPECT_COMMA;
    self->just_opened = false;
    if (may_close && *unit == self->open[self->depth - 1].closer) {
        self->expected = EXPECT_COMMA;
        return replace(text, 1, out, self->open[--self->depth].is_object ? "}" : "]");
    }
    switch (self->expected) {
    case EXPECT_VALUE:
        return read_value(self, text, out);
    case EXPECT_KEY:
        return read_key(self, text, out);
    case EXPECT_COMMA:
        return *unit == ',' ? read_comma(self, text, out) : READ_FAILED;
    default:
        if (*unit != colon_of(self))
            return READ_FAILED;
        self->expected = EXPECT_VALUE;
        return replace(text, 1, out, is_json ? ":" : ": ");
    }
}

read_result value_read(value_reader *self, text_cursor *text, buffer *out) {
    while (self->depth > 0 || self->expected != EXPECT_COMMA) {
        if (text->at == text->length)
            return READ_NEEDS_MORE;
        read_result result =
            self->quote ? read_in_string(self, text, out) : read_token(self, text, out);
        if (result != READ_DONE)
            return result;
    }
    return READ_DONE;
}

void value_close_inner(value_reader *self, buffer *out) {
    if (self->quote) {
        buffer_append_text(out, "\"");
        end_token(self, out);
    }
    if (self->expected == EXPECT_COLON)
        buffer_append_text(out, ":null");
    else if (self->expected == EXPECT_VALUE)
        buffer_append_text(out, "null");
    else if (self->expected == EXPECT_KEY && self->depth > 1)
        buffer_append_text(out, "\"\":null");
    for (; self->depth > 1; self->depth--)
        buffer_append_text(out, self->open[self->depth - 1].is_object ? "}" : "]");
}
