#include "base/json.h"

#include <cjson/cJSON.h>
#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/strings.h"
#include "base/utf16.h"

/* A token takes over 100 bytes to parse. A vocabulary of a million, with merges, still fits. */
enum { MAX_TOKENS = 1 << 23 };
enum { ESCAPE_DIGITS = 4 };

/* cJSON gives no positions, cuts strings at \u0000 and rejects Infinity and NaN. So one scan
 * rewrites the text at the same length, and notes what cJSON would lose about each token. */
typedef struct {
    int line;
    bool is_integer, is_nan;
    int16_t rounded_off;
} token;

typedef struct {
    arena *memory;
    const char *name;
    bool strict;
    buffer text;
    buffer tokens;
    const token *next_token;
    infer_error *error;
} parser;

/* Stands in for \u0000 while cJSON parses. It is never valid UTF-8, so no real text has it. */
static const char NUL_MARK[] = "\xff\xff\xff\xff\xff\xff";
enum { NUL_MARK_LENGTH = sizeof NUL_MARK - 1 };

static bool fail_at(const parser *p, const char *place, const char *cause) {
    int line = 1;
    const char *line_start = p->text.data;
    for (const char *c = p->text.data; c < place; c++) {
        if (*c == '\n') {
            line++;
            line_start = c + 1;
        }
    }
    return FAIL(p->error, INFER_ERROR_FILE, "%s:%d:%td: %s", p->name, line, place - line_start + 1,
                cause);
}

static bool load_text(parser *p, const char *text, size_t length) {
    size_t bom = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    if (p->strict)
        buffer_append(&p->text, text, length);
    else if (!utf16_is_marked(text, length))
        buffer_append(&p->text, text + bom, length - bom);
    else if (!utf16_decode(&p->text, p->name, text, length, p->error))
        return false;
    if (!buffer_check(&p->text, p->error))
        return false;

    const char *end = p->text.data + p->text.length;
    for (const char *c = p->text.data; c < end;) {
        utf8proc_int32_t code = (unsigned char)*c;
        utf8proc_ssize_t size = code < 0x80 ? 1 : utf8proc_iterate((const void *)c, end - c, &code);
        if (size < 0 || code == 0)
            return fail_at(p, c, "this is not UTF-8 text; save the file as UTF-8");
        c += size;
    }
    return true;
}

/* Returns the end of the string that opens at `c`. */
static char *scan_string(char *c) {
    for (c++; *c && *c != '"'; c++) {
        if (*c != '\\')
            continue;
        if (starts_with(c, "\\u0000"))
            memcpy(c, NUL_MARK, NUL_MARK_LENGTH);
        else if (c[1])
            c++;
    }
    return *c ? c + 1 : c;
}

static size_t word_length(const char *c) {
    return MAX(strcspn(c, " \t\r\n,:[]{}\""), 1);
}

/* Returns the end of the number or word that starts at `c`. */
static char *scan_word(char *c, token *noted) {
    size_t length = word_length(c);
    char *digits = c + (*c == '-');
    noted->is_integer = digits + strspn(digits, "0123456789") == c + length;
    if (noted->is_integer && length > DBL_DIG) {
        long double exact = strtold(c, NULL);
        noted->rounded_off = fabsl(exact) < 0x1p63L ? (int16_t)(exact - (double)exact) : 0;
    }
    noted->is_nan = starts_with(c, "NaN");
    if (noted->is_nan)
        memcpy(c, "0  ", strlen("NaN"));
    else if (starts_with(digits, "Infinity"))
        memcpy(digits, "1e999   ", strlen("Infinity"));
    return c + length;
}

static const char *skip_digits(const char *c) {
    return c + strspn(c, "0123456789");
}

/* The end of the number that RFC 8259 finds at `c`, or `c` itself. */
static const char *strict_number_end(const char *c) {
    const char *digits = c + (*c == '-'), *end = *digits == '0' ? digits + 1 : skip_digits(digits);
    if (end == digits)
        return c;
    if (*end == '.' && skip_digits(end + 1) > end + 1)
        end = skip_digits(end + 1);
    if (*end != 'e' && *end != 'E')
        return end;
    digits = end + 1 + (end[1] == '+' || end[1] == '-');
    return skip_digits(digits) > digits ? skip_digits(digits) : end;
}

size_t json_number_length(const char *text) {
    return (size_t)(strict_number_end(text) - text);
}

static bool is_literal(const char *c) {
    size_t length = word_length(c);
    return (length == strlen("true") && (starts_with(c, "true") || starts_with(c, "null"))) ||
           (length == strlen("false") && starts_with(c, "false"));
}

