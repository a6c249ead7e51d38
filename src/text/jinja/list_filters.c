/* The filters that walk a list or a dict. */
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static list items_of(job *j, const call *c) {
    list items = jinja_iterate(j, c->self);
    jinja_spend(j, items.count);
    return items;
}

static value path_key(string part) {
    int64_t index = 0;
    for (size_t at = 0; at < part.length; at++) {
        if (part.data[at] < '0' || part.data[at] > '9' || index > INT32_MAX)
            return string_value(part);
        index = 10 * index + (part.data[at] - '0');
    }
    return part.length ? integer_value(index) : string_value(part);
}

/* Follows an `attribute` argument, such as "function.name", if one is given. */
static value follow(job *j, value item, value path) {
    if (path.kind != VALUE_STRING)
        return is_given(path) ? jinja_item(j, item, path) : item;
    for (size_t first = 0; first <= path.text.length;) {
        jinja_spend(j, 1);
        ptrdiff_t dot = jinja_find(j, path.text, STRING("."), first);
        size_t end = dot < 0 ? path.text.length : (size_t)dot;
        item = jinja_item(j, item, path_key(string_part(path.text, first, end)));
        first = end + 1;
    }
    return item;
}

static list sort_keys(job *j, list items, value case_sensitive, value path) {
    list keys = {0};
    for (size_t i = 0; i < items.count; i++) {
        value key = follow(j, items.items[i], path);
        if (key.kind == VALUE_STRING && !jinja_is_true(case_sensitive))
            key.text = jinja_change_case(j, key.text, CASE_LOWER);
        jinja_push(j, &keys, key);
    }
    return keys;
}

static value length(job *j, const call *c) {
    return integer_value((int64_t)jinja_length(j, c->self));
}

static value to_list(job *j, const call *c) {
    return list_value(VALUE_LIST, jinja_iterate(j, c->self));
}

static value end_item(job *j, const call *c) {
    return jinja_item(j, to_list(j, c), integer_value(c->variant));
}

static value reverse(job *j, const call *c) {
    bool is_string = c->self.kind == VALUE_STRING;
    value reversed = jinja_slice(j, is_string ? c->self : to_list(j, c), none_value(), none_value(),
                                 integer_value(-1));
    return is_string ? reversed : list_value(VALUE_GENERATOR, reversed.items);
}

static list pairs_of(job *j, value v) {
    if (v.kind != VALUE_DICT)
        jinja_fail_kind(j, v, "a dict");
    return jinja_pairs(j, v.members);
}

static value list_pairs(job *j, const call *c) {
    return list_value(VALUE_GENERATOR,
                      c->self.kind == VALUE_UNDEFINED ? (list){0} : pairs_of(j, c->self));
}

static value join(job *j, const call *c) {
    list items = items_of(j, c);
    string out = {0};
    for (size_t i = 0; i < items.count; i++) {
        if (i && c->argument[0].kind != VALUE_ABSENT)
            jinja_append(j, &out, jinja_to_string(j, c->argument[0]));
        jinja_append(j, &out, jinja_to_string(j, follow(j, items.items[i], c->argument[1])));
    }
    return string_value(out);
}

static value sum(job *j, const call *c) {
    list items = items_of(j, c);
    value total = is_given(c->argument[1]) ? c->argument[1] : integer_value(0);
    for (size_t i = 0; i < items.count; i++)
        total = jinja_operate(j, OPERATOR_ADD, total, follow(j, items.items[i], c->argument[0]));
    return total;
}

/* ---- Ordering ---- */

static value sort(job *j, const call *c) {
    list items = items_of(j, c);
    list keys = sort_keys(j, items, c->argument[1], c->argument[2]);
    return list_value(VALUE_LIST, jinja_sort(j, items, keys, jinja_is_true(c->argument[0])));
}

static value sort_dict(job *j, const call *c) {
    list pairs = pairs_of(j, c->self);
    bool by_value = jinja_equal(j, c->argument[1], string_value(STRING("value")));
    list keys = sort_keys(j, pairs, c->argument[0], integer_value(by_value));
    return list_value(VALUE_LIST, jinja_sort(j, pairs, keys, jinja_is_true(c->argument[2])));
}

