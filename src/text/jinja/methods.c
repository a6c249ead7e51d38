/* The methods of strings, dicts and lists. None changes its object, as in transformers' sandbox. */
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

/* ---- Strings ---- */

static value change_case(job *j, const call *c) {
    return string_value(jinja_change_case(j, c->self.text, (letter_case)c->variant));
}

static value strip(job *j, const call *c) {
    if (!is_given(c->argument[0]))
        return string_value(jinja_strip(j, c->self.text, NULL, c->variant));
    string characters = jinja_expect_string(j, c->argument[0]);
    return string_value(jinja_strip(j, c->self.text, &characters, c->variant));
}

static int64_t limit_of(job *j, value argument) {
    return is_given(argument) ? jinja_expect_integer(j, argument) : -1;
}

static value replace(job *j, const call *c) {
    string from = jinja_expect_string(j, c->argument[0]);
    string to = jinja_expect_string(j, c->argument[1]);
    return string_value(jinja_replace(j, c->self.text, from, to, limit_of(j, c->argument[2])));
}

static bool has_at_side(job *j, string text, value affix, int side) {
    size_t length = jinja_expect_string(j, affix).length;
    size_t first = side == SIDE_LEFT ? 0 : text.length - length;
    return length <= text.length &&
           jinja_equal(j, string_value(string_part(text, first, first + length)), affix);
}

static value has_affix(job *j, const call *c) {
    const value *wanted = &c->argument[0];
    list choices = wanted->kind == VALUE_TUPLE ? wanted->items : (list){wanted, NULL, 1};
    jinja_spend(j, choices.count);
    for (size_t i = 0; i < choices.count; i++)
        if (has_at_side(j, c->self.text, choices.items[i], c->variant))
            return boolean_value(true);
    return boolean_value(false);
}

static value remove_affix(job *j, const call *c) {
    string text = c->self.text;
    if (!has_at_side(j, text, c->argument[0], c->variant))
        return c->self;
    size_t length = c->argument[0].text.length;
    size_t first = c->variant == SIDE_LEFT ? length : 0;
    return string_value(string_part(text, first, first + text.length - length));
}

static value find(job *j, const call *c) {
    string part = jinja_expect_string(j, c->argument[0]);
    string text = jinja_slice(j, c->self, c->argument[1], none_value(), none_value()).text;
    ptrdiff_t at =
        c->variant == SIDE_LEFT ? jinja_find(j, text, part, 0) : jinja_find_last(j, text, part);
    if (at < 0)
        return integer_value(-1);
    size_t end = c->self.text.length - text.length + (size_t)at;
    return integer_value((int64_t)jinja_character_count(j, string_part(c->self.text, 0, end)));
}

/* The offset of the first white space from one side, or -1. */
static ptrdiff_t find_space(job *j, string text, int side) {
    for (size_t i = 0; i < text.length; i++) {
        size_t at = side == SIDE_LEFT ? i : text.length - 1 - i;
        jinja_spend(j, 1);
        if (starts_character(text.data[at]) && jinja_is_space(character_code(text.data + at)))
            return (ptrdiff_t)at;
    }
    return -1;
}

/* Cuts a piece off one side of `*rest`, at `separator` or, if that is empty, at white space. */
static bool cut_piece(job *j, string *rest, string separator, int side, string *piece) {
    ptrdiff_t at = !separator.length   ? find_space(j, *rest, side)
                   : side == SIDE_LEFT ? jinja_find(j, *rest, separator, 0)
                                       : jinja_find_last(j, *rest, separator);
    if (at < 0)
        return false;
    size_t width = separator.length ? separator.length : character_length(rest->data + at);
    string before = string_part(*rest, 0, (size_t)at);
    string after = string_part(*rest, (size_t)at + width, rest->length);
    *piece = side == SIDE_LEFT ? before : after;
    *rest = side == SIDE_LEFT ? after : before;
    return true;
}

static value split(job *j, const call *c) {
    bool at_spaces = !is_given(c->argument[0]);
    string separator = at_spaces ? STRING("") : jinja_expect_string(j, c->argument[0]);
    if (!at_spaces && !separator.length)
        jinja_fail(j, "cannot split at an empty separator");
    string rest = c->self.text, piece;
    list pieces = {0};
    for (int64_t most = limit_of(j, c->argument[1]);; most -= most > 0) {
        if (at_spaces)
            rest = jinja_strip(j, rest, NULL, c->variant);
        if (most == 0 || !cut_piece(j, &rest, separator, c->variant, &piece))
            break;
        jinja_push(j, &pieces, string_value(piece));
    }
    if (rest.length || !at_spaces)
        jinja_push(j, &pieces, string_value(rest));
    value order = integer_value(c->variant == SIDE_LEFT ? 1 : -1);
    return jinja_slice(j, list_value(VALUE_LIST, pieces), none_value(), none_value(), order);
}

static bool ends_line(int32_t code) {
    enum { NEXT_LINE = 0x85, LINE_SEPARATOR = 0x2028, PARAGRAPH_SEPARATOR = 0x2029 };
    return (code >= '\n' && code <= '\r') || (code >= '\x1c' && code <= '\x1e') ||
           code == NEXT_LINE || code == LINE_SEPARATOR || code == PARAGRAPH_SEPARATOR;
}

