/* Builds a constraint from parts. A part is a language of marked text (base/markup.h): bytes, in
 * which a special token is its spelling between SPECIAL_START and SPECIAL_END. An added token that
 * is not special is just its text.
 *
 * The first failure fills the error that grammar_open was given, and makes every later part
 * GRAMMAR_NOTHING. So a caller checks once, with grammar_finish. Nothing given is borrowed. */
#pragma once

#include "base/json.h"

typedef struct term_store grammar;
typedef int32_t grammar_part;

enum { GRAMMAR_NOTHING, GRAMMAR_EMPTY }; /* no text at all; and only "" */
enum { GRAMMAR_UNBOUNDED = INT32_MAX };

/* How a value under a schema is written. */
typedef enum {
    SPELL_JSON,
    SPELL_PYTHON, /* JSON, with True, False and None */
    SPELL_GEMMA,  /* bare keys, no white space, and raw strings between two <|"|> special tokens */
    SPELL_BARE,   /* a string is its raw text, with no quotes; any other value is JSON */
} value_spelling;

/* NULL for a lack of memory. */
grammar *grammar_open(infer_error *error);
/* The same, with a copy of a finished constraint as its first part. */
grammar *grammar_reopen(const infer_constraint *constraint, grammar_part *part, infer_error *error);

/* Frees the grammar, which may be NULL. Gives NULL after a failure, or if `whole` has no text.
 * An end token is allowed where `whole` is complete, or would be with that special token. */
infer_constraint *grammar_finish(grammar *g, grammar_part whole);
/* Frees a grammar that will not be finished. */
void grammar_discard(grammar *g);

/* Exactly this marked text. */
grammar_part grammar_text(grammar *g, const char *text, size_t length);
/* The special token with this spelling. */
grammar_part grammar_special(grammar *g, const char *spelling);

/* Any text, even none, that has no text of `markers` in it; with GRAMMAR_NOTHING, any at all. Put
 * a marker after it for "up to a marker". It has special tokens only if `with_specials`. */
grammar_part grammar_free_text(grammar *g, grammar_part markers, bool with_specials);
/* Up to `most` spaces, tabs and line ends. */
grammar_part grammar_space(grammar *g, int most);

grammar_part grammar_then(grammar *g, grammar_part first, grammar_part second);
grammar_part grammar_either(grammar *g, grammar_part one, grammar_part other);
grammar_part grammar_repeat(grammar *g, grammar_part part, int least, int most);
grammar_part grammar_sequence(grammar *g, const grammar_part *parts, size_t count);
#define GRAMMAR_SEQUENCE(g, ...)                                                                   \
    grammar_sequence(g, (grammar_part[]){__VA_ARGS__},                                             \
                     sizeof((grammar_part[]){__VA_ARGS__}) / sizeof(grammar_part))

/* What the public options ask for. */
grammar_part grammar_from_options(grammar *g, const infer_constraint_options *options);

/* Text that the regular expression matches whole. Errors call it `name`. */
grammar_part grammar_regex(grammar *g, const char *name, const char *pattern);

/* How a form writes an object's members one by one, as XML parameters or Python's arguments are:
 *
 *     before_key KEY after_key VALUE after_value [separator before_key KEY ...]
 *
 * It has the keys that the schema names, in the schema's order, and no others. */
typedef struct {
    grammar_part before_key, after_key, after_value, separator;
    /* Unless it is GRAMMAR_NOTHING, this takes the place of `after_key` before a string. */
    grammar_part after_key_of_string;
} member_markup;

typedef struct {
    const char *name;   /* for errors */
    const json *schema; /* NULL for any value */
    value_spelling spelling;
    bool object_only; /* the value is an object, whatever else the schema allows */
    /* If set, the value is an object written in this way, and `spelling` is that of its values. */
    const member_markup *members;
    grammar_part not_in_bare; /* markers that a bare string cannot hold; or GRAMMAR_NOTHING */
} schema_request;

/* A value that is valid under a JSON Schema, with no white space around it. */
grammar_part grammar_schema(grammar *g, const schema_request *request);
