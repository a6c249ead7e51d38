/* The filters that take one string, number or other value. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

enum { USUAL_INDENT = 4, MAX_ROUNDED_DIGITS = 100 };

static value or_default(job *j, const call *c) {
    (void)j;
    if (c->self.kind != VALUE_UNDEFINED &&
        (jinja_is_true(c->self) || !jinja_is_true(c->argument[1])))
        return c->self;
    return c->argument[0].kind == VALUE_ABSENT ? string_value(STRING("")) : c->argument[0];
}

/* ---- Strings ---- */

/* The result of a filter that keeps its input's `safe` mark. */
static value rewritten(const call *c, string text) {
    return (value){.kind = VALUE_STRING, .is_markup = c->self.is_markup, .text = text};
}

static value to_string(job *j, const call *c) {
    return rewritten(c, jinja_to_string(j, c->self));
}

/* Marks the text as `safe`, after escaping it if `variant` is set. */
static value to_markup(job *j, const call *c) {
    string text = jinja_to_string(j, c->self);
    if (c->variant && !c->self.is_markup)
        text = jinja_escape_html(j, text);
    return (value){.kind = VALUE_STRING, .is_markup = true, .text = text};
}

static value change_case(job *j, const call *c) {
    string text = jinja_change_case(j, jinja_to_string(j, c->self), (letter_case)c->variant);
    return c->variant == CASE_WORDS ? string_value(text) : rewritten(c, text);
}

static value trim(job *j, const call *c) {
    string text = jinja_to_string(j, c->self);
    if (!is_given(c->argument[0]))
        return rewritten(c, jinja_strip(j, text, NULL, SIDE_BOTH));
    string characters = jinja_expect_string(j, c->argument[0]);
    return rewritten(c, jinja_strip(j, text, &characters, SIDE_BOTH));
}

static value replace(job *j, const call *c) {
    string from = jinja_to_string(j, c->argument[0]);
    string to = jinja_to_string(j, c->argument[1]);
    int64_t most = is_given(c->argument[2]) ? jinja_expect_integer(j, c->argument[2]) : -1;
    return string_value(jinja_replace(j, jinja_to_string(j, c->self), from, to, most));
}

static value format(job *j, const call *c) {
    jinja_refuse_markup(j, c->self);
    return string_value(jinja_format_percent(j, jinja_to_string(j, c->self), c->positional));
}

/* `width` is the indentation itself, or a number of spaces. */
static string indentation(job *j, value width) {
    if (width.kind == VALUE_STRING)
        return width.text;
    return jinja_operate(j, OPERATOR_MULTIPLY, string_value(STRING(" ")), width).text;
}

static value indent(job *j, const call *c) {
    value width = is_given(c->argument[0]) ? c->argument[0] : integer_value(USUAL_INDENT);
    string margin = indentation(j, width), out = {0};
    call splitting = {.self = string_value(jinja_expect_string(j, c->self))};
    jinja_append(j, &splitting.self.text, STRING("\n"));
    const builtin *split = jinja_find_method(splitting.self, STRING("splitlines"));
    list lines = jinja_call(j, split, &splitting).items;
    for (size_t i = 0; i < lines.count; i++) {
        string line = lines.items[i].text;
        if (i)
            jinja_append(j, &out, STRING("\n"));
        if (i ? line.length || jinja_is_true(c->argument[2]) : jinja_is_true(c->argument[1]))
            jinja_append(j, &out, margin);
        jinja_append(j, &out, line);
    }
    return rewritten(c, out);
}

/* transformers' tojson, which replaces Jinja's. */
static value to_json(job *j, const call *c) {
    json_style style = {.item_separator = STRING(", "),
                        .key_separator = STRING(": "),
                        .ensure_ascii = jinja_is_true(c->argument[0]),
                        .sort_keys = jinja_is_true(c->argument[3])};
    string margin;
    if (is_given(c->argument[1])) {
        margin = indentation(j, c->argument[1]);
        style.indent = &margin;
        style.item_separator = STRING(",");
    }
    if (is_given(c->argument[2])) {
        style.item_separator =
            jinja_expect_string(j, jinja_item(j, c->argument[2], integer_value(0)));
        style.key_separator =
            jinja_expect_string(j, jinja_item(j, c->argument[2], integer_value(1)));
    }
    return string_value(jinja_to_json(j, c->self, &style));
}

/* ---- Numbers ---- */

static bool is_digit_at(string text, size_t at) {
    return at < text.length &&
           utf8proc_category(character_code(text.data + at)) == UTF8PROC_CATEGORY_ND;
}