/* max if `variant` is set, and otherwise min. */
static value min_or_max(job *j, const call *c) {
    list items = items_of(j, c);
    list keys = sort_keys(j, items, c->argument[0], c->argument[1]);
    value sorted = list_value(VALUE_LIST, jinja_sort(j, items, keys, c->variant));
    return jinja_item(j, sorted, integer_value(0));
}

static value unique(job *j, const call *c) {
    list items = items_of(j, c), kept = {0};
    list keys = sort_keys(j, items, c->argument[0], c->argument[1]);
    dict seen = {0};
    for (size_t i = 0; i < keys.count; i++) {
        jinja_put(j, &seen, keys.items[i], none_value());
        if (seen.count > kept.count)
            jinja_push(j, &kept, items.items[i]);
    }
    return list_value(VALUE_GENERATOR, kept);
}

/* ---- Filters that call a filter or a test ---- */

static value positional(job *j, const call *c, size_t index) {
    if (index >= c->positional.count)
        jinja_fail(j, "this filter needs another argument");
    return c->positional.items[index];
}

/* Calls `function` on `item`, with the arguments that follow the one at `index`. */
static value forward(job *j, const builtin *function, value item, const call *c, size_t index) {
    list rest = {.items = c->positional.items + index + 1,
                 .count = c->positional.count - index - 1};
    call inner = {.self = item, .positional = rest, .keywords = c->keywords};
    return jinja_call(j, function, &inner);
}

static value map_item(job *j, const call *c, value item) {
    value path = jinja_get(j, &c->keywords, string_value(STRING("attribute")));
    if (c->positional.count || !is_given(path)) {
        string name = jinja_expect_string(j, positional(j, c, 0));
        return forward(j, jinja_expect_filter(j, name), item, c, 0);
    }
    value fallback = jinja_get(j, &c->keywords, string_value(STRING("default")));
    value found = follow(j, item, path);
    return found.kind == VALUE_UNDEFINED && is_given(fallback) ? fallback : found;
}

static value map_items(job *j, const call *c) {
    list items = jinja_is_true(c->self) ? items_of(j, c) : (list){0}, mapped = {0};
    for (size_t i = 0; i < items.count; i++)
        jinja_push(j, &mapped, map_item(j, c, items.items[i]));
    return list_value(VALUE_GENERATOR, mapped);
}

static bool passes(job *j, const call *c, value item) {
    size_t index = 0;
    if (c->variant & BY_ATTRIBUTE)
        item = follow(j, item, positional(j, c, index++));
    if (index == c->positional.count)
        return jinja_is_true(item);
    string name = jinja_expect_string(j, positional(j, c, index));
    return jinja_is_true(forward(j, jinja_expect_test(j, name), item, c, index));
}

static value select_items(job *j, const call *c) {
    list items = jinja_is_true(c->self) ? items_of(j, c) : (list){0}, kept = {0};
    for (size_t i = 0; i < items.count; i++)
        if (passes(j, c, items.items[i]) != (c->variant & REJECTS))
            jinja_push(j, &kept, items.items[i]);
    return list_value(VALUE_GENERATOR, kept);
}

const builtin jinja_list_filters[] = {
    {"count", length, 0, {0}},
    {"dictsort", sort_dict, 0, {"case_sensitive", "by", "reverse"}},
    {"first", end_item, 0, {0}},
    {"items", list_pairs, 0, {0}},
    {"join", join, 0, {"d", "attribute"}},
    {"last", end_item, -1, {0}},
    {"length", length, 0, {0}},
    {"list", to_list, 0, {0}},
    {"map", map_items, 0, {"*"}},
    {"max", min_or_max, true, {"case_sensitive", "attribute"}},
    {"min", min_or_max, false, {"case_sensitive", "attribute"}},
    {"reject", select_items, REJECTS, {"*"}},
    {"rejectattr", select_items, REJECTS | BY_ATTRIBUTE, {"*"}},
    {"reverse", reverse, 0, {0}},
    {"select", select_items, 0, {"*"}},
    {"selectattr", select_items, BY_ATTRIBUTE, {"*"}},
    {"sort", sort, 0, {"reverse", "case_sensitive", "attribute"}},
    {"sum", sum, 0, {"attribute", "start"}},
    {"unique", unique, 0, {"case_sensitive", "attribute"}},
    {0},
};
