/* An object's members with free keys, and an array's unique items. No automaton can remember the
 * keys, so a term stops at a TERM_AFTER_KEY, and the matcher tells it what was written. The entries
 * that follow then leave that key out.
 *
 * The entries are data: PAIR(PAIR(kinds, separator), taken keys), with their counts. The kinds are
 * a list, PAIR(PAIR(key, value), more kinds). */
#include <string.h>

#include "base/numbers.h"
#include "grammar/terms.h"

enum { MAX_COUNTED_BYTES = 64 };

static term_id make_pair(term_store *s, term_id a, term_id b) {
    return term_make(s, (term_key){.kind = TERM_PAIR, .a = a, .b = b});
}

term_id distinct_add_kind(term_store *s, term_id kinds, term_id key, term_id value) {
    return key == NOTHING || value == NOTHING ? kinds
                                              : make_pair(s, make_pair(s, key, value), kinds);
}

term_id term_distinct(term_store *s, term_id kinds, term_id separator, term_id taken, int32_t least,
                      int32_t most) {
    if (MAX(least, 1) > most || kinds == NOTHING)
        return NOTHING;
    term_id entries = term_make(
        s, (term_key){TERM_PAIR, make_pair(s, kinds, separator), taken, MAX(least, 1), most});
    term_id result = NOTHING;
    for (; kinds != NOTHING; kinds = term_of(s, kinds).b) {
        term_key kind = term_of(s, term_of(s, kinds).a);
        term_id after = term_make(s, (term_key){.kind = TERM_AFTER_KEY, .a = kind.b, .b = entries});
        result = grammar_either(s, result, grammar_then(s, term_except(s, kind.a, taken), after));
    }
    return result;
}

/* ---- Whether there are enough keys ---- */

/* Stops at `wanted`. All texts that share their first MAX_COUNTED_BYTES count as one. */
static int64_t count_texts(term_store *s, term_id id, int64_t wanted, int length) {
    if (!term_is_live(s, id) || length == MAX_COUNTED_BYTES)
        return term_is_live(s, id);
    int64_t count = term_has(s, id, TERM_NULLABLE);
    for (int byte = 0, end; byte < BYTE_VALUES && count < wanted; byte = end) {
        end = term_run_end(s, id, byte);
        int64_t each = DIVIDE_UP(wanted - count, end - byte);
        count += (end - byte) * count_texts(s, term_derive(s, id, byte), each, length + 1);
    }
    return MIN(count, wanted);
}

bool distinct_has_enough(term_store *s, term_id entries) {
    term_key data = term_of(s, entries);
    if (data.least == 1)
        return true; /* the key before the TERM_AFTER_KEY is that one */
    int64_t wanted = data.least;
    for (term_id list = term_of(s, data.a).a; list && wanted > 0; list = term_of(s, list).b) {
        term_key kind = term_of(s, term_of(s, list).a);
        if (term_is_live(s, kind.b))
            wanted -= count_texts(s, term_except(s, kind.a, data.b), wanted, 0);
    }
    return wanted <= 0;
}

/* ---- Learning a key ---- */

static bool is_in_word(char c) {
    return (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z') ||
           (c && strchr("_.-", c));
}

static span last_key(span text) {
    size_t start = text.length - 1;
    if (text.data[start] == '"') {
        do
            start--;
        while (start > 0 && (text.data[start] != '"' || text.data[start - 1] == '\\'));
    } else {
        while (start > 0 && is_in_word(text.data[start - 1]))
            start--;
    }
    return span_part(text, start, text.length);
}

static term_id entries_after(term_store *s, term_id entries, term_id key) {
    term_key data = term_of(s, entries), form = term_of(s, data.a);
    term_id more = term_distinct(s, form.a, form.b, grammar_either(s, data.b, key), data.least - 1,
                                 data.most == UNBOUNDED ? UNBOUNDED : data.most - 1);
    return grammar_either(s, data.least == 1 ? EMPTY : NOTHING, grammar_then(s, form.b, more));
}

static term_id learn(term_store *s, term_id id, term_id key);

static term_id learn_in_sequence(term_store *s, term_key sequence, term_id key) {
    term_id first = learn(s, sequence.a, key);
    if (!term_has(s, sequence.a, TERM_NULLABLE) || !term_has(s, sequence.b, TERM_AT_KEY))
        return grammar_then(s, first, sequence.b);
    /* A word may end here, or go on and be another key. */
    term_id longer = grammar_then(s, term_except(s, first, EMPTY), sequence.b);
    return grammar_either(s, longer, learn(s, sequence.b, key));
}

static term_id learn(term_store *s, term_id id, term_id key) {
    if (!term_has(s, id, TERM_AT_KEY) || !store_enter(s))
        return id;
    term_key is = term_of(s, id);
    term_id result;
    if (is.kind == TERM_AFTER_KEY) {
        result = grammar_then(s, is.a, entries_after(s, is.b, key));
    } else if (is.kind == TERM_THEN) {
        result = learn_in_sequence(s, is, key);
    } else {
        term_id first = learn(s, is.a, key);
        result = grammar_either(s, first, learn(s, is.b, key));
    }
    s->depth--;
    return result;
}

term_id distinct_learn_key(term_store *s, term_id id, span text) {
    span key = last_key(text);
    return learn(s, id, grammar_text(s, key.data, key.length));
}
