/* Makes terms in a normal form, so that a regular language has finitely many derivatives. */
#include "grammar/terms.h"

#include <string.h>

static term_id make_pair(term_store *s, term_kind kind, term_id a, term_id b) {
    return term_make(s, (term_key){.kind = kind, .a = a, .b = b});
}

term_id term_bytes(term_store *s, int first, int last) {
    if (first > last)
        return NOTHING;
    return term_make(s, (term_key){.kind = TERM_BYTES, .least = first, .most = last});
}

/* ---- Sequences ---- */

static term_id head_of(const term_store *s, term_id id) {
    return term_of(s, id).kind == TERM_THEN ? term_of(s, id).a : id;
}

static term_id tail_of(const term_store *s, term_id id) {
    return term_of(s, id).kind == TERM_THEN ? term_of(s, id).b : EMPTY;
}

/* Takes the parts above `base` off the stack, and puts them before `rest`. */
static term_id pop_sequence(term_store *s, int32_t base, term_id rest) {
    while (s->stack_count > base) {
        term_id part = s->stack[--s->stack_count];
        rest = rest == EMPTY ? part : make_pair(s, TERM_THEN, part, rest);
    }
    return s->failed ? NOTHING : rest;
}

term_id grammar_then(grammar *g, term_id first, term_id second) {
    if (first == NOTHING || second == NOTHING)
        return NOTHING;
    if (second == EMPTY)
        return first;
    int32_t base = g->stack_count;
    for (; first != EMPTY; first = tail_of(g, first))
        store_push(g, head_of(g, first));
    return pop_sequence(g, base, second);
}

term_id grammar_sequence(grammar *g, const term_id *parts, size_t count) {
    term_id rest = EMPTY;
    while (count > 0)
        rest = grammar_then(g, parts[--count], rest);
    return rest;
}

term_id grammar_text(grammar *g, const char *text, size_t length) {
    term_id rest = EMPTY;
    while (length > 0 && rest != NOTHING) {
        int byte = (unsigned char)text[--length];
        rest = grammar_then(g, term_bytes(g, byte, byte), rest);
    }
    return rest;
}

term_id term_literal(term_store *s, const char *text) {
    return grammar_text(s, text, strlen(text));
}

/* ---- Alternatives ---- */

static bool is_list(const term_store *s, term_id id) {
    return term_of(s, id).kind == TERM_EITHER;
}

static term_id first_of(const term_store *s, term_id list) {
    return is_list(s, list) ? term_of(s, list).a : list;
}

static term_id others_of(const term_store *s, term_id list) {
    return is_list(s, list) ? term_of(s, list).b : NOTHING;
}

/* Two alternatives that start alike share that start. So a set of words is a trie, and two readings
 * of a nested value do not double at each level. */
static term_id merge(term_store *s, term_id x, term_id y) {
    if (x == y)
        return x;
    int32_t base = s->stack_count;
    do {
        store_push(s, head_of(s, x));
        x = tail_of(s, x);
        y = tail_of(s, y);
    } while (x != y && !is_list(s, x) && !is_list(s, y) && head_of(s, x) == head_of(s, y));
    return pop_sequence(s, base, grammar_either(s, x, y));
}

term_id grammar_either(grammar *g, term_id one, term_id other) {
    if (one == NOTHING || other == NOTHING || one == other)
        return one == NOTHING ? other : one;
    if (!store_enter(g))
        return NOTHING;
    int32_t base = g->stack_count;
    while (one != NOTHING && other != NOTHING && one != other) {
        term_id x = first_of(g, one), y = first_of(g, other);
        int32_t order = head_of(g, x) - head_of(g, y);
        store_push(g, order == 0 ? merge(g, x, y) : order < 0 ? x : y);
        one = order <= 0 ? others_of(g, one) : one;
        other = order >= 0 ? others_of(g, other) : other;
    }
    term_id list = one == NOTHING ? other : one;
    while (g->stack_count > base) {
        term_id item = g->stack[--g->stack_count];
        list = list == NOTHING ? item : make_pair(g, TERM_EITHER, item, list);
    }
    g->depth--;
    return g->failed ? NOTHING : list;
}

term_id term_optional(term_store *s, term_id id) {
    return term_has(s, id, TERM_NULLABLE) ? id : grammar_either(s, EMPTY, id);
}

/* ---- The rest ---- */

term_id grammar_repeat(grammar *g, term_id part, int least, int most) {
    if (least > most)
        return NOTHING;
    if (most == 0 || part == EMPTY || part == NOTHING)
        return least > 0 ? part : EMPTY;
    if (most == 1)
        return least == 1 ? part : term_optional(g, part);
    least = term_has(g, part, TERM_NULLABLE) ? 0 : least;
    return term_make(g, (term_key){.kind = TERM_REPEAT, .a = part, .least = least, .most = most});
}

term_id term_star(term_store *s, term_id id) {
    return grammar_repeat(s, id, 0, UNBOUNDED);
}

term_id term_group(term_store *s, term_id id) {
    if (id == NOTHING || id == EMPTY)
        return id;
    return term_make(s, (term_key){.kind = TERM_REPEAT, .a = id, .least = 1, .most = 1});
}

term_id term_both(term_store *s, term_id a, term_id b) {
    if (a > b)
        return term_both(s, b, a);
    if (a == EMPTY)
        return term_has(s, b, TERM_NULLABLE) ? EMPTY : NOTHING;
    return a == NOTHING || a == b ? a : make_pair(s, TERM_BOTH, a, b);
}

static bool matches_everything(const term_store *s, term_id id) {
    term_key key = term_of(s, id), part = term_of(s, key.a);
    return key.kind == TERM_REPEAT && key.least == 0 && key.most == UNBOUNDED &&
           part.kind == TERM_BYTES && part.least == 0 && part.most == UINT8_MAX;
}

term_id term_except(term_store *s, term_id a, term_id b) {
    if (a == NOTHING || a == b || matches_everything(s, b))
        return NOTHING;
    if (a == EMPTY)
        return term_has(s, b, TERM_NULLABLE) ? NOTHING : EMPTY;
    if (b == NOTHING || (b == EMPTY && !term_has(s, a, TERM_NULLABLE)))
        return a;
    return make_pair(s, TERM_EXCEPT, a, b);
}

term_id term_new_rule(term_store *s) {
    return term_make(s, (term_key){.kind = TERM_RULE});
}
