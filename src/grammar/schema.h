/* The JSON Schema compiler's parts. What a value must satisfy is a list of claims. Their choices
 * (anyOf, if and the like) are multiplied out into shapes, which have none. A shape's parts are
 * claims again, and each list of claims becomes one rule, which is how schemas recurse.
 *
 * A term may leave out valid values, and never has an invalid one. */
#pragma once

#include "base/map.h"
#include "grammar/number_terms.h"
#include "grammar/regex.h"

typedef enum {
    CLAIM_IS,        /* the value is valid under the node */
    CLAIM_IS_NOT,    /* it is not */
    CLAIM_EQUALS,    /* it equals the node */
    CLAIM_CONDITION, /* it obeys the node's if, then and else */
    CLAIM_DEPENDS,   /* it obeys the node, which is one member of a schema's dependencies */
} claim_kind;

typedef struct {
    const json *node;
    intptr_t kind; /* as wide as a pointer, so that a list of claims can be a map's key */
} claim;

typedef struct {
    claim *items;
    size_t count;
} claim_list;

enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_COMPOUND = TYPE_ARRAY | TYPE_OBJECT,
    TYPE_ANY = 127,
};

typedef struct {
    int32_t least, most;
} count_range;

typedef enum {
    FACT_ONE_OF,  /* `count` values, from `node` on */
    FACT_NONE_OF, /* the same */
    FACT_PATTERN, /* `node` is the keyword, as for the next four */
    FACT_NOT_PATTERN,
    FACT_FORMAT,
    FACT_MULTIPLE,
    FACT_UNIQUE,
    FACT_ITEMS,      /* `about` holds for those at `positions` */
    FACT_KEY,        /* `about` holds for the value of `key`, if there is one */
    FACT_REQUIRED,   /* `key` */
    FACT_NAMES,      /* `about` holds for every key */
    FACT_OTHER_KEYS, /* `node` is a schema with patternProperties or additionalProperties */
} fact_kind;

typedef struct fact {
    fact_kind kind;
    const json *node;
    uint32_t count;
    count_range positions;
    span key;
    claim about;
    const struct fact *earlier;
} fact;

typedef struct open_claim {
    claim is;
    int depth; /* of references and subschemas that led to it */
    const struct open_claim *next;
} open_claim;

/* Its lists are never changed, so copies share them. */
typedef struct {
    unsigned types;
    number_range range;
    count_range length, items, members;
    const fact *facts;
    /* While it is expanded: claims to apply first, and those that are easier once they are. */
    const open_claim *first, *later;
    int ways; /* how many shapes its negations have split it into */
} shape;

typedef struct {
    shape *items;
    size_t count;
} shape_list;

typedef enum { DRAFT_4 = 4, DRAFT_6 = 6, DRAFT_7, DRAFT_2019, DRAFT_2020 } schema_draft;

typedef struct {
    term_store *store;
    const schema_request *request;
    const json *root;
    schema_draft draft;
    bool references_stand_alone; /* the keywords beside a "$ref" are ignored */
    arena memory;
    buffer named;   /* const json *: the schemas with an id or an anchor */
    map scopes;     /* from a "$ref" to the index in `named` of the schema that "#" means there */
    map patterns;   /* from a pattern and its options to its term */
    map rules;      /* from a list of claims to its rule */
    buffer unbuilt; /* the rules, with their claims */
    int look_ahead; /* how deep the search for a way to break a schema is */
    /* Terms that many values need. */
    term_id space, comma, colon, characters[2], plain_character;
} schema_compiler;

extern const json SCHEMA_FALSE;

static inline span key_of(const json *member) {
    return (span){member->key, member->key_length};
}

static inline span text_of(const json *string) {
    return (span){string->text, string->count};
}

/* ---- schema_document.c ---- */

