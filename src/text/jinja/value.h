/* A template's values, which behave as Python's do. */
#pragma once

#include "text/jinja/marked_string.h"

typedef enum {
    VALUE_ABSENT, /* an argument or a key that is not there; templates never see it */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_VIEW,      /* a dict's keys, values or items */
    VALUE_GENERATOR, /* what `select` and the like give: true even when empty, and read once */
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_BUILTIN,
} value_kind;

typedef struct value value;
typedef struct dict dict;

/* A zeroed list is empty. */
typedef struct {
    const value *items;
    struct list_store *store;
    size_t count;
} list;

struct value {
    value_kind kind;
    bool is_markup; /* a string marked `safe`: what is added to it gets escaped as HTML */
    union {
        int64_t integer; /* of a boolean too */
        double real;
        string text;   /* of an undefined value too: its name */
        list items;    /* see has_items */
        dict *members; /* of a dict or a namespace */
        struct loop *loop;
        struct {
            const struct node *definition;
            struct scope *scope;
        } macro;
        struct {
            const struct builtin *function;
            const value *self; /* of a method */
        } builtin;
    };
};

typedef struct {
    value key, item;
} dict_entry;

/* Keeps the order of insertion. A zeroed dict is empty. */
struct dict {
    dict_entry *entries;
    size_t count, capacity;
    uint32_t *slots; /* a hash index, once the dict is too large for a linear search */
};

static inline value undefined_value(string name) {
    return (value){.kind = VALUE_UNDEFINED, .text = name};
}

static inline value none_value(void) {
    return (value){.kind = VALUE_NONE};
}

static inline value boolean_value(bool truth) {
    return (value){.kind = VALUE_BOOLEAN, .integer = truth};
}

static inline value integer_value(int64_t number) {
    return (value){.kind = VALUE_INTEGER, .integer = number};
}

static inline value float_value(double number) {
    return (value){.kind = VALUE_FLOAT, .real = number};
}

static inline value string_value(string text) {
    return (value){.kind = VALUE_STRING, .text = text};
}

static inline value list_value(value_kind kind, list items) {
    return (value){.kind = kind, .items = items};
}

static inline value dict_value(dict *members) {
    return (value){.kind = VALUE_DICT, .members = members};
}

static inline bool is_whole(value v) {
    return v.kind == VALUE_BOOLEAN || v.kind == VALUE_INTEGER;
}

static inline bool is_number(value v) {
    return is_whole(v) || v.kind == VALUE_FLOAT;
}

static inline bool has_items(value v) {
    return v.kind >= VALUE_LIST && v.kind <= VALUE_GENERATOR;
}

/* Whether `+` concatenates it and `*` repeats it. */
static inline bool is_sequence(value v) {
    return v.kind == VALUE_STRING || v.kind == VALUE_LIST || v.kind == VALUE_TUPLE;
}

static inline bool is_indexed(value v) {
    return is_sequence(v) || v.kind == VALUE_RANGE;
}

/* Whether an argument was given, and is not None. */
static inline bool is_given(value v) {
    return v.kind != VALUE_ABSENT && v.kind != VALUE_NONE;
}

static inline double real_of(value number) {
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

/* Like jinja_append, it changes no other copy of `*out`. */
void jinja_push(job *j, list *out, value item);

/* VALUE_ABSENT if the key is not there. */
value jinja_get(job *j, const dict *members, value key);
void jinja_put(job *j, dict *members, value key, value item);
void jinja_clear(job *j, dict *members);
/* A (key, item) tuple for each entry. */
list jinja_pairs(job *j, const dict *members);

/* The kind of a value, for errors, such as "a string". */
const char *jinja_kind_name(value v);
/* Fails with "expected WANTED, not ...", or with the name of an undefined value. */
_Noreturn void jinja_fail_kind(job *j, value v, const char *wanted);
string jinja_expect_string(job *j, value v);
int64_t jinja_expect_integer(job *j, value v);
/* Refuses a `safe` string, for an operation whose escaping in Jinja we do not follow. */
void jinja_refuse_markup(job *j, value v);

bool jinja_is_true(value v);
bool jinja_equal(job *j, value a, value b);
bool jinja_less(job *j, value a, value b);
size_t jinja_length(job *j, value v);
/* The items that a `for` loop would visit. */
list jinja_iterate(job *j, value v);
/* A stable sort of `items`, by the matching `keys`. */
list jinja_sort(job *j, list items, list keys, bool reverse);
