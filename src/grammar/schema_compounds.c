/* The terms for a shape's arrays and objects. */
#include <string.h>

#include "base/numbers.h"
#include "grammar/schema.h"

enum { MAX_KEY_KINDS = 64 };

/* `content` is one entry or more. */
static term_id in_brackets(schema_compiler *c, const char *brackets, term_id content,
                           bool may_be_empty) {
    term_store *store = c->store;
    term_id close = grammar_text(store, brackets + 1, 1);
    term_id filled = GRAMMAR_SEQUENCE(store, term_group(store, content), c->space, close);
    return GRAMMAR_SEQUENCE(store, grammar_text(store, brackets, 1), c->space,
                            grammar_either(store, filled, may_be_empty ? close : NOTHING));
}

/* ---- Arrays ---- */

static claim_list item_claims(schema_compiler *c, const shape *s, int32_t position) {
    claim_list claims = {0};
    for (const fact *f = s->facts; f && store_spend(c->store, 1); f = f->earlier)
        if (f->kind == FACT_ITEMS && position >= f->positions.least &&
            position <= f->positions.most)
            claims_add(c, &claims, f->about);
    return claims;
}

/* The position from which all items are alike. */
static int32_t tuple_length(const shape *s) {
    int32_t length = 0;
    for (const fact *f = s->facts; f; f = f->earlier) {
        int32_t end = f->positions.most == UNBOUNDED ? f->positions.least : f->positions.most + 1;
        length = f->kind == FACT_ITEMS ? MAX(length, end) : length;
    }
    return length;
}

static term_id unique_items(schema_compiler *c, const shape *s, const json *keyword) {
    claim_list claims = item_claims(c, s, 0);
    shape_list shapes = shape_expand(c, shape_of(c, claims), false);
    unsigned types = 0;
    for (size_t i = 0; i < shapes.count; i++)
        types |= shapes.items[i].types;
    if (tuple_length(s) > 0 || (types & TYPE_COMPOUND && types != TYPE_ANY))
        return schema_refuse(c, keyword,
                             "only a list of strings, numbers and the like can have it");
    if (types & TYPE_STRING && c->request->spelling == SPELL_GEMMA)
        return schema_refuse(c, keyword, "this model's strings cannot have it");
    term_id item = schema_value(c, claims, TYPE_ANY & ~TYPE_COMPOUND, WRITE_CANONICAL);
    return term_distinct(c->store, distinct_add_kind(c->store, NOTHING, item, EMPTY), c->comma,
                         NOTHING, s->items.least, s->items.most);
}

static term_id items(schema_compiler *c, const shape *s) {
    term_store *store = c->store;
    count_range counts = s->items;
    int32_t listed = MIN(MAX(tuple_length(s), 1), counts.most);
    term_id rest = EMPTY;
    if (listed < counts.most) {
        term_id next = grammar_then(store, c->comma, schema_rule(c, item_claims(c, s, listed)));
        rest = grammar_repeat(store, next, MAX(counts.least - listed, 0),
                              counts.most == UNBOUNDED ? UNBOUNDED : counts.most - listed);
    }
    for (int32_t at = listed - 1; at >= 0 && store_spend(store, 1); at--) {
        term_id item = schema_rule(c, item_claims(c, s, at));
        rest = GRAMMAR_SEQUENCE(store, at > 0 ? c->comma : EMPTY, item, rest);
        rest = at > 0 && at >= counts.least ? term_optional(store, rest) : rest;
    }
    return listed > 0 ? rest : NOTHING;
}

term_id schema_array(schema_compiler *c, const shape *s) {
    if (s->items.least > s->items.most)
        return NOTHING;
    const fact *unique = s->items.most > 1 ? shape_find(s, FACT_UNIQUE) : NULL;
    term_id content = unique ? unique_items(c, s, unique->node) : items(c, s);
    return in_brackets(c, "[]", content, s->items.least == 0);
}

/* ---- The members that a schema names ---- */

typedef struct {
    span key;
    bool required;
    term_id whole;
} member;

typedef struct {
    schema_compiler *compiler;
    const shape *shape;
    const member_markup *markup;
    claim_list name_claims;
    term_id names; /* what any key must be, without quotes */
    member *members;
    int32_t count;
} object_builder;

