/* A plan's rules, in their order: each gives a key an action. */
#pragma once

#include "base/json.h"
#include "plan/action.h"

/* For one list of rules, so that the first warning stays in sight. */
enum { MAX_RULE_WARNINGS = 32 };

typedef struct {
    const char *key;     /* as written */
    const char *pattern; /* in lower case */
    action action;
    const char *word; /* the action, as written */
    int line;
} rule;

typedef struct {
    const char *file;
    rule *rules;
    int count;
} rule_list;

/* `return FAIL_AT(error, file, node, format, ...)`: a fault of the file, at the node's line. */
#define FAIL_AT(error, file, node, ...) (error_set_at(error, file, node, __VA_ARGS__), failed())
void error_set_at(infer_error *error, const char *file, const json *node, const char *format, ...)
    PRINTF_LIKE(4);

/* Adds a map's member. The list borrows from it and from `file`. */
bool rule_list_add(rule_list *self, arena *memory, const char *file, const json *member,
                   infer_error *error);

/* Reads the plan that comes with a model. Users did not write it, and no plan changes the answer,
 * so what we cannot read in it is skipped with a warning. */
bool rule_list_read_factory(rule_list *self, arena *memory, const char *file, const json *rules,
                            const infer_callbacks *callbacks, infer_error *error);
