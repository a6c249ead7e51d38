/* Expressions, with Jinja's precedence, which is not quite Python's. */
#include "base/numbers.h"
#include "text/jinja/builtins.h"
#include "text/jinja/parser.h"

typedef enum {
    LEVEL_COMPARISON,
    LEVEL_SUM,
    LEVEL_CONCATENATION,
    LEVEL_PRODUCT,
    LEVEL_POWER,
    LEVEL_OPERAND,
} level;

static const struct {
    const char *symbol;
    level binds;
    operator_kind operation;
} operators[] = {
    {"==", LEVEL_COMPARISON, OPERATOR_EQUAL},
    {"!=", LEVEL_COMPARISON, OPERATOR_NOT_EQUAL},
    {"<", LEVEL_COMPARISON, OPERATOR_LESS},
    {"<=", LEVEL_COMPARISON, OPERATOR_LESS_EQUAL},
    {">", LEVEL_COMPARISON, OPERATOR_GREATER},
    {">=", LEVEL_COMPARISON, OPERATOR_GREATER_EQUAL},
    {"in", LEVEL_COMPARISON, OPERATOR_IN},
    {"not", LEVEL_COMPARISON, OPERATOR_NOT_IN},
    {"+", LEVEL_SUM, OPERATOR_ADD},
    {"-", LEVEL_SUM, OPERATOR_SUBTRACT},
    {"~", LEVEL_CONCATENATION, OPERATOR_CONCATENATE},
    {"*", LEVEL_PRODUCT, OPERATOR_MULTIPLY},
    {"/", LEVEL_PRODUCT, OPERATOR_DIVIDE},
    {"//", LEVEL_PRODUCT, OPERATOR_FLOOR_DIVIDE},
    {"%", LEVEL_PRODUCT, OPERATOR_MODULO},
    {"**", LEVEL_POWER, OPERATOR_POWER},
};

/* A pair of brackets counts as this many levels of nesting, since parsing it takes many stack
 * frames. */
enum { BRACKET_DEPTH = 4 };

node *jinja_new_node(parser *p, node_kind kind, node *a) {
    node *made = JINJA_NEW(p->j, node, 1);
    *made = (node){.kind = kind, .at = p->next->at, .a = a};
    p->j->at = made->at;
    return made;
}

static node *new_constant(parser *p, value constant) {
    node *made = jinja_new_node(p, NODE_CONSTANT, NULL);
    made->constant = constant;
    return made;
}

static _Noreturn void fail_expected(parser *p, const char *quote, const char *wanted) {
    p->j->at = p->next->at;
    jinja_fail(p->j, "expected %s%s%s, not \"%.*s\"", quote, wanted, quote, QUOTED(p->next->text));
}

void jinja_expect_symbol(parser *p, const char *text) {
    if (!take(p, text))
        fail_expected(p, "\"", text);
}

string jinja_expect_name(parser *p) {
    if (p->next->kind != TOKEN_NAME)
        fail_expected(p, "", "a name");
    string name = p->next->text;
    p->next = p->next->next;
    return name;
}

/* ---- Operands ---- */

/* The items up to `closer`, with commas between them and perhaps after them. */
static node *parse_items(parser *p, node *(*item)(parser *), const char *closer) {
    node *first = NULL, **link = &first;
    while (!token_is(p->next, closer)) {
        for (*link = item(p); *link;)
            link = &(*link)->next;
        if (!take(p, ","))
            break;
    }
    jinja_expect_symbol(p, closer);
    return first;
}

static node *parse_pair(parser *p) {
    node *key = jinja_parse_expression(p);
    jinja_expect_symbol(p, ":");
    key->next = jinja_parse_expression(p);
    return key;
}

static node *parse_argument(parser *p) {
    if (take(p, "*"))
        return jinja_new_node(p, NODE_SPREAD, jinja_parse_expression(p));
    if (take(p, "**"))
        return jinja_new_node(p, NODE_SPREAD_KEYWORDS, jinja_parse_expression(p));
    if (p->next->kind != TOKEN_NAME || !token_is(p->next->next, "="))
        return jinja_parse_expression(p);
    node *keyword = jinja_new_node(p, NODE_KEYWORD, NULL);
    keyword->name = jinja_expect_name(p);
    jinja_expect_symbol(p, "=");
    keyword->a = jinja_parse_expression(p);
    return keyword;
}