/* The properties in their order, and then any other keys that are required. */
static void list_members(object_builder *b) {
    schema_compiler *c = b->compiler;
    size_t count = 0;
    for (const fact *f = b->shape->facts; f; f = f->earlier)
        count++;
    const fact **facts = (const fact **)schema_allocate(c, count, sizeof *facts);
    b->members = schema_allocate(c, count, sizeof *b->members);
    if (!facts || !b->members)
        return;
    size_t at = count;
    for (const fact *f = b->shape->facts; f; f = f->earlier)
        facts[--at] = f;
    map places = {0};
    for (size_t i = 0; i < 2 * count && !c->store->failed; i++) {
        const fact *f = facts[i % count];
        if (i < count && f->kind == FACT_NAMES)
            claims_add(c, &b->name_claims, f->about);
        if (f->kind != (i < count ? FACT_KEY : FACT_REQUIRED))
            continue;
        int place = map_get(&places, f->key.data, f->key.length);
        if (place == MAP_ABSENT) {
            place = b->count++;
            schema_remember(c, &places, f->key.data, f->key.length, place);
        }
        b->members[place] = (member){.key = f->key, .required = f->kind == FACT_REQUIRED};
    }
    map_free(&places);
}

static term_id quoted_key(schema_compiler *c, term_id content) {
    term_id quote = c->request->spelling == SPELL_GEMMA ? EMPTY : term_literal(c->store, "\"");
    return GRAMMAR_SEQUENCE(c->store, quote, content, quote);
}

static bool may_start_with(term_store *store, term_id value, int byte) {
    return term_derive(store, value, byte) != NOTHING;
}

/* A bare text that looks like a type of `other` is read as that type, and so must not get round
 * its limits as a string. Null has none, and a boolean only if it must be one of the two. */
static term_id lookalikes(schema_compiler *c, term_id other) {
#define PADDED(pattern) SPAN("[\\t-\\r ]*(" pattern ")[\\t-\\r ]*")
    term_store *store = c->store;
    bool has_numbers = may_start_with(store, other, '-');
    for (int digit = '0'; digit <= '9'; digit++)
        has_numbers |= may_start_with(store, other, digit);
    const struct {
        bool applies;
        span pattern;
    } types[] = {
        {has_numbers, PADDED("-?(0|[1-9][0-9]*)(\\.[0-9]+)?([eE][-+]?[0-9]+)?")},
        {may_start_with(store, other, 't') != may_start_with(store, other, 'f'),
         PADDED("[Tt]rue|[Ff]alse")},
        {may_start_with(store, other, '['), PADDED("[\\[(][\\s\\S]*[\\])]")},
        {may_start_with(store, other, '{'), PADDED("\\{[\\s\\S]*\\}")},
    };
#undef PADDED
    term_id result = NOTHING;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].applies)
            result = grammar_either(store, result,
                                    schema_pattern(c, c->root, types[i].pattern,
                                                   (regex_options){ENCODE_RAW, .generous = true}));
    return result;
}

static term_id marked_up_member(object_builder *b, span key, claim_list claims) {
    schema_compiler *c = b->compiler;
    term_store *store = c->store;
    const member_markup *markup = b->markup;
    writing how = c->request->spelling == SPELL_BARE ? WRITE_BARE : WRITE_VALUE;
    term_id before_string =
        markup->after_key_of_string != NOTHING ? markup->after_key_of_string : markup->after_key;
    term_id string = schema_value(c, claims, TYPE_STRING, how);
    term_id other = schema_value(c, claims, TYPE_ANY & ~TYPE_STRING, WRITE_VALUE);
    if (how == WRITE_BARE && before_string == markup->after_key && string != NOTHING)
        string = term_except(store, string, lookalikes(c, other));
    term_id value = grammar_either(store, grammar_then(store, before_string, string),
                                   grammar_then(store, markup->after_key, other));
    return GRAMMAR_SEQUENCE(store, markup->before_key, grammar_text(store, key.data, key.length),
                            term_group(store, value), markup->after_value);
}

static term_id named_member(object_builder *b, span key) {
    schema_compiler *c = b->compiler;
    term_id name = term_encoded(c->store, key, schema_encoding(c));
    if (b->name_claims.count > 0 && !term_is_live(c->store, term_both(c->store, name, b->names)))
        return NOTHING;
    claim_list claims = shape_key_claims(c, b->shape, key, false);
    if (b->markup)
        return marked_up_member(b, key, claims);
    return GRAMMAR_SEQUENCE(c->store, quoted_key(c, name), c->colon, schema_rule(c, claims));
}

/* ---- The other members ---- */

/* The keys that match the same patterns. */
typedef struct {
    term_id keys;
    claim_list claims;
    bool covered; /* by a pattern of the schema at hand */
} key_kind;

typedef struct {
    key_kind items[MAX_KEY_KINDS];
    int count;
} key_kinds;

