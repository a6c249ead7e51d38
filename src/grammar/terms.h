/* Languages of bytes, as terms that are each stored once. A term's derivative by a byte is the
 * term for what may follow that byte (Brzozowski), so terms are also the states of an automaton.
 * A sequence holds all that is still to come, and so serves as the stack for nested values. */
#pragma once

#include <stdatomic.h>

#include "grammar/grammar.h"
#include "text/characters.h"

typedef grammar_part term_id;
enum { NOTHING = GRAMMAR_NOTHING, EMPTY = GRAMMAR_EMPTY, UNBOUNDED = GRAMMAR_UNBOUNDED };

/* The fuzzers lower it. */
#ifndef GRAMMAR_MAX_STEPS
#define GRAMMAR_MAX_STEPS (1 << 24)
#endif
enum { MAX_TERMS = 1 << 20, MAX_TERM_DEPTH = 512 };

typedef enum {
    TERM_NOTHING,
    TERM_EMPTY,
    TERM_BYTES,    /* one byte from `least` to `most` */
    TERM_THEN,     /* a, which is no sequence itself, then b */
    TERM_EITHER,   /* a list: a, or one of b; in the order of their first parts, which all differ */
    TERM_REPEAT,   /* a, from `least` to `most` times */
    TERM_BOTH,     /* a, where b matches too */
    TERM_EXCEPT,   /* a, where b does not match */
    TERM_RULE,     /* a, which is set later and may hold this term. It is never empty */
    TERM_MULTIPLE, /* the digits of a multiple of `least`; multiples.c packs the rest in `most` */
    /* distinct.c has these. */
    TERM_PAIR,      /* only data */
    TERM_AFTER_KEY, /* the value a, then the entries b, once the key that was written is known */
    TERM_UNKNOWN,   /* what follows that value while the key is not known */
} term_kind;

enum {
    TERM_NULLABLE = 1, /* it matches "" */
    TERM_HAS_RULE = 2,
    TERM_AT_KEY = 4,          /* a TERM_AFTER_KEY may come next */
    TERM_AT_UNKNOWN = 8,      /* a TERM_UNKNOWN may come next */
    TERM_HAS_LONG_COUNT = 16, /* so a search through all its states is slow */
};

typedef enum { LIFE_UNKNOWN, LIFE_LIVE, LIFE_DEAD } term_life;

enum { CUT_BITS = 64 };

typedef struct {
    term_kind kind;
    term_id a, b;
    int32_t least, most;
} term_key;

typedef struct {
    term_key is;
    uint8_t flags;
    uint8_t life;      /* whether it matches any text */
    int16_t last_byte; /* of its last derivative, or -1 */
    term_id last_derivative;
    int32_t shortest; /* no text of it is shorter */
    int32_t row;      /* a matcher's; 0 for none */
    uint32_t last_search;
    /* The bytes that start a run. All bytes of a run give the same derivative. */
    uint64_t cuts[BYTE_VALUES / CUT_BITS];
} term;

typedef struct term_store {
    term *terms; /* they move whenever one is added */
    int32_t count, capacity;
    term_id *slots; /* [2 * capacity], a hash table */
    term_id *stack; /* scratch, for loops that would otherwise recurse deeply */
    int32_t stack_count, stack_capacity;
    int64_t steps_left;
    int depth;
    uint32_t searches;
    bool failed; /* from then on, every new term is NOTHING */
    infer_error *error;
} term_store;

struct infer_constraint {
    term_store store;
    term_id whole;
    atomic_int holders; /* its owner, and the matchers that have yet to copy it */
};

/* grammar.c. It lasts until infer_constraint_close has been called once more. */
infer_constraint *constraint_hold(const infer_constraint *constraint);

/* ---- store.c ---- */

bool store_init(term_store *s, infer_error *error);
/* Starts `to` with only the terms that `*root` needs, and renumbers that. `from` stays as it is. */
bool store_copy(term_store *to, const term_store *from, term_id *root, infer_error *error);
void store_free(term_store *s);

/* Keeps the first failure. Returns NOTHING. */
term_id store_fail(term_store *s, infer_status status, const char *format, ...) PRINTF_LIKE(3);
term_id store_fail_memory(term_store *s);
/* These are false after any failure. A true store_enter needs a `depth--`. */
bool store_spend(term_store *s, int64_t steps);
bool store_enter(term_store *s);
bool store_check(term_store *s, const buffer *grown);
void store_push(term_store *s, term_id id);

/* Finds or adds the term, exactly as given. */
term_id term_make(term_store *s, term_key key);

static inline term_key term_of(const term_store *s, term_id id) {
    return s->terms[id].is;
}

static inline bool term_has(const term_store *s, term_id id, int flag) {
    return s->terms[id].flags & flag;
}

/* The first byte of the run after that of `byte`; or BYTE_VALUES. */
int term_run_end(const term_store *s, term_id id, int byte);

/* ---- terms.c, with grammar.h's grammar_then, grammar_either and grammar_repeat ---- */

term_id term_bytes(term_store *s, int first, int last);
term_id term_literal(term_store *s, const char *text);
term_id term_optional(term_store *s, term_id id);
term_id term_star(term_store *s, term_id id);
/* The same language, as one part, which sequences do not copy and alternatives do not merge. */
term_id term_group(term_store *s, term_id id);
/* These two are for terms without rules, unless `b` is settled by the first byte. */
term_id term_both(term_store *s, term_id a, term_id b);
term_id term_except(term_store *s, term_id a, term_id b);
term_id term_new_rule(term_store *s);

/* ---- derive.c ---- */

/* The result may match no text without being NOTHING: ask term_is_live. */
term_id term_derive(term_store *s, term_id id, int byte);
bool term_matches(term_store *s, term_id id, span text);

/* ---- liveness.c ---- */

/* Whether any text matches. Rules count as dead until store_settle_rules, once all are set. */
bool term_is_live(term_store *s, term_id id);
void store_settle_rules(term_store *s);

/* ---- multiples.c ---- */

enum { MAX_DIVISOR = 10000, MAX_DIVISOR_PLACES = 15 };

/* Decimal numbers that are a multiple of divisor / 10^places. It does not check their syntax. */
term_id term_multiple(term_store *s, int32_t divisor, int places);
/* No text of it is shorter; 0 only if it is complete. */
int multiple_shortest(term_key multiple);
term_id multiple_derive(term_store *s, term_key multiple, int byte);

/* ---- distinct.c: entries whose keys never repeat ---- */

/* Adds a kind of entry to `kinds`, which starts as NOTHING. No two kinds share a key. A key is a
 * JSON string in its one canonical spelling, or a word of letters, digits and "_.-". */
term_id distinct_add_kind(term_store *s, term_id kinds, term_id key, term_id value);
/* From `least` entries, and one or more, to `most`. No key is among `taken`. */
term_id term_distinct(term_store *s, term_id kinds, term_id separator, term_id taken, int32_t least,
                      int32_t most);
/* For a term with TERM_AT_KEY: tells it the key, which is at the end of the text so far. */
term_id distinct_learn_key(term_store *s, term_id id, span text);
/* Whether keys are left for the entries that a TERM_AFTER_KEY's `b` still needs. */
bool distinct_has_enough(term_store *s, term_id entries);