void schema_index(schema_compiler *c);
/* NULL after a failure. */
const json *schema_resolve(schema_compiler *c, const json *reference);
/* A keyword that is neither absent nor null. */
const json *schema_get(const json *schema, const char *keyword);
/* Counts a search of the node's keys as work. False after a failure. */
bool schema_spend_on_keys(schema_compiler *c, const json *node);
const json *schema_member(schema_compiler *c, const json *object, span key);
bool same_text(span a, span b);

/* Fail with the node's key and path. Both return NOTHING. */
term_id schema_refuse(schema_compiler *c, const json *node, const char *reason);
term_id schema_malformed(schema_compiler *c, const json *node, const char *expected);

/* NULL after a failure. */
void *schema_allocate(schema_compiler *c, size_t count, size_t size);
void *schema_extend(schema_compiler *c, void *array, size_t count, size_t size);
void schema_remember(schema_compiler *c, map *table, const void *key, size_t length, int number);

/* The texts in which a pattern is found. `node` is for errors. */
term_id schema_pattern(schema_compiler *c, const json *node, span pattern, regex_options options);

/* ---- schema_keywords.c ---- */

void shape_add_fact(schema_compiler *c, shape *s, fact added);
void shape_add_claim(schema_compiler *c, shape *s, claim added, int depth);
unsigned type_of(const json *value);
unsigned schema_types(schema_compiler *c, const json *type);
/* Applies a keyword that bounds a number or a count, or its opposite. Gives the types that it is
 * about, or 0 for any other keyword. */
unsigned shape_apply_bound(schema_compiler *c, shape *s, const json *schema, const json *keyword,
                           bool opposite);
/* Applies the keywords that need no choice. If `loose`, only those that every validator checks. */
void shape_apply_keywords(schema_compiler *c, shape *s, const json *schema, int depth, bool loose);
void shape_apply_value(schema_compiler *c, shape *s, const json *value);
/* The schema for keys that no other keyword of this one covers, or NULL. */
const json *schema_other_keys(const json *schema);
/* Whether the schema's draft has the keyword. One from a later draft is enforced all the same, but
 * nothing may be concluded from it. */
bool schema_draft_has(const schema_compiler *c, const char *keyword);
/* Follows references for as long as they are all that a schema says. */
const json *schema_follow(schema_compiler *c, const json *schema);

/* ---- schema_shapes.c ---- */

shape shape_of(schema_compiler *c, claim_list claims);
/* If `loose`, the shapes have every value that satisfies the claims, and perhaps more. */
shape_list shape_expand(schema_compiler *c, shape start, bool loose);
void shape_list_add(schema_compiler *c, shape_list *list, const shape *s);
/* True only if no value can satisfy the shape and its open claims. */
bool shape_is_void(schema_compiler *c, const shape *s);
const fact *shape_find(const shape *s, fact_kind kind);
/* Whether its enums let a value through that is neither an array nor an object. */
bool shape_lists(schema_compiler *c, const shape *s, const json *value);
void claims_add(schema_compiler *c, claim_list *list, claim added);
claim_list shape_key_claims(schema_compiler *c, const shape *s, span key, bool loose);

/* ---- schema_negation.c: adds shapes within `s` whose values are not valid under the schema ----
 */

void shape_negate(schema_compiler *c, const shape *s, open_claim negated, shape_list *out);

/* ---- schema.c ---- */

typedef enum {
    WRITE_VALUE,
    WRITE_CANONICAL, /* so that equal values are equal texts */
    WRITE_KEY,       /* the same, for a string without its quotes */
    WRITE_BARE,      /* a string as its raw text */
} writing;

/* The term for such values as are of `types`, made at once. */
term_id schema_value(schema_compiler *c, claim_list claims, unsigned types, writing how);
/* The same for all of them, as a rule that is built later. */
term_id schema_rule(schema_compiler *c, claim_list claims);
text_encoding schema_encoding(const schema_compiler *c);

/* ---- schema_compounds.c ---- */

term_id schema_array(schema_compiler *c, const shape *s);
/* `markup` is NULL for one in braces. */
term_id schema_object(schema_compiler *c, const shape *s, const member_markup *markup);
