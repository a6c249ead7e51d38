/* The lists with which config files name modules: by names, globs and regular expressions. */
#pragma once

#include "checkpoint/config.h"

typedef enum {
    NAMES_EXACT,      /* a name matches any run of a module's words, which dots separate */
    NAMES_OR_GLOBS,   /* an entry with * or ? is a glob, which may match a parent of the module */
    NAMES_OR_REGEXES, /* an entry with other than letters, digits, _ and . is a regex */
    NAMES_IN_PART,    /* an entry matches anywhere */
    NAMES_AS_REGEXES,
} name_syntax;

typedef struct name_rule name_rule;

/* In every syntax, "re:" starts a regex. A regex is anchored at its start only. */
typedef struct {
    name_rule *names, *patterns;
    int name_count, pattern_count;
    size_t regex_bytes;
    bool tells_experts_apart; /* or may do so */
} module_list;

/* `text` must last as long as `memory`. A fault goes to the config's error, under `key`. */
void module_list_add(module_list *self, arena *memory, const config *c, const char *key,
                     const char *text, name_syntax syntax, int result);
/* Adds the entries of the config's list `key`, if it has one. */
void module_list_add_all(module_list *self, arena *memory, const config *c, const char *key,
                         name_syntax syntax, int result);
/* Between the last entry and the first search. */
void module_list_finish(module_list *self);

static inline bool module_list_is_empty(const module_list *self) {
    return self->name_count + self->pattern_count == 0;
}

/* One thread's searches, which share a limit on their work. Its owner frees `memory`. */
typedef struct {
    const char *path; /* of the file that has the lists */
    infer_error *error;
    bool failed;
    arena memory;
    void *match, *limits;
    int64_t steps;
} name_search;

enum { NO_MATCH = -1 };

/* The result of the longest name that matches, or else of the first pattern. */
int module_list_find(const module_list *self, name_search *search, const char *name);
