/* A request's tools, and what it asks the model to do with them. */
#pragma once

#include "base/json.h"
#include "base/map.h"
#include "text/characters.h"

typedef struct {
    span name;
    const json *schema; /* of its arguments; may be NULL */
    bool strict;
    bool allowed; /* by "tool_choice" */
} chat_tool;

typedef struct {
    chat_tool *tools;
    size_t count;
    map by_name;
    bool offered;  /* the reply may have calls */
    bool required; /* it must */
    bool single;   /* it has at most one */
    bool limited;  /* only a constraint can make sure of what is asked */
} tool_set;

/* Reads "tools", "tool_choice" and "parallel_tool_calls". It borrows the schemas. */
bool tool_set_read(tool_set *self, const json *request, arena *memory, infer_error *error);
void tool_set_free(tool_set *self);

/* NULL if there is no such tool. */
const chat_tool *tool_set_find(const tool_set *self, span name);

/* Sets of json_kinds. */
#define KIND_BIT(kind) (1U << (kind))
enum { ANY_KIND = KIND_BIT(JSON_OBJECT + 1) - 1 };

/* The kinds that a parameter may have; all, if the schema does not say. `tool` may be NULL. */
unsigned tool_parameter_kinds(const chat_tool *tool, span key);
