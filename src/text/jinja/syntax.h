/* A parsed template. It is immutable, so threads may share it. */
#pragma once

#include "text/jinja/operators.h"

/* Beside each kind, what its fields hold. One in brackets may be NULL; "..." is a linked list. */
typedef enum {
    NODE_CONSTANT,        /* constant */
    NODE_NAME,            /* name */
    NODE_LIST,            /* a... */
    NODE_TUPLE,           /* a... */
    NODE_DICT,            /* a...: keys and values in turn */
    NODE_ATTRIBUTE,       /* a.name */
    NODE_ITEM,            /* a[b] */
    NODE_SLICE,           /* a[b...]: start, stop and step */
    NODE_CALL,            /* a(b...) */
    NODE_FILTER,          /* a | name(b...) */
    NODE_TEST,            /* a is name(b...) */
    NODE_KEYWORD,         /* name=[a], as an argument or a parameter */
    NODE_SPREAD,          /* *a, as an argument */
    NODE_SPREAD_KEYWORDS, /* **a, as an argument */
    NODE_SIGN,            /* the number a, times a constant of 1 or -1 */
    NODE_NOT,             /* not a */
    NODE_AND,             /* a and b */
    NODE_OR,              /* a or b */
    NODE_OPERATION,       /* a operation b */
    NODE_COMPARISON,      /* a, then b...: operations that have only their b */
    NODE_CONDITIONAL,     /* b if a else [c] */
    NODE_CAPTURE,         /* the text that the statements a... print */

    NODE_PRINT, /* a */
    NODE_IF,    /* if [a], run b...; otherwise go on to the NODE_IF [c] */
    NODE_FOR,   /* for a in b if [c], run d...; else run e... */
    NODE_SET,   /* a = b */
    NODE_WITH,  /* the NODE_SETs a..., in a scope for b... */
    NODE_MACRO, /* name(a...), which gives the NODE_CAPTURE b */
    NODE_BREAK,
    NODE_CONTINUE,
} node_kind;

typedef struct node {
    node_kind kind;
    operator_kind operation;
    position at;
    string name;
    value constant;
    const struct builtin *function; /* of a filter or a test, if it is known */
    struct node *a, *b, *c, *d, *e;
    struct node *next;
} node;

/* Gives a NODE_CAPTURE of the whole template. */
const node *jinja_parse(job *j, span source);