static node *parse_constant(parser *p) {
    node *made = new_constant(p, p->next->constant);
    p->next = p->next->next;
    if (made->constant.kind != VALUE_STRING)
        return made;
    for (; p->next->constant.kind == VALUE_STRING; p->next = p->next->next)
        jinja_append(p->j, &made->constant.text, p->next->constant.text);
    made->constant.text.store = NULL; /* so that no render appends to it in place */
    return made;
}

static node *parse_primary(parser *p) {
    if (p->next->kind == TOKEN_CONSTANT)
        return parse_constant(p);
    if (take(p, "true") || take(p, "True"))
        return new_constant(p, boolean_value(true));
    if (take(p, "false") || take(p, "False"))
        return new_constant(p, boolean_value(false));
    if (take(p, "none") || take(p, "None"))
        return new_constant(p, none_value());
    if (take(p, "["))
        return jinja_new_node(p, NODE_LIST, parse_items(p, jinja_parse_expression, "]"));
    if (take(p, "{"))
        return jinja_new_node(p, NODE_DICT, parse_items(p, parse_pair, "}"));
    if (take(p, "(")) {
        node *inner = token_is(p->next, ")") ? jinja_new_node(p, NODE_TUPLE, NULL)
                                             : jinja_parse_tuple(p, jinja_parse_expression);
        jinja_expect_symbol(p, ")");
        return inner;
    }
    if (p->next->kind != TOKEN_NAME)
        fail_expected(p, "", "an expression");
    node *name = jinja_new_node(p, NODE_NAME, NULL);
    name->name = jinja_expect_name(p);
    return name;
}

static node *parse_bound(parser *p) {
    bool left_out = token_is(p->next, ":") || token_is(p->next, "]");
    return left_out ? new_constant(p, none_value()) : jinja_parse_expression(p);
}

static node *parse_subscript(parser *p, node *owner) {
    node *made = jinja_new_node(p, NODE_ITEM, owner);
    made->b = token_is(p->next, ":") ? parse_bound(p) : jinja_parse_expression(p);
    if (take(p, ":")) {
        made->kind = NODE_SLICE;
        made->b->next = parse_bound(p);
        made->b->next->next = take(p, ":") ? parse_bound(p) : new_constant(p, none_value());
    }
    jinja_expect_symbol(p, "]");
    return made;
}

static node *parse_attribute(parser *p, node *owner) {
    bool is_index = p->next->constant.kind == VALUE_INTEGER;
    node *made = jinja_new_node(p, is_index ? NODE_ITEM : NODE_ATTRIBUTE, owner);
    if (is_index)
        made->b = parse_constant(p);
    else
        made->name = jinja_expect_name(p);
    return made;
}

static node *parse_postfix(parser *p, node *operand) {
    for (;;) {
        if (take(p, ".")) {
            operand = parse_attribute(p, operand);
        } else if (take(p, "[")) {
            operand = parse_subscript(p, operand);
        } else if (take(p, "(")) {
            operand = jinja_new_node(p, NODE_CALL, operand);
            operand->at = operand->a->at;
            operand->b = parse_items(p, parse_argument, ")");
        } else {
            return operand;
        }
    }
}

node *jinja_parse_filter(parser *p, node *input) {
    node *made = jinja_new_node(p, NODE_FILTER, input);
    made->name = jinja_expect_name(p);
    made->function =
        p->in_branch ? jinja_find_filter(made->name) : jinja_expect_filter(p->j, made->name);
    if (take(p, "("))
        made->b = parse_items(p, parse_argument, ")");
    return made;
}

/* Whether a test's argument follows with no brackets, as in `x is equalto 1`. */
static bool starts_bare_argument(const token *t) {
    if (t->kind == TOKEN_NAME)
        return !token_is(t, "else") && !token_is(t, "or") && !token_is(t, "and");
    return t->kind == TOKEN_CONSTANT || token_is(t, "[") || token_is(t, "{");
}