/* A key on which dialects differ is left out of both kinds. */
static void split_kinds(schema_compiler *c, key_kinds *kinds, const json *pattern) {
    regex_options options = {.encoding = schema_encoding(c), .anywhere = true};
    term_id surely = schema_pattern(c, pattern, key_of(pattern), options);
    options.generous = true;
    term_id perhaps = schema_pattern(c, pattern, key_of(pattern), options);
    for (int i = kinds->count - 1; i >= 0; i--) {
        key_kind *old = &kinds->items[i];
        key_kind matched = {.keys = term_both(c->store, old->keys, surely), .covered = true};
        if (!term_is_live(c->store, term_both(c->store, old->keys, perhaps)))
            continue;
        old->keys = term_texts_except(c->store, old->keys, perhaps, options.encoding);
        for (size_t k = 0; k < old->claims.count; k++)
            claims_add(c, &matched.claims, old->claims.items[k]);
        claims_add(c, &matched.claims, (claim){pattern, CLAIM_IS});
        if (kinds->count == MAX_KEY_KINDS)
            schema_refuse(c, pattern, "the patterns make more than the limit of 64 kinds of key");
        else
            kinds->items[kinds->count++] = matched;
    }
}

/* As distinct_add_kind lists them. */
static term_id other_members(object_builder *b) {
    schema_compiler *c = b->compiler;
    key_kinds kinds = {{{.keys = b->names}}, 1};
    if (c->request->spelling == SPELL_GEMMA) {
        term_id word = schema_pattern(c, c->root, SPAN("[\\w.-]+"), (regex_options){0});
        kinds.items[0].keys = term_both(c->store, b->names, word);
    }
    for (const fact *f = b->shape->facts; f && !c->store->failed; f = f->earlier) {
        if (f->kind != FACT_OTHER_KEYS)
            continue;
        JSON_EACH (pattern, json_get(f->node, "patternProperties"))
            split_kinds(c, &kinds, pattern);
        for (key_kind *kind = kinds.items; kind < kinds.items + kinds.count; kind++) {
            if (!kind->covered)
                claims_add(c, &kind->claims, (claim){schema_other_keys(f->node), CLAIM_IS});
            kind->covered = false;
        }
    }
    term_id list = NOTHING;
    for (key_kind *kind = kinds.items; kind < kinds.items + kinds.count; kind++) {
        term_id value = grammar_then(c->store, c->colon, schema_rule(c, kind->claims));
        list = distinct_add_kind(c->store, list, quoted_key(c, kind->keys), value);
    }
    return list;
}

/* ---- Objects ---- */

static term_id named_keys(object_builder *b) {
    schema_compiler *c = b->compiler;
    term_id keys = NOTHING;
    for (int32_t i = 0; i < b->count; i++) {
        term_id name = term_encoded(c->store, b->members[i].key, schema_encoding(c));
        keys = grammar_either(c->store, keys, quoted_key(c, name));
    }
    return keys;
}

/* One member or more: the named ones in their order, and then the others. It is built from the last
 * back. next[n] is all that follows a separator once n members have been written. */
static term_id member_sequence(object_builder *b, term_id separator, bool *may_be_empty) {
    schema_compiler *c = b->compiler;
    term_store *store = c->store;
    count_range counts = b->shape->members;
    term_id others = b->markup ? NOTHING : other_members(b);
    term_id taken = others == NOTHING ? NOTHING : named_keys(b);
    /* Counts from here on are all alike. */
    int32_t top = MIN(counts.most == UNBOUNDED ? counts.least : counts.most, b->count);
    term_id *next = schema_allocate(c, (size_t)top + 1, sizeof *next);
    for (int32_t n = 0; next && n <= top; n++)
        next[n] = term_distinct(store, others, separator, taken, counts.least - n,
                                counts.most == UNBOUNDED ? UNBOUNDED : counts.most - n);
    bool may_end = true;
    for (int32_t i = b->count - 1; next && i >= 0 && store_spend(store, 1); i--) {
        const member *m = &b->members[i];
        for (int32_t n = 0; n <= MIN(i, top); n++) {
            int32_t after = MIN(n + 1, top);
            term_id rest = grammar_then(store, separator, next[after]);
            rest = may_end && after >= counts.least ? term_optional(store, rest) : rest;
            term_id with = grammar_then(store, m->whole, term_group(store, rest));
            next[n] = grammar_either(store, n < counts.most ? with : NOTHING,
                                     m->required ? NOTHING : next[n]);
        }
        may_end &= !m->required;
    }
    *may_be_empty = may_end && counts.least == 0;
    return next ? next[0] : NOTHING;
}

term_id schema_object(schema_compiler *c, const shape *s, const member_markup *markup) {
    if (s->members.least > s->members.most)
        return NOTHING;
    object_builder b = {.compiler = c, .shape = s, .markup = markup};
    list_members(&b);
    b.names = schema_value(c, b.name_claims, TYPE_STRING, WRITE_KEY);
    for (int32_t i = 0; i < b.count && !c->store->failed; i++)
        b.members[i].whole = named_member(&b, b.members[i].key);
    bool may_be_empty;
    term_id content = member_sequence(&b, markup ? markup->separator : c->comma, &may_be_empty);
    if (markup)
        return may_be_empty ? term_optional(c->store, content) : content;
    return in_brackets(c, "{}", content, may_be_empty);
}