/* Whether the token at `c` is free of the faults that cJSON lets through. */
static bool is_well_formed(const char *c, bool strict) {
    if (*c != '"')
        return !strict || strchr("[{", *c) || is_literal(c) ||
               strict_number_end(c) == c + word_length(c);
    for (c++; *c && *c != '"'; c++) {
        if (strict && (unsigned char)*c < ' ')
            return false;
        if (starts_with(c, "\\u") && strspn(c + 2, "0123456789abcdefABCDEF") < ESCAPE_DIGITS)
            return false;
        c += *c == '\\' && c[1];
    }
    return true;
}

static bool scan(parser *p) {
    int line = 1, depth = 0;
    for (char *c = p->text.data; *c;) {
        if (strchr(" \t\r\n,:]}", *c)) {
            line += *c == '\n';
            depth -= *c == ']' || *c == '}';
            c++;
            continue;
        }
        /* cJSON would skip control characters and a second BOM, and our tokens fall out of step. */
        if ((unsigned char)*c < ' ' || (unsigned char)*c > '~' || !is_well_formed(c, p->strict))
            return fail_at(p, c, "this is not valid JSON");
        if (p->tokens.length == MAX_TOKENS * sizeof(token))
            return fail_at(p, c, "JSON has more than the limit of 2^23 keys and values");
        token noted = {.line = line};
        if (*c == '"')
            c = scan_string(c);
        else if (*c != '[' && *c != '{')
            c = scan_word(c, &noted);
        else if (++depth > JSON_MAX_DEPTH)
            return fail_at(p, c, "JSON nests deeper than the limit of 64 levels");
        else
            c++;
        buffer_append(&p->tokens, &noted, sizeof noted);
    }
    return buffer_check(&p->tokens, p->error);
}

static const char *copy_string(parser *p, const char *text, uint32_t *length) {
    char *copy = arena_copy(p->memory, text, strlen(text), p->error);
    *length = 0;
    while (copy && *text) {
        bool is_nul = *text == NUL_MARK[0];
        copy[(*length)++] = (char)(is_nul ? '\0' : *text);
        text += is_nul ? NUL_MARK_LENGTH : 1;
    }
    if (copy)
        copy[*length] = '\0';
    return copy;
}

/* Visits the nodes in the text's order, which is the order of the noted tokens. */
static bool convert(parser *p, const cJSON *from, json *to) {
    to->line = p->next_token->line;
    if (from->string) {
        p->next_token++;
        to->key = copy_string(p, from->string, &to->key_length);
        if (!to->key)
            return false;
    }
    const token *noted = p->next_token++;
    if (cJSON_IsBool(from)) {
        to->kind = JSON_BOOL;
        to->boolean = cJSON_IsTrue(from);
    } else if (cJSON_IsNumber(from)) {
        to->kind = JSON_NUMBER;
        to->number = noted->is_nan ? NAN : from->valuedouble;
        to->is_integer = noted->is_integer;
        to->rounded_off = noted->rounded_off;
    } else if (cJSON_IsString(from)) {
        to->kind = JSON_STRING;
        to->text = copy_string(p, from->valuestring, &to->count);
        return to->text;
    } else if (!cJSON_IsNull(from)) {
        to->kind = cJSON_IsArray(from) ? JSON_ARRAY : JSON_OBJECT;
        to->count = (uint32_t)cJSON_GetArraySize(from);
        json *item = ARENA_NEW(p->memory, json, to->count, p->error);
        to->items = item;
        for (const cJSON *child = from->child; item && child; child = child->next)
            if (!convert(p, child, item++))
                return false;
        return to->items;
    }
    return true;
}

/* cJSON stops at the bracket that follows such a comma, or just past it. */
static bool follows_last_comma(const char *text, const char *stop) {
    if (stop > text && stop[-1] == '}')
        stop--;
    if (*stop != '}' && *stop != ']')
        return false;
    while (stop > text && strchr(" \t\r\n", stop[-1]))
        stop--;
    return stop > text && stop[-1] == ',';
}

static const char *syntax_fault(const char *text, const char *stop) {
    if (follows_last_comma(text, stop))
        return "this is not valid JSON: remove the comma before the closing bracket";
    /* Where a key is due, cJSON stops one byte late. */
    const char *start = stop > text && strchr("/#", stop[-1]) ? stop - 1 : stop;
    if (starts_with(start, "//") || starts_with(start, "/*") || *start == '#')
        return "this is not valid JSON: remove the comment";
    return *stop ? "this is not valid JSON" : "the JSON ends too soon";
}