static value split_lines(job *j, const call *c) {
    string text = c->self.text;
    jinja_spend(j, text.length);
    list lines = {0};
    size_t first = 0;
    for (size_t at = 0, next; at < text.length; at = next) {
        next = at + character_length(text.data + at);
        if (!ends_line(character_code(text.data + at)))
            continue;
        next += text.data[at] == '\r' && next < text.length && text.data[next] == '\n';
        size_t end = jinja_is_true(c->argument[0]) ? next : at;
        jinja_push(j, &lines, string_value(string_part(text, first, end)));
        first = next;
    }
    if (first < text.length)
        jinja_push(j, &lines, string_value(string_part(text, first, text.length)));
    return list_value(VALUE_LIST, lines);
}

static value count_parts(job *j, const call *c) {
    jinja_expect_string(j, c->argument[0]);
    return integer_value((int64_t)split(j, c).items.count - 1);
}

static value join(job *j, const call *c) {
    list items = jinja_iterate(j, c->argument[0]);
    jinja_spend(j, items.count);
    string out = {0};
    for (size_t i = 0; i < items.count; i++) {
        if (i)
            jinja_append(j, &out, c->self.text);
        jinja_append(j, &out, jinja_expect_string(j, items.items[i]));
    }
    return string_value(out);
}

static value format(job *j, const call *c) {
    return string_value(jinja_format_braces(j, c->self.text, c->positional, &c->keywords));
}

const builtin jinja_string_methods[] = {
    {"capitalize", change_case, CASE_CAPITALIZE, {0}},
    {"count", count_parts, SIDE_LEFT, {"sub"}},
    {"endswith", has_affix, SIDE_RIGHT, {"suffix"}},
    {"find", find, SIDE_LEFT, {"sub", "start"}},
    {"format", format, 0, {"*"}},
    {"join", join, 0, {"iterable"}},
    {"lower", change_case, CASE_LOWER, {0}},
    {"lstrip", strip, SIDE_LEFT, {"chars"}},
    {"removeprefix", remove_affix, SIDE_LEFT, {"prefix"}},
    {"removesuffix", remove_affix, SIDE_RIGHT, {"suffix"}},
    {"replace", replace, 0, {"old", "new", "count"}},
    {"rfind", find, SIDE_RIGHT, {"sub", "start"}},
    {"rsplit", split, SIDE_RIGHT, {"sep", "maxsplit"}},
    {"rstrip", strip, SIDE_RIGHT, {"chars"}},
    {"split", split, SIDE_LEFT, {"sep", "maxsplit"}},
    {"splitlines", split_lines, 0, {"keepends"}},
    {"startswith", has_affix, SIDE_LEFT, {"prefix"}},
    {"strip", strip, SIDE_BOTH, {"chars"}},
    {"title", change_case, CASE_TITLE, {0}},
    {"upper", change_case, CASE_UPPER, {0}},
    {.name = "casefold"},
    {.name = "center"},
    {.name = "encode"},
    {.name = "expandtabs"},
    {.name = "format_map"},
    {.name = "index"},
    {.name = "isalnum"},
    {.name = "isalpha"},
    {.name = "isascii"},
    {.name = "isdecimal"},
    {.name = "isdigit"},
    {.name = "isidentifier"},
    {.name = "islower"},
    {.name = "isnumeric"},
    {.name = "isprintable"},
    {.name = "isspace"},
    {.name = "istitle"},
    {.name = "isupper"},
    {.name = "ljust"},
    {.name = "maketrans"},
    {.name = "partition"},
    {.name = "rindex"},
    {.name = "rjust"},
    {.name = "rpartition"},
    {.name = "swapcase"},
    {.name = "translate"},
    {.name = "zfill"},
    {0},
};

/* ---- Dicts ---- */

static value get(job *j, const call *c) {
    value found = jinja_get(j, c->self.members, c->argument[0]);
    if (found.kind != VALUE_ABSENT)
        return found;
    return is_given(c->argument[1]) ? c->argument[1] : none_value();
}

static value list_pairs(job *j, const call *c) {
    return list_value(VALUE_VIEW, jinja_pairs(j, c->self.members));
}

static value list_keys(job *j, const call *c) {
    return list_value(VALUE_VIEW, jinja_iterate(j, c->self));
}

static value list_values(job *j, const call *c) {
    list items = {0};
    for (size_t i = 0; i < c->self.members->count; i++)
        jinja_push(j, &items, c->self.members->entries[i].item);
    return list_value(VALUE_VIEW, items);
}

const builtin jinja_dict_methods[] = {
    {"get", get, 0, {"key", "default"}},
    {"items", list_pairs, 0, {0}},
    {"keys", list_keys, 0, {0}},
    {"values", list_values, 0, {0}},
    {.name = "copy"},
    {.name = "fromkeys"},
    {0},
};

/* ---- Lists ---- */

static value index_of(job *j, const call *c) {
    for (size_t i = 0; i < c->self.items.count; i++) {
        jinja_spend(j, 1);
        if (jinja_equal(j, c->self.items.items[i], c->argument[0]))
            return integer_value((int64_t)i);
    }
    jinja_fail(j, "the value is not in the list");
}

static value count_items(job *j, const call *c) {
    jinja_spend(j, c->self.items.count);
    int64_t count = 0;
    for (size_t i = 0; i < c->self.items.count; i++)
        count += jinja_equal(j, c->self.items.items[i], c->argument[0]);
    return integer_value(count);
}

const builtin jinja_list_methods[] = {
    {"count", count_items, 0, {"value"}},
    {"index", index_of, 0, {"value"}},
    {0},
};
