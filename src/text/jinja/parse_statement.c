/* Statements: the text, the {{ }} and the {% %} of a template. */
#include "base/numbers.h"
#include "text/jinja/parser.h"

static node *parse_statement(parser *p);

/* Whether the next tag ends a body. */
static bool at_boundary(const parser *p) {
    const token *word = p->next->next;
    if (p->next->kind == TOKEN_END)
        return true;
    return token_is(p->next, "{%") && word->kind == TOKEN_NAME &&
           (token_is(word, "else") || token_is(word, "elif") ||
            span_starts_with((span){word->text.data, word->text.length}, SPAN("end")));
}

static node *parse_statements(parser *p) {
    jinja_enter(p->j);
    node *first = NULL, **link = &first;
    while (!at_boundary(p))
        link = chain(link, parse_statement(p));
    jinja_leave(p->j);
    return first;
}

/* From the end of the opening tag to just inside the tag that ends the body. */
static node *parse_body(parser *p, const node *owner) {
    take(p, ":");
    jinja_expect_symbol(p, "%}");
    node *body = parse_statements(p);
    if (!take(p, "{%")) {
        p->j->at = owner->at;
        jinja_fail(p->j, "this block is never ended");
    }
    return body;
}

/* A body whose output becomes a value. A `break` in it cannot end an outer loop. */
static node *parse_capture(parser *p, node *capture, const char *end) {
    bool in_loop = p->in_loop;
    p->in_loop = false;
    capture->a = parse_body(p, capture);
    p->in_loop = in_loop;
    jinja_expect_symbol(p, end);
    return capture;
}

static node *parse_filters(parser *p, node *input) {
    while (take(p, "|"))
        input = jinja_parse_filter(p, input);
    return input;
}

/* A name, a namespace's attribute, or a tuple of them in brackets. */
static node *parse_target(parser *p) {
    node *target = jinja_new_node(p, NODE_NAME, NULL);
    if (take(p, "(")) {
        jinja_enter(p->j);
        target = jinja_parse_tuple(p, parse_target);
        jinja_leave(p->j);
        jinja_expect_symbol(p, ")");
        return target;
    }
    target->name = jinja_expect_name(p);
    if (take(p, ".")) {
        target = jinja_new_node(p, NODE_ATTRIBUTE, target);
        target->name = jinja_expect_name(p);
    }
    return target;
}

/* ---- Tags. Each function parses from after the tag's name to before its last %} ---- */

static void parse_if(parser *p, node *made) {
    bool in_branch = p->in_branch;
    p->in_branch = true;
    node *branch = made;
    for (bool is_else = false;;) {
        branch->a = is_else ? NULL : jinja_parse_tuple(p, jinja_parse_or);
        branch->b = parse_body(p, made);
        if (is_else)
            break;
        is_else = take(p, "else");
        if (!is_else && !take(p, "elif"))
            break;
        branch = branch->c = jinja_new_node(p, NODE_IF, NULL);
    }
    p->in_branch = in_branch;
    jinja_expect_symbol(p, "endif");
}

static void parse_for(parser *p, node *made) {
    made->a = jinja_parse_tuple(p, parse_target);
    jinja_expect_symbol(p, "in");
    made->b = jinja_parse_tuple(p, jinja_parse_or);
    made->c = take(p, "if") ? jinja_parse_expression(p) : NULL;
    bool in_loop = p->in_loop;
    p->in_loop = true;
    made->d = parse_body(p, made);
    p->in_loop = in_loop;
    made->e = take(p, "else") ? parse_body(p, made) : NULL;
    jinja_expect_symbol(p, "endfor");
}

static void parse_set(parser *p, node *made) {
    made->a = jinja_parse_tuple(p, parse_target);
    if (take(p, "=")) {
        made->b = jinja_parse_tuple(p, jinja_parse_expression);
        return;
    }
    node *capture = jinja_new_node(p, NODE_CAPTURE, NULL);
    made->b = parse_filters(p, capture);
    parse_capture(p, capture, "endset");
}

static void parse_with(parser *p, node *made) {
    for (node **link = &made->a; p->next->kind == TOKEN_NAME; take(p, ",")) {
        node *assignment = jinja_new_node(p, NODE_SET, parse_target(p));
        jinja_expect_symbol(p, "=");
        assignment->b = jinja_parse_expression(p);
        link = chain(link, assignment);
    }
    made->b = parse_body(p, made);
    jinja_expect_symbol(p, "endwith");
}

static void parse_macro(parser *p, node *made) {
    made->name = jinja_expect_name(p);
    jinja_expect_symbol(p, "(");
    for (node **link = &made->a; !take(p, ")");) {
        if (made->a)
            jinja_expect_symbol(p, ",");
        node *parameter = jinja_new_node(p, NODE_KEYWORD, NULL);
        parameter->name = jinja_expect_name(p);
        parameter->a = take(p, "=") ? jinja_parse_expression(p) : NULL;
        link = chain(link, parameter);
    }
    made->b = parse_capture(p, jinja_new_node(p, NODE_CAPTURE, NULL), "endmacro");
}

static void parse_filter_block(parser *p, node *made) {
    node *capture = jinja_new_node(p, NODE_CAPTURE, NULL);
    made->a = parse_filters(p, jinja_parse_filter(p, capture));
    parse_capture(p, capture, "endfilter");
}

/* {% generation %} marks the assistant's text for training, and changes nothing in a prompt. */
static void parse_generation(parser *p, node *made) {
    made->b = parse_body(p, made);
    jinja_expect_symbol(p, "endgeneration");
}

static void parse_loop_control(parser *p, node *made) {
    (void)made;
    if (!p->in_loop)
        jinja_fail(p->j, "this is not directly inside a loop");
}

static const struct {
    const char *word;
    node_kind kind;
    void (*parse)(parser *p, node *made);
} tags[] = {
    {"if", NODE_IF, parse_if},
    {"for", NODE_FOR, parse_for},
    {"set", NODE_SET, parse_set},
    {"with", NODE_WITH, parse_with},
    {"macro", NODE_MACRO, parse_macro},
    {"filter", NODE_PRINT, parse_filter_block},
    {"generation", NODE_WITH, parse_generation},
    {"break", NODE_BREAK, parse_loop_control},
    {"continue", NODE_CONTINUE, parse_loop_control},
};

static void parse_tag(parser *p, node *made) {
    string word = jinja_expect_name(p);
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (string_is(word, tags[i].word)) {
            made->kind = tags[i].kind;
            tags[i].parse(p, made);
            return;
        }
    }
    jinja_refuse(p->j, "the tag \"%.*s\" is not supported", QUOTED(word));
}

static node *parse_statement(parser *p) {
    node *made = jinja_new_node(p, NODE_PRINT, NULL);
    if (take(p, "{%")) {
        parse_tag(p, made);
        jinja_expect_symbol(p, "%}");
    } else if (take(p, "{{")) {
        made->a = jinja_parse_tuple(p, jinja_parse_expression);
        jinja_expect_symbol(p, "}}");
    } else {
        made->a = jinja_new_node(p, NODE_CONSTANT, NULL);
        made->a->constant = string_value(p->next->text);
        p->next = p->next->next;
    }
    return made;
}

const node *jinja_parse(job *j, span source) {
    parser p = {.j = j, .next = jinja_lex(j, source)};
    node *whole = jinja_new_node(&p, NODE_CAPTURE, NULL);
    whole->a = parse_statements(&p);
    if (p.next->kind != TOKEN_END) {
        j->at = p.next->at;
        jinja_fail(j, "\"%.*s\" belongs to no open block", QUOTED(p.next->next->text));
    }
    return whole;
}
