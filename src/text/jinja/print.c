#include "text/jinja/print.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"

/* Python uses scientific notation for a float whose decimal exponent is outside this range. */
enum { LEAST_FIXED_EXPONENT = -4, MOST_FIXED_EXPONENT = 15 };
enum { LATIN_END = 0x100, BASIC_PLANE_END = 0x10000 };
enum { HIGH_SURROGATES = 0xd800, LOW_SURROGATES = 0xdc00, SURROGATE_BITS = 10 };

typedef struct {
    job *j;
    const json_style *style;
    bool as_json; /* or else as Python's repr */
    int level;
    string out;
} printer;

static void print_value(printer *p, value v);

static void print_text(printer *p, const char *text) {
    jinja_append(p->j, &p->out, string_of(text));
}

/* The fewest digits that read back as the same number. */
static void print_float(printer *p, double number) {
    if (!isfinite(number)) {
        print_text(p, number < 0 ? "-" : "");
        if (p->as_json)
            print_text(p, isnan(number) ? "NaN" : "Infinity");
        else
            print_text(p, isnan(number) ? "nan" : "inf");
        return;
    }
    char text[2 * DBL_DECIMAL_DIG];
    int decimals = -1;
    do {
        jinja_spend(p->j, sizeof text);
        snprintf(text, sizeof text, "%.*e", ++decimals, number);
    } while (decimals < DBL_DECIMAL_DIG - 1 && strtod(text, NULL) != number);
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < LEAST_FIXED_EXPONENT || exponent > MOST_FIXED_EXPONENT)
        print_text(p, text);
    else
        jinja_append_format(p->j, &p->out, "%.*f", MAX(decimals - exponent, 1), number);
}

static bool needs_escape(const printer *p, int32_t code, char quote) {
    if (code < ' ' || code == quote || code == '\\')
        return true;
    if (code <= '~')
        return false;
    if (p->as_json)
        return p->style->ensure_ascii;
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_CN || category >= UTF8PROC_CATEGORY_ZS;
}

static void print_escape(printer *p, int32_t code) {
    const char *named = p->as_json ? "\\\"\n\r\t\b\f" : "\\'\n\r\t";
    const char *letters = p->as_json ? "\\\"nrtbf" : "\\'nrt";
    const char *found = code && code < ASCII_END ? strchr(named, code) : NULL;
    int32_t beyond = code - BASIC_PLANE_END;
    if (found)
        jinja_append_format(p->j, &p->out, "\\%c", letters[found - named]);
    else if (!p->as_json && code < LATIN_END)
        jinja_append_format(p->j, &p->out, "\\x%02x", code);
    else if (beyond < 0)
        jinja_append_format(p->j, &p->out, "\\u%04x", code);
    else if (!p->as_json)
        jinja_append_format(p->j, &p->out, "\\U%08x", code);
    else
        jinja_append_format(p->j, &p->out, "\\u%04x\\u%04x",
                            HIGH_SURROGATES + (beyond >> SURROGATE_BITS),
                            LOW_SURROGATES + beyond % (1 << SURROGATE_BITS));
}

static void print_quoted(printer *p, string text) {
    bool doubled = p->as_json || (jinja_find(p->j, text, STRING("'"), 0) >= 0 &&
                                  jinja_find(p->j, text, STRING("\""), 0) < 0);
    const char *quote = doubled ? "\"" : "'";
    print_text(p, quote);
    size_t copied = 0;
    for (size_t at = 0, next; at < text.length; at = next) {
        next = at + character_length(text.data + at);
        int32_t code = character_code(text.data + at);
        if (needs_escape(p, code, *quote)) {
            jinja_append(p->j, &p->out, string_part(text, copied, at));
            print_escape(p, code);
            copied = next;
        }
    }
    jinja_append(p->j, &p->out, string_part(text, copied, text.length));
    print_text(p, quote);
}

static void break_line(printer *p) {
    if (!p->style->indent)
        return;
    print_text(p, "\n");
    jinja_spend(p->j, (size_t)p->level);
    for (int i = 0; i < p->level; i++)
        jinja_append(p->j, &p->out, *p->style->indent);
}

static void print_member(printer *p, value key, value item) {
    const char *quote = p->as_json && key.kind != VALUE_STRING ? "\"" : "";
    print_text(p, quote);
    print_value(p, key);
    print_text(p, quote);
    jinja_append(p->j, &p->out, p->style->key_separator);
    print_value(p, item);
}

static void print_container(printer *p, value v, const char *opening, const char *closing) {
    list items = jinja_iterate(p->j, v);
    if (v.kind == VALUE_DICT && p->style->sort_keys)
        items = jinja_sort(p->j, items, items, false);
    print_text(p, opening);
    p->level++;
    for (size_t i = 0; i < items.count; i++) {
        if (i)
            jinja_append(p->j, &p->out, p->style->item_separator);
        break_line(p);
        if (v.kind == VALUE_DICT)
            print_member(p, items.items[i], jinja_get(p->j, v.members, items.items[i]));
        else
            print_value(p, items.items[i]);
    }
    p->level--;
    if (items.count)
        break_line(p);
    print_text(p, closing);
}