/* Unicode gives each script's digits ten consecutive code points, and some runs are adjacent. */
static char ascii_digit(int32_t code) {
    int32_t first = code;
    while (utf8proc_category(first - 1) == UTF8PROC_CATEGORY_ND)
        first--;
    return (char)('0' + (code - first) % 10);
}

/* Python reads digits of any script, with an underscore between any two. NULL if `text` has a
 * character that cannot be in a number. */
static char *to_ascii_number(job *j, string text) {
    char *spelled = JINJA_NEW(j, char, (size_t)text.length + 1), *end = spelled;
    for (size_t at = 0; at < text.length; at += character_length(text.data + at)) {
        char letter = text.data[at];
        if (is_digit_at(text, at))
            *end++ = ascii_digit(character_code(text.data + at));
        else if (letter && strchr("+-.aAeEfFiInNtTyY", letter))
            *end++ = letter;
        else if (letter != '_' || !at || !isdigit((unsigned char)end[-1]) ||
                 !is_digit_at(text, at + 1))
            return NULL;
    }
    return spelled;
}

/* The value as a number, parsed if it is a string; VALUE_ABSENT if it is not one. */
static value read_number(job *j, value v) {
    if (v.kind == VALUE_UNDEFINED)
        jinja_fail_kind(j, v, "a number");
    if (v.kind != VALUE_STRING)
        return is_number(v) ? v : (value){0};
    const char *digits = to_ascii_number(j, jinja_strip(j, v.text, NULL, SIDE_BOTH));
    if (!digits || !*digits)
        return (value){0};
    char *end;
    errno = 0;
    int64_t whole = strtoll(digits, &end, 10);
    if (!*end && !errno)
        return integer_value(whole);
    double real = strtod(digits, &end);
    return *end ? (value){0} : float_value(real);
}

static value to_float(job *j, const call *c) {
    value number = read_number(j, c->self);
    if (is_number(number))
        return float_value(real_of(number));
    return c->argument[0].kind == VALUE_ABSENT ? float_value(0) : c->argument[0];
}

static value to_integer(job *j, const call *c) {
    value number = read_number(j, c->self);
    if (is_whole(number))
        return integer_value(number.integer);
    if (number.kind == VALUE_ABSENT || !isfinite(number.real))
        return c->argument[0].kind == VALUE_ABSENT ? integer_value(0) : c->argument[0];
    if (fabs(number.real) >= 0x1p63)
        jinja_refuse(j, "integers of more than 64 bits are not supported");
    return integer_value((int64_t)number.real);
}

static value absolute(job *j, const call *c) {
    bool is_negative = jinja_less(j, c->self, integer_value(0));
    return jinja_operate(j, OPERATOR_MULTIPLY, c->self, integer_value(is_negative ? -1 : 1));
}

static value round_number(job *j, const call *c) {
    int64_t digits =
        c->argument[0].kind == VALUE_ABSENT ? 0 : jinja_expect_integer(j, c->argument[0]);
    if (!is_number(c->self))
        jinja_fail_kind(j, c->self, "a number");
    if (digits < 0 || digits > MAX_ROUNDED_DIGITS)
        jinja_refuse(j, "round takes 0 to %d digits", MAX_ROUNDED_DIGITS);
    if (is_whole(c->self))
        return integer_value(c->self.integer);
    string text = {0};
    jinja_append_format(j, &text, "%.*f", (int)digits, c->self.real);
    return float_value(real_of(read_number(j, string_value(text))));
}

const builtin jinja_filters[] = {
    {"abs", absolute, 0, {0}},
    {"capitalize", change_case, CASE_CAPITALIZE, {0}},
    {"d", or_default, 0, {"default_value", "boolean"}},
    {"default", or_default, 0, {"default_value", "boolean"}},
    {"e", to_markup, true, {0}},
    {"escape", to_markup, true, {0}},
    {"float", to_float, 0, {"default"}},
    {"format", format, 0, {"*"}},
    {"indent", indent, 0, {"width", "first", "blank"}},
    {"int", to_integer, 0, {"default"}},
    {"lower", change_case, CASE_LOWER, {0}},
    {"replace", replace, 0, {"old", "new", "count"}},
    {"round", round_number, 0, {"precision"}},
    {"safe", to_markup, false, {0}},
    {"string", to_string, 0, {0}},
    {"title", change_case, CASE_WORDS, {0}},
    {"tojson", to_json, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", trim, 0, {"chars"}},
    {"upper", change_case, CASE_UPPER, {0}},
    {0},
};
