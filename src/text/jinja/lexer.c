#include "text/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/strings.h"

enum { MAX_NUMBER_BYTES = 64 };

typedef struct {
    job *j;
    const char *start, *cursor, *end; /* a NUL follows the end */
    const char *located;              /* the byte that the job's line and column refer to */
    const token **link;
} lexer;

static string between(const char *first, const char *end) {
    return (string){.data = first, .length = (uint32_t)(end - first)};
}

static void locate(lexer *l, const char *place) {
    for (; l->located < place; l->located++) {
        if (*l->located == '\n')
            l->j->at = (position){l->j->at.line + 1, 1};
        else
            l->j->at.column += starts_character(*l->located);
    }
}

static token *add_token(lexer *l, token_kind kind, string text) {
    token *added = JINJA_NEW(l->j, token, 1);
    *added = (token){.kind = kind, .at = l->j->at, .text = text, .next = added};
    *l->link = added;
    l->link = &added->next;
    return added;
}

static bool skip(lexer *l, const char *text) {
    bool found = starts_with(l->cursor, text);
    if (found)
        l->cursor += strlen(text);
    return found;
}

static void skip_spaces(lexer *l) {
    l->cursor = jinja_strip(l->j, between(l->cursor, l->end), NULL, SIDE_LEFT).data;
}

/* ---- Constants ---- */

static int32_t read_code(lexer *l, int base, size_t digits) {
    char text[MAX_NUMBER_BYTES] = {0};
    size_t found = 0;
    while (found < digits &&
           strchr(base == 8 ? "01234567" : "0123456789abcdefABCDEF", *l->cursor) && *l->cursor)
        text[found++] = *l->cursor++;
    long code = strtol(text, NULL, base);
    if ((base != 8 && found < digits) || code > INT32_MAX ||
        !utf8proc_codepoint_valid((int32_t)code))
        jinja_fail(l->j, "this string has an escape that is not valid");
    return (int32_t)code;
}

/* The character that the escape after a backslash means. An unknown one keeps the backslash. */
static int32_t read_escape(lexer *l) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = memchr(letters, *l->cursor, sizeof letters - 1);
    if (letter) {
        l->cursor++;
        return meanings[letter - letters];
    }
    if (*l->cursor >= '0' && *l->cursor <= '7')
        return read_code(l, 8, 3);
    if (*l->cursor == 'N' || (unsigned char)*l->cursor >= ASCII_END)
        jinja_refuse(l->j, "the escape \\%.*s is not supported", (int)character_length(l->cursor),
                     l->cursor);
    size_t digits = skip(l, "x") ? 2 : skip(l, "u") ? 4 : skip(l, "U") ? 8 : 0;
    return digits ? read_code(l, 16, digits) : '\\';
}

static value read_string(lexer *l) {
    char quote = *l->cursor++;
    string text = {0};
    while (*l->cursor != quote) {
        if (l->cursor == l->end)
            jinja_fail(l->j, "this string is never closed");
        if (*l->cursor++ != '\\')
            jinja_append(l->j, &text, between(l->cursor - 1, l->cursor));
        else if (!skip(l, "\n"))
            jinja_append_code(l->j, &text, read_escape(l), 0);
    }
    l->cursor++;
    /* With no store, no render appends to this constant in place, so threads may share it. */
    text.store = NULL;
    return string_value(text);
}

static const char *skip_digits(const char *c) {
    while (isdigit((unsigned char)*c) || (*c == '_' && isdigit((unsigned char)c[1])))
        c++;
    return c;
}

static value read_number(lexer *l) {
    const char *whole_end = skip_digits(l->cursor), *end = whole_end;
    if (l->cursor[-1] != '.') { /* in `pairs.0.1`, 0 and 1 are two indexes, not a fraction */
        if (*end == '.' && isdigit((unsigned char)end[1]))
            end = skip_digits(end + 1);
        if (*end == 'e' || *end == 'E') {
            const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
            end = isdigit((unsigned char)*exponent) ? skip_digits(exponent) : end;
        }
    }
    char digits[MAX_NUMBER_BYTES] = {0};
    for (size_t count = 0; l->cursor < end && count + 1 < sizeof digits; l->cursor++)
        if (*l->cursor != '_')
            digits[count++] = *l->cursor;
    errno = 0;
    value number = end == whole_end ? integer_value(strtoll(digits, NULL, 10))
                                    : float_value(strtod(digits, NULL));
    if (errno || l->cursor < end)
        jinja_refuse(l->j, "this number is too large");
    return number;
}

/* ---- Tags ---- */

static token_kind read_word(lexer *l, value *constant) {
    unsigned char first = (unsigned char)*l->cursor;
    if (first == '"' || first == '\'' || isdigit(first)) {
        *constant = isdigit(first) ? read_number(l) : read_string(l);
        return TOKEN_CONSTANT;
    }
    if (character_is_word(character_code(l->cursor))) {
        while (character_is_word(character_code(l->cursor)))
            l->cursor += character_length(l->cursor);
        return TOKEN_NAME;
    }
    if (!skip(l, "==") && !skip(l, "!=") && !skip(l, "<=") && !skip(l, ">=") && !skip(l, "//") &&
        !skip(l, "**"))
        l->cursor += character_length(l->cursor);
    return TOKEN_SYMBOL;
}