static void print_string(printer *p, value v) {
    bool shows_mark = v.is_markup && !p->as_json;
    print_text(p, shows_mark ? "Markup(" : "");
    print_quoted(p, v.text);
    print_text(p, shows_mark ? ")" : "");
}

static void print_value(printer *p, value v) {
    static const char *const booleans[2][2] = {{"False", "True"}, {"false", "true"}};
    jinja_enter(p->j);
    if (v.kind == VALUE_NONE)
        print_text(p, p->as_json ? "null" : "None");
    else if (v.kind == VALUE_BOOLEAN)
        print_text(p, booleans[p->as_json][v.integer]);
    else if (v.kind == VALUE_INTEGER)
        jinja_append_format(p->j, &p->out, "%" PRId64, v.integer);
    else if (v.kind == VALUE_FLOAT)
        print_float(p, v.real);
    else if (v.kind == VALUE_STRING)
        print_string(p, v);
    else if (v.kind == VALUE_TUPLE && !p->as_json)
        print_container(p, v, "(", v.items.count == 1 ? ",)" : ")");
    else if (v.kind == VALUE_LIST || v.kind == VALUE_TUPLE)
        print_container(p, v, "[", "]");
    else if (v.kind == VALUE_DICT)
        print_container(p, v, "{", "}");
    else if (v.kind == VALUE_UNDEFINED && !p->as_json)
        print_text(p, "Undefined");
    else
        jinja_fail_kind(p->j, v, "a value that can be printed");
    jinja_leave(p->j);
}

static string to_repr(job *j, value v) {
    json_style style = {.item_separator = STRING(", "), .key_separator = STRING(": ")};
    printer p = {.j = j, .style = &style};
    print_value(&p, v);
    return p.out;
}

string jinja_to_string(job *j, value v) {
    if (v.kind == VALUE_UNDEFINED)
        return STRING("");
    return v.kind == VALUE_STRING ? v.text : to_repr(j, v);
}

string jinja_to_json(job *j, value v, const json_style *style) {
    printer p = {.j = j, .style = style, .as_json = true};
    print_value(&p, v);
    return p.out;
}

/* ---- Format strings ---- */

static value argument_at(job *j, list arguments, size_t index) {
    if (index >= arguments.count)
        jinja_fail(j, "too few arguments for the format");
    return arguments.items[index];
}

string jinja_format_percent(job *j, string format, list arguments) {
    string out = {0};
    size_t used = 0;
    for (size_t at = 0; at < format.length; at++) {
        bool is_field = format.data[at] == '%';
        at += is_field;
        char letter = at < format.length ? format.data[at] : '\0';
        if (!is_field || letter == '%') {
            jinja_append(j, &out, string_part(format, at, at + 1));
            continue;
        }
        if (letter != 's' && letter != 'r' && letter != 'd')
            jinja_refuse(j, "a format may use only %%s, %%r, %%d and %%%%");
        value argument = argument_at(j, arguments, used++);
        if (letter == 'd')
            argument = integer_value(jinja_expect_integer(j, argument));
        jinja_append(j, &out, letter == 'r' ? to_repr(j, argument) : jinja_to_string(j, argument));
    }
    if (used < arguments.count)
        jinja_fail(j, "too many arguments for the format");
    return out;
}

static value field_value(job *j, string field, list arguments, const dict *keywords, size_t *used) {
    if (!field.length)
        return argument_at(j, arguments, (*used)++);
    if (field.length == 1 && *field.data >= '0' && *field.data <= '9')
        return argument_at(j, arguments, (size_t)(*field.data - '0'));
    value named = jinja_get(j, keywords, string_value(field));
    if (named.kind == VALUE_ABSENT)
        jinja_refuse(j, "the format field {%.*s} is not supported", QUOTED(field));
    return named;
}

string jinja_format_braces(job *j, string format, list arguments, const dict *keywords) {
    string out = {0};
    size_t used = 0;
    for (size_t at = 0; at < format.length; at++) {
        char c = format.data[at];
        bool is_brace = c == '{' || c == '}';
        if (!is_brace || (at + 1 < format.length && format.data[at + 1] == c)) {
            jinja_append(j, &out, string_part(format, at, at + 1));
            at += is_brace;
            continue;
        }
        ptrdiff_t end = jinja_find(j, format, STRING("}"), at);
        if (c == '}' || end < 0)
            jinja_fail(j, "the format has an unmatched brace");
        string field = string_part(format, at + 1, (size_t)end);
        jinja_append(j, &out,
                     jinja_to_string(j, field_value(j, field, arguments, keywords, &used)));
        at = (size_t)end;
    }
    return out;
}
