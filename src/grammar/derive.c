/* What may follow a byte. */
#include "grammar/terms.h"

static term_id derive_sequence(term_store *s, term_id id, int byte) {
    term_id result = NOTHING;
    for (term_key key; (key = term_of(s, id)).kind == TERM_THEN; id = key.b) {
        result = grammar_either(s, result, grammar_then(s, term_derive(s, key.a, byte), key.b));
        if (!term_has(s, key.a, TERM_NULLABLE) || s->failed)
            return result;
    }
    return grammar_either(s, result, term_derive(s, id, byte));
}

static term_id derive_list(term_store *s, term_id id, int byte) {
    term_id result = NOTHING;
    for (term_key key; (key = term_of(s, id)).kind == TERM_EITHER; id = key.b)
        result = grammar_either(s, result, term_derive(s, key.a, byte));
    return grammar_either(s, result, term_derive(s, id, byte));
}

static term_id derive_repeat(term_store *s, term_key key, int byte) {
    term_id first = term_derive(s, key.a, byte);
    if (first == NOTHING)
        return NOTHING;
    int most = key.most == UNBOUNDED ? UNBOUNDED : key.most - 1;
    return grammar_then(s, first, grammar_repeat(s, key.a, key.least - (key.least > 0), most));
}

static term_id derive(term_store *s, term_id id, int byte) {
    term_key key = term_of(s, id);
    switch (key.kind) {
    case TERM_THEN:
        return derive_sequence(s, id, byte);
    case TERM_EITHER:
        return derive_list(s, id, byte);
    case TERM_REPEAT:
        return derive_repeat(s, key, byte);
    case TERM_BOTH:
    case TERM_EXCEPT: {
        term_id a = term_derive(s, key.a, byte);
        term_id b = a == NOTHING ? NOTHING : term_derive(s, key.b, byte);
        return key.kind == TERM_BOTH ? term_both(s, a, b) : term_except(s, a, b);
    }
    case TERM_RULE:
        return term_derive(s, key.a, byte);
    case TERM_MULTIPLE:
        return multiple_derive(s, key, byte);
    case TERM_AFTER_KEY: {
        term_id unknown = term_make(s, (term_key){.kind = TERM_UNKNOWN});
        return term_derive(s, grammar_then(s, key.a, unknown), byte);
    }
    default:
        return NOTHING;
    }
}

/* Terms share their parts, so without the last derivative a part could be derived many times. */
term_id term_derive(term_store *s, term_id id, int byte) {
    const term *t = &s->terms[id];
    if (t->is.kind == TERM_BYTES)
        return byte >= t->is.least && byte <= t->is.most ? EMPTY : NOTHING;
    if (t->last_byte == byte)
        return t->last_derivative;
    if (!store_enter(s))
        return NOTHING;
    term_id result = derive(s, id, byte);
    s->depth--;
    s->terms[id].last_byte = (int16_t)byte;
    s->terms[id].last_derivative = result;
    return result;
}

bool term_matches(term_store *s, term_id id, span text) {
    for (size_t i = 0; i < text.length && id != NOTHING; i++)
        id = term_derive(s, id, (unsigned char)text.data[i]);
    return term_has(s, id, TERM_NULLABLE);
}
