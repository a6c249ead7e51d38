/* Running a parsed template. */
#pragma once

#include "text/jinja/syntax.h"

/* A scope of variables. Each loop iteration, macro call and captured block has its own; an `if`
 * does not. */
typedef struct scope {
    dict variables;
    const struct scope *outer;
    bool is_call;
} scope;

string jinja_render(job *j, const node *whole, const dict *variables);

/* Shared by evaluate.c and execute.c, since expressions and statements contain each other. */
scope *jinja_new_scope(job *j, const scope *outer);
value jinja_evaluate(job *j, const scope *s, const node *n);
string jinja_capture(job *j, const scope *outer, const node *statements);
value jinja_loop_attribute(job *j, const value *loop, string name);
