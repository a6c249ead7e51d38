#include "text/jinja/operators.h"

#include <math.h>

#include "base/numbers.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

/* ---- Numbers ---- */

static value float_arithmetic(operator_kind operation, double a, double b) {
    double remainder = fmod(a, b);
    if (remainder != 0 && (remainder < 0) != (b < 0))
        remainder += b;
    switch (operation) {
    case OPERATOR_ADD:
        return float_value(a + b);
    case OPERATOR_SUBTRACT:
        return float_value(a - b);
    case OPERATOR_MULTIPLY:
        return float_value(a * b);
    case OPERATOR_DIVIDE:
        return float_value(a / b);
    case OPERATOR_FLOOR_DIVIDE:
        return float_value(copysign(round((a - remainder) / b), a / b));
    case OPERATOR_MODULO:
        return float_value(copysign(remainder, b));
    default:
        return float_value(pow(a, b));
    }
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static bool integer_overflows(operator_kind operation, int64_t a, int64_t b, int64_t *result) {
    switch (operation) {
    case OPERATOR_ADD:
        return __builtin_add_overflow(a, b, result);
    case OPERATOR_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case OPERATOR_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case OPERATOR_POWER:
        return power_overflows(a, b, result);
    default:
        if (a == INT64_MIN && b == -1)
            return true;
        bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
        *result = operation == OPERATOR_MODULO ? a % b + rounds_down * b : a / b - rounds_down;
        return false;
    }
}

static value arithmetic(job *j, operator_kind operation, value a, value b) {
    bool divides = operation >= OPERATOR_DIVIDE && operation <= OPERATOR_MODULO;
    if (divides && real_of(b) == 0)
        jinja_fail(j, "division by zero");
    if (operation == OPERATOR_POWER && !isfinite(pow(real_of(a), real_of(b))))
        jinja_refuse(j, "this power is too large, or not a real number");
    if (!is_whole(a) || !is_whole(b) || operation == OPERATOR_DIVIDE ||
        (operation == OPERATOR_POWER && b.integer < 0))
        return float_arithmetic(operation, real_of(a), real_of(b));
    int64_t result;
    if (integer_overflows(operation, a.integer, b.integer, &result))
        jinja_refuse(j, "integers of more than 64 bits are not supported");
    return integer_value(result);
}

/* ---- Sequences ---- */

static value add_sequences(job *j, value a, value b) {
    if (a.kind != VALUE_STRING) {
        for (size_t i = 0; i < b.items.count; i++)
            jinja_push(j, &a.items, b.items.items[i]);
        return a;
    }
    if (a.is_markup != b.is_markup) {
        string *unsafe = a.is_markup ? &b.text : &a.text;
        *unsafe = jinja_escape_html(j, *unsafe);
        a.is_markup = true;
    }
    jinja_append(j, &a.text, b.text);
    return a;
}

static value repeat(job *j, value sequence, int64_t times) {
    value result = {.kind = sequence.kind, .is_markup = sequence.is_markup, .items = {0}};
    jinja_spend(j, (size_t)MAX(times, 0));
    for (int64_t i = 0; i < times; i++)
        result = add_sequences(j, result, sequence);
    return result;
}

static bool contains(job *j, value owner, value part) {
    if (owner.kind == VALUE_STRING)
        return jinja_find(j, owner.text, jinja_expect_string(j, part), 0) >= 0;
    if (owner.kind == VALUE_DICT)
        return jinja_get(j, owner.members, part).kind != VALUE_ABSENT;
    list items = jinja_iterate(j, owner);
    for (size_t i = 0; i < items.count; i++) {
        jinja_spend(j, 1);
        if (jinja_equal(j, items.items[i], part))
            return true;
    }
    return false;
}

static bool compare(job *j, operator_kind operation, value a, value b) {
    switch (operation) {
    case OPERATOR_EQUAL:
        return jinja_equal(j, a, b);
    case OPERATOR_NOT_EQUAL:
        return !jinja_equal(j, a, b);
    case OPERATOR_LESS:
        return jinja_less(j, a, b);
    case OPERATOR_LESS_EQUAL:
        return jinja_less(j, a, b) || jinja_equal(j, a, b);
    case OPERATOR_GREATER:
        return jinja_less(j, b, a);
    case OPERATOR_GREATER_EQUAL:
        return jinja_less(j, b, a) || jinja_equal(j, a, b);
    default:
        return contains(j, b, a) == (operation == OPERATOR_IN);
    }
}

value jinja_operate(job *j, operator_kind operation, value a, value b) {
    if (operation >= OPERATOR_EQUAL)
        return boolean_value(compare(j, operation, a, b));
    if (operation == OPERATOR_CONCATENATE)
        return add_sequences(j, string_value(jinja_to_string(j, a)),
                             string_value(jinja_to_string(j, b)));
    if (is_number(a) && is_number(b))
        return arithmetic(j, operation, a, b);
    if (operation == OPERATOR_ADD && is_sequence(a) && a.kind == b.kind)
        return add_sequences(j, a, b);
    if (operation == OPERATOR_MULTIPLY && is_sequence(a) && is_whole(b))
        return repeat(j, a, b.integer);
    if (operation == OPERATOR_MULTIPLY && is_whole(a) && is_sequence(b))
        return repeat(j, b, a.integer);
    if (operation == OPERATOR_MODULO && a.kind == VALUE_STRING) {
        jinja_refuse_markup(j, a);
        list arguments = b.kind == VALUE_TUPLE ? b.items : (list){.items = &b, .count = 1};
        return string_value(jinja_format_percent(j, a.text, arguments));
    }
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
        jinja_fail_kind(j, a.kind == VALUE_UNDEFINED ? a : b, "a value");
    jinja_fail(j, "this operator cannot take %s and %s", jinja_kind_name(a), jinja_kind_name(b));
}

/* ---- Subscripts ---- */

/* The offset of the character that is `count` after the one at `at`. */
static size_t skip_characters(string text, size_t at, int64_t count) {
    for (; count > 0 && at < text.length; count--)
        at += character_length(text.data + at);
    return at;
}

static value find_item(job *j, value owner, value key) {
    if (owner.kind == VALUE_UNDEFINED)
        jinja_fail_kind(j, owner, "a value");
    if (owner.kind == VALUE_DICT || owner.kind == VALUE_NAMESPACE)
        return jinja_get(j, owner.members, key);
    if (!is_indexed(owner) || !is_whole(key))
        return (value){0};
    int64_t length = (int64_t)jinja_length(j, owner);
    int64_t index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length)
        return (value){0};
    if (owner.kind != VALUE_STRING)
        return owner.items.items[index];
    owner.text = string_character(owner.text, skip_characters(owner.text, 0, index));
    return owner;
}