/* Skips `closer` with its sign, and the white space that goes with it. */
static bool skip_closer(lexer *l, const char *closer) {
    const char *start = l->cursor;
    bool is_block = *closer != '}';
    bool strips = skip(l, "-");
    bool keeps = !strips && is_block && skip(l, "+");
    if (!skip(l, closer)) {
        l->cursor = start;
        return false;
    }
    if (strips)
        skip_spaces(l);
    else if (is_block && !keeps)
        skip(l, "\n");
    return true;
}

static _Noreturn void fail_unclosed(lexer *l, position opened, const char *closer) {
    l->j->at = opened;
    jinja_fail(l->j, "this is never closed with %s", closer);
}

static void read_tag(lexer *l, const char *opener, const char *closer) {
    position opened = add_token(l, TOKEN_SYMBOL, string_of(opener))->at;
    for (int braces = 0;;) {
        skip_spaces(l);
        locate(l, l->cursor);
        if (l->cursor == l->end)
            fail_unclosed(l, opened, closer);
        if (braces <= 0 && skip_closer(l, closer))
            break;
        const char *first = l->cursor;
        braces += (*first == '{') - (*first == '}');
        value constant = {0};
        token_kind kind = read_word(l, &constant);
        add_token(l, kind, between(first, l->cursor))->constant = constant;
    }
    add_token(l, TOKEN_SYMBOL, string_of(closer));
}

static void skip_comment(lexer *l) {
    while (!skip_closer(l, "#}"))
        if (l->cursor++ == l->end)
            fail_unclosed(l, l->j->at, "#}");
}

/* Adds the text from `first` to `tag`, less the white space that the tag removes. */
static void add_text(lexer *l, const char *first, const char *tag) {
    string text = between(first, tag);
    if (tag < l->end && tag[2] == '-') {
        text = jinja_strip(l->j, text, NULL, SIDE_RIGHT);
    } else if (tag < l->end && tag[1] != '{' && tag[2] != '+') {
        const char *line = tag;
        while (line > first && line[-1] != '\n')
            line--;
        if ((line == l->start || line[-1] == '\n') &&
            !jinja_strip(l->j, between(line, tag), NULL, SIDE_RIGHT).length)
            text = between(first, line);
    }
    locate(l, first);
    if (text.length)
        add_token(l, TOKEN_TEXT, text);
    locate(l, tag);
}

static void enter_tag(lexer *l, const char *tag) {
    l->cursor = tag + 2 + (tag[2] == '-' || tag[2] == '+');
}

/* Skips the block tag at `tag` if it holds just `word`. */
static bool skip_word_tag(lexer *l, const char *tag, const char *word) {
    enter_tag(l, tag);
    skip_spaces(l);
    if (!skip(l, word))
        return false;
    skip_spaces(l);
    return skip_closer(l, "%}");
}

static void read_raw(lexer *l) {
    /* Jinja does not trim the newline after this one tag. */
    bool trimmed = strncmp(l->cursor - 3, "%}\n", 3) == 0 && l->cursor[-4] != '-';
    const char *first = l->cursor - trimmed, *tag = strstr(first, "{%");
    while (tag && !skip_word_tag(l, tag, "endraw"))
        tag = strstr(tag + 1, "{%");
    if (!tag)
        fail_unclosed(l, l->j->at, "{% endraw %}");
    add_text(l, first, tag);
}

static void read_text_and_tag(lexer *l) {
    const char *tag = l->cursor;
    while (tag < l->end && !(tag[0] == '{' && tag[1] && strchr("{%#", tag[1])))
        tag++;
    add_text(l, l->cursor, tag);
    if (tag == l->end) {
        l->cursor = tag;
    } else if (tag[1] == '%' && skip_word_tag(l, tag, "raw")) {
        read_raw(l);
    } else {
        enter_tag(l, tag);
        if (tag[1] == '#')
            skip_comment(l);
        else
            read_tag(l, tag[1] == '%' ? "{%" : "{{", tag[1] == '%' ? "%}" : "}}");
    }
}

/* Copies the source without its byte order mark and last newline, and with LF line ends. */
static void load(lexer *l, span source) {
    span mark = SPAN("\xef\xbb\xbf");
    char *text = JINJA_NEW(l->j, char, source.length + 1);
    size_t length = 0;
    for (size_t at = span_starts_with(source, mark) ? mark.length : 0; at < source.length; at++) {
        char c = source.data[at];
        if (c != '\n' || at == 0 || source.data[at - 1] != '\r')
            text[length++] = c == '\r' ? '\n' : c;
    }
    if (length && text[length - 1] == '\n')
        text[--length] = '\0';
    l->start = l->cursor = l->located = text;
    l->end = text + length;
    l->j->at = (position){1, 1};
    size_t valid = span_valid_length((span){text, strlen(text)});
    if (valid < length) {
        locate(l, text + valid);
        jinja_fail(l->j, "this is %s; save the file as UTF-8 text",
                   text[valid] ? "not UTF-8" : "a NUL");
    }
}

const token *jinja_lex(job *j, span source) {
    const token *first = NULL;
    lexer l = {.j = j, .link = &first};
    load(&l, source);
    while (l.cursor < l.end)
        read_text_and_tag(&l);
    locate(&l, l.end);
    add_token(&l, TOKEN_END, STRING(""));
    return first;
}
