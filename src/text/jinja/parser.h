/* What the parsers of expressions and of statements share. */
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

typedef struct {
    job *j;
    const token *next;
    bool in_loop;
    /* In a branch, as in Jinja, an unknown filter or test fails only when it runs. */
    bool in_branch;
} parser;

static inline bool token_is(const token *t, const char *text) {
    return (t->kind == TOKEN_SYMBOL || t->kind == TOKEN_NAME) && string_is(t->text, text);
}

/* Moves past the next token if it is this symbol or name. */
static inline bool take(parser *p, const char *text) {
    bool found = token_is(p->next, text);
    if (found)
        p->next = p->next->next;
    return found;
}

/* Appends to a linked list of nodes, and returns the new tail pointer. */
static inline node **chain(node **link, node *added) {
    *link = added;
    return &added->next;
}

/* A node at the next token's position. */
node *jinja_new_node(parser *p, node_kind kind, node *a);
void jinja_expect_symbol(parser *p, const char *text);
string jinja_expect_name(parser *p);

node *jinja_parse_expression(parser *p);
/* An expression without `if` and `else`. */
node *jinja_parse_or(parser *p);
/* One `item`, or a tuple of several with commas between them. */
node *jinja_parse_tuple(parser *p, node *(*item)(parser *));
/* What follows a `|`. */
node *jinja_parse_filter(parser *p, node *input);