static node *parse_test(parser *p, node *input) {
    bool negated = take(p, "not");
    node *made = jinja_new_node(p, NODE_TEST, input);
    made->name = jinja_expect_name(p);
    made->function = p->in_branch ? jinja_find_builtin(jinja_tests, made->name)
                                  : jinja_expect_test(p->j, made->name);
    if (take(p, "("))
        made->b = parse_items(p, parse_argument, ")");
    else if (starts_bare_argument(p->next))
        made->b = parse_postfix(p, parse_primary(p));
    return negated ? jinja_new_node(p, NODE_NOT, made) : made;
}

static node *parse_signed(parser *p) {
    bool negative = take(p, "-");
    if (!negative && !take(p, "+"))
        return parse_postfix(p, parse_primary(p));
    node *made = jinja_new_node(p, NODE_SIGN, NULL);
    made->constant = integer_value(negative ? -1 : 1);
    jinja_enter(p->j);
    made->a = parse_signed(p);
    jinja_leave(p->j);
    return made;
}

static node *parse_operand(parser *p) {
    node *operand = parse_signed(p);
    for (;;) {
        if (take(p, "|"))
            operand = jinja_parse_filter(p, operand);
        else if (take(p, "is"))
            operand = parse_test(p, operand);
        else
            return operand;
    }
}

/* ---- Operators ---- */

/* A node for the next operator, with no operands yet, or NULL if none of this level follows. */
static node *take_operator(parser *p, level binds) {
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        if (operators[i].binds != binds || !token_is(p->next, operators[i].symbol))
            continue;
        node *made = jinja_new_node(p, NODE_OPERATION, NULL);
        made->operation = operators[i].operation;
        p->next = p->next->next;
        if (made->operation == OPERATOR_NOT_IN)
            jinja_expect_symbol(p, "in");
        return made;
    }
    return NULL;
}

static node *parse_arithmetic(parser *p, level binds) {
    if (binds == LEVEL_OPERAND)
        return parse_operand(p);
    node *left = parse_arithmetic(p, binds + 1);
    for (node *made; (made = take_operator(p, binds)); left = made) {
        made->a = left;
        made->b = parse_arithmetic(p, binds + 1);
    }
    return left;
}

static node *parse_comparison(parser *p) {
    node *left = parse_arithmetic(p, LEVEL_SUM), *first = NULL, **link = &first;
    for (node *made; (made = take_operator(p, LEVEL_COMPARISON)); link = chain(link, made))
        made->b = parse_arithmetic(p, LEVEL_SUM);
    if (!first)
        return left;
    node *comparison = jinja_new_node(p, NODE_COMPARISON, left);
    comparison->b = first;
    return comparison;
}

static node *parse_not(parser *p) {
    if (!take(p, "not"))
        return parse_comparison(p);
    node *made = jinja_new_node(p, NODE_NOT, NULL);
    jinja_enter(p->j);
    made->a = parse_not(p);
    jinja_leave(p->j);
    return made;
}

static node *parse_and(parser *p) {
    node *left = parse_not(p);
    while (take(p, "and")) {
        left = jinja_new_node(p, NODE_AND, left);
        left->b = parse_not(p);
    }
    return left;
}

node *jinja_parse_or(parser *p) {
    node *left = parse_and(p);
    while (take(p, "or")) {
        left = jinja_new_node(p, NODE_OR, left);
        left->b = parse_and(p);
    }
    return left;
}

node *jinja_parse_expression(parser *p) {
    p->j->at = p->next->at;
    p->j->depth += BRACKET_DEPTH - 1;
    jinja_enter(p->j);
    node *result = jinja_parse_or(p);
    while (take(p, "if")) {
        node *made = jinja_new_node(p, NODE_CONDITIONAL, jinja_parse_or(p));
        made->b = result;
        made->c = take(p, "else") ? jinja_parse_expression(p) : NULL;
        result = made;
    }
    p->j->depth -= BRACKET_DEPTH;
    return result;
}

node *jinja_parse_tuple(parser *p, node *(*item)(parser *)) {
    node *first = item(p), **link = &first->next;
    if (!token_is(p->next, ","))
        return first;
    while (take(p, ",") && !token_is(p->next, ")") && !token_is(p->next, "}}") &&
           !token_is(p->next, "%}"))
        link = chain(link, item(p));
    return jinja_new_node(p, NODE_TUPLE, first);
}
