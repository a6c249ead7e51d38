/* Jinja's tests: what may follow `is`. */
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

#define KIND(name) (1 << VALUE_##name)

enum {
    NUMBERS = KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT),
    /* Jinja's undefined value has a length, and can be iterated and called. */
    SEQUENCES =
        KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(BUILTIN),
};

static value has_kind(job *j, const call *c) {
    (void)j;
    return boolean_value(c->variant >> c->self.kind & 1);
}

static value is_boolean(job *j, const call *c) {
    (void)j;
    return boolean_value(c->self.kind == VALUE_BOOLEAN && c->self.integer == c->variant);
}

static value other_operand(job *j, const call *c) {
    if (c->argument[0].kind == VALUE_ABSENT)
        jinja_fail(j, "this test needs an argument");
    return c->argument[0];
}

static value compares(job *j, const call *c) {
    return jinja_operate(j, (operator_kind)c->variant, c->self, other_operand(j, c));
}

/* Whether two equal values are one object depends on Python's implementation, except for None and
 * booleans. */
static value is_same(job *j, const call *c) {
    value other = other_operand(j, c);
    bool equal = c->self.kind == other.kind && jinja_equal(j, c->self, other);
    if (equal && other.kind != VALUE_NONE && other.kind != VALUE_BOOLEAN)
        jinja_refuse(j, "sameas is supported only for true, false and none");
    return boolean_value(equal);
}

static value has_remainder(job *j, value number, value divisor, int remainder) {
    value left = jinja_operate(j, OPERATOR_MODULO, number, divisor);
    return boolean_value(jinja_equal(j, left, integer_value(remainder)));
}

static value is_divisible(job *j, const call *c) {
    return has_remainder(j, c->self, other_operand(j, c), 0);
}

static value has_parity(job *j, const call *c) {
    return has_remainder(j, c->self, integer_value(2), c->variant);
}

static value has_case(job *j, const call *c) {
    string text = jinja_to_string(j, c->self);
    bool is_lower = string_equal(text, jinja_change_case(j, text, CASE_LOWER));
    bool is_upper = string_equal(text, jinja_change_case(j, text, CASE_UPPER));
    return boolean_value(is_lower != is_upper && is_lower == (c->variant == CASE_LOWER));
}

const builtin jinja_tests[] = {
    {"boolean", has_kind, KIND(BOOLEAN), {0}},
    {"callable", has_kind, CALLABLES, {0}},
    {"defined", has_kind, ~KIND(UNDEFINED), {0}},
    {"float", has_kind, KIND(FLOAT), {0}},
    {"integer", has_kind, KIND(INTEGER), {0}},
    {"iterable", has_kind, ITERABLES, {0}},
    {"mapping", has_kind, KIND(DICT), {0}},
    {"none", has_kind, KIND(NONE), {0}},
    {"number", has_kind, NUMBERS, {0}},
    {"sequence", has_kind, SEQUENCES, {0}},
    {"string", has_kind, KIND(STRING), {0}},
    {"undefined", has_kind, KIND(UNDEFINED), {0}},
    {"false", is_boolean, false, {0}},
    {"true", is_boolean, true, {0}},
    {"sameas", is_same, 0, {"other"}},
    {"divisibleby", is_divisible, 0, {"num"}},
    {"even", has_parity, 0, {0}},
    {"odd", has_parity, 1, {0}},
    {"lower", has_case, CASE_LOWER, {0}},
    {"upper", has_case, CASE_UPPER, {0}},
    {"in", compares, OPERATOR_IN, {"seq"}},
    {"==", compares, OPERATOR_EQUAL, {"other"}},
    {"eq", compares, OPERATOR_EQUAL, {"other"}},
    {"equalto", compares, OPERATOR_EQUAL, {"other"}},
    {"!=", compares, OPERATOR_NOT_EQUAL, {"other"}},
    {"ne", compares, OPERATOR_NOT_EQUAL, {"other"}},
    {"<", compares, OPERATOR_LESS, {"other"}},
    {"lt", compares, OPERATOR_LESS, {"other"}},
    {"lessthan", compares, OPERATOR_LESS, {"other"}},
    {"<=", compares, OPERATOR_LESS_EQUAL, {"other"}},
    {"le", compares, OPERATOR_LESS_EQUAL, {"other"}},
    {">", compares, OPERATOR_GREATER, {"other"}},
    {"gt", compares, OPERATOR_GREATER, {"other"}},
    {"greaterthan", compares, OPERATOR_GREATER, {"other"}},
    {">=", compares, OPERATOR_GREATER_EQUAL, {"other"}},
    {"ge", compares, OPERATOR_GREATER_EQUAL, {"other"}},
    {0},
};