static const json *parse(parser *p) {
    const char *stop = p->text.data;
    /* cJSON also stores its last error in a global. Threads may share it as long as nobody reads
     * that, so the position comes from `stop`. */
    errno = 0; /* cJSON reports a lack of memory as it does bad syntax */
    cJSON *parsed = cJSON_ParseWithLengthOpts(p->text.data, p->text.length + 1, &stop, true);
    if (!parsed && errno == ENOMEM) {
        FAIL_MEMORY(p->error);
        return NULL;
    }
    if (!parsed) {
        fail_at(p, stop, syntax_fault(p->text.data, stop));
        return NULL;
    }
    p->next_token = (const token *)p->tokens.data;
    json *root = ARENA_NEW(p->memory, json, 1, p->error);
    bool ok = root && convert(p, parsed, root);
    cJSON_Delete(parsed);
    return ok ? root : NULL;
}

static const json *parse_text(parser p, const char *text, size_t length) {
    const json *root = load_text(&p, text, length) && scan(&p) ? parse(&p) : NULL;
    buffer_free(&p.text);
    buffer_free(&p.tokens);
    return root;
}

const json *json_parse(arena *memory, const char *name, const char *text, size_t length,
                       infer_error *error) {
    return parse_text((parser){memory, name, .error = error}, text, length);
}

const json *json_parse_strict(arena *memory, const char *name, const char *text, size_t length,
                              infer_error *error) {
    return parse_text((parser){memory, name, .strict = true, .error = error}, text, length);
}

const json *json_read(arena *memory, const char *path, size_t limit, infer_error *error) {
    buffer text = {0};
    const json *root = NULL;
    if (file_read(path, limit, &text, error))
        root = json_parse(memory, path, text.data, text.length, error);
    buffer_free(&text);
    return root;
}

const json *json_get(const json *object, const char *key) {
    size_t length = strlen(key);
    for (size_t i = json_is(object, JSON_OBJECT) ? object->count : 0; i-- > 0;)
        if (object->items[i].key_length == length && memcmp(object->items[i].key, key, length) == 0)
            return &object->items[i];
    return NULL;
}

const char *json_text(const json *node) {
    return json_is(node, JSON_STRING) ? node->text : NULL;
}

bool json_text_is(const json *node, const char *text) {
    return json_is(node, JSON_STRING) && node->count == strlen(text) &&
           strcmp(node->text, text) == 0;
}

bool json_is_c_string(const json *node) {
    return json_text(node) && node->count > 0 && strlen(node->text) == node->count;
}

bool json_same(const json *a, const json *b) {
    if (!a || !b || a->kind != b->kind || a->count != b->count)
        return false;
    if (a->kind == JSON_NUMBER)
        return a->number == b->number;
    if (a->kind == JSON_BOOL)
        return a->boolean == b->boolean;
    if (a->kind == JSON_STRING)
        return memcmp(a->text, b->text, a->count) == 0;
    for (uint32_t i = 0; i < a->count; i++) {
        const json *x = &a->items[i], *y = &b->items[i];
        if ((x->key && strcmp(x->key, y->key) != 0) || !json_same(x, y))
            return false;
    }
    return true;
}

json json_text_member(const char *key, const char *text, size_t length) {
    return (json){.kind = JSON_STRING,
                  .key = key,
                  .key_length = (uint32_t)strlen(key),
                  .text = text,
                  .count = (uint32_t)length};
}

bool json_integer(const json *node, int64_t least, int64_t most, int64_t *number) {
    if (!json_is(node, JSON_NUMBER) || node->number != floor(node->number) ||
        fabs(node->number) >= 0x1p53)
        return false;
    int64_t whole = (int64_t)node->number;
    if (whole < least || whole > most)
        return false;
    *number = whole;
    return true;
}

void json_escape(buffer *out, const char *text, size_t length) {
    static const char escaped[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    for (size_t i = 0; i < length; i++) {
        const char *special = memchr(escaped, text[i], sizeof escaped - 1);
        if (special)
            buffer_format(out, "\\%c", letters[special - escaped]);
        else if ((unsigned char)text[i] < ' ')
            buffer_format(out, "\\u%04x", text[i]);
        else
            buffer_append(out, &text[i], 1);
    }
}

void json_quote(buffer *out, const char *text, size_t length) {
    buffer_append_text(out, "\"");
    json_escape(out, text, length);
    buffer_append_text(out, "\"");
}