value jinja_item(job *j, value owner, value key) {
    value found = find_item(j, owner, key);
    if (found.kind != VALUE_ABSENT)
        return found;
    return key.kind == VALUE_STRING ? jinja_attribute(j, owner, key.text)
                                    : undefined_value(STRING(""));
}

/* Jinja's sandbox makes these methods undefined, even if the dict has an item of that name. */
static bool changes_dict(string name) {
    return string_is(name, "clear") || string_is(name, "pop") || string_is(name, "popitem") ||
           string_is(name, "setdefault") || string_is(name, "update");
}

value jinja_attribute(job *j, value owner, string name) {
    if (owner.kind == VALUE_DICT && changes_dict(name))
        return undefined_value(name);
    const builtin *method = jinja_find_method(owner, name);
    if (method) {
        value *self = JINJA_NEW(j, value, 1);
        *self = owner;
        return (value){.kind = VALUE_BUILTIN, .builtin = {method, self}};
    }
    value found = find_item(j, owner, string_value(name));
    return found.kind == VALUE_ABSENT ? undefined_value(name) : found;
}

static int64_t slice_bound(job *j, value bound, int64_t length, bool backwards, int64_t usual) {
    if (!is_given(bound))
        return usual;
    int64_t index = jinja_expect_integer(j, bound);
    if (index < 0)
        index += length;
    return MAX(MIN(index, length - backwards), -(int64_t)backwards);
}

static value unbroken_slice(value owner, int64_t first, int64_t count) {
    if (owner.kind == VALUE_STRING) {
        size_t at = skip_characters(owner.text, 0, first);
        owner.text = string_part(owner.text, at, skip_characters(owner.text, at, count));
    } else {
        if (first)
            owner.items.items += first;
        owner.items.count = (size_t)count;
    }
    return owner;
}

value jinja_slice(job *j, value owner, value start, value stop, value step) {
    if (!is_indexed(owner))
        jinja_fail_kind(j, owner, "a list or a string");
    int64_t length = (int64_t)jinja_length(j, owner);
    int64_t stride = is_given(step) ? jinja_expect_integer(j, step) : 1;
    if (stride == 0)
        jinja_fail(j, "a slice's step cannot be zero");
    bool backwards = stride < 0;
    int64_t first = slice_bound(j, start, length, backwards, backwards ? length - 1 : 0);
    int64_t end = slice_bound(j, stop, length, backwards, backwards ? -1 : length);
    if (stride == 1)
        return unbroken_slice(owner, first, MAX(end - first, 0));

    list items = jinja_iterate(j, owner);
    value result = {.kind = owner.kind, .items = {0}};
    for (int64_t i = first; backwards ? i > end : i < end; i += MIN(stride, length)) {
        if (owner.kind == VALUE_STRING)
            jinja_append(j, &result.text, items.items[i].text);
        else
            jinja_push(j, &result.items, items.items[i]);
    }
    return result;
}
