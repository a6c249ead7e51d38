/* The filters, tests, methods and global functions that a template can call. */
#pragma once

#include "text/jinja/value.h"

enum { MAX_PARAMETERS = 4 };

typedef struct {
    value self; /* what is filtered or tested, or the method's owner */
    list positional;
    dict keywords;
    /* Filled in by jinja_call. */
    value argument[MAX_PARAMETERS]; /* in the order of `parameters`; absent if not given */
    int variant;
} call;

typedef struct builtin {
    const char *name;
    value (*run)(job *j, const call *c); /* NULL if the name is known but not supported */
    int variant;                         /* tells apart the builtins that share `run` */
    /* {"*"} accepts any arguments, and leaves them in `positional` and `keywords`. */
    const char *parameters[MAX_PARAMETERS];
} builtin;

value jinja_call(job *j, const builtin *function, call *c);

/* Each table ends with an entry that has no name. */
extern const builtin jinja_filters[], jinja_list_filters[], jinja_tests[], jinja_functions[];
extern const builtin jinja_string_methods[], jinja_dict_methods[], jinja_list_methods[];

/* These give NULL for an unknown name. */
const builtin *jinja_find_builtin(const builtin *table, string name);
const builtin *jinja_find_filter(string name);
const builtin *jinja_find_method(value owner, string name);

/* These refuse an unknown name. */
const builtin *jinja_expect_filter(job *j, string name);
const builtin *jinja_expect_test(job *j, string name);
