/* From claims to shapes, and what can be told from a shape. */
#include <math.h>

#include "base/numbers.h"
#include "grammar/schema.h"

enum { MAX_SHAPES = 4096, MAX_CLAIM_DEPTH = 64, MAX_PROBED_LEVELS = 3 };

void shape_list_add(schema_compiler *c, shape_list *list, const shape *s) {
    shape *items = s->types ? schema_extend(c, list->items, list->count, sizeof *s) : NULL;
    if (items) {
        list->items = items;
        items[list->count++] = *s;
    }
}

void claims_add(schema_compiler *c, claim_list *list, claim added) {
    if (added.node && added.kind != CLAIM_EQUALS)
        added.node = schema_follow(c, added.node);
    if (!added.node || !store_spend(c->store, (int64_t)list->count))
        return;
    bool says_nothing = json_is(added.node, JSON_BOOL)
                            ? added.node->boolean
                            : json_is(added.node, JSON_OBJECT) && added.node->count == 0;
    if (says_nothing && added.kind == CLAIM_IS)
        return;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].node == added.node && list->items[i].kind == added.kind)
            return;
    claim *items = schema_extend(c, list->items, list->count, sizeof added);
    if (items) {
        list->items = items;
        items[list->count++] = added;
    }
}

shape shape_of(schema_compiler *c, claim_list claims) {
    shape s = {.types = TYPE_ANY,
               .range = {{-INFINITY, false}, {INFINITY, false}},
               .length.most = UNBOUNDED,
               .items.most = UNBOUNDED,
               .members.most = UNBOUNDED,
               .ways = 1};
    for (size_t i = claims.count; i-- > 0;)
        shape_add_claim(c, &s, claims.items[i], 0);
    return s;
}

/* ---- Facts ---- */

const fact *shape_find(const shape *s, fact_kind kind) {
    const fact *f = s->facts;
    while (f && f->kind != kind)
        f = f->earlier;
    return f;
}

static bool is_listed(schema_compiler *c, const fact *list, const json *value) {
    if (value >= list->node && value < list->node + list->count)
        return true;
    for (uint32_t i = 0; i < list->count && store_spend(c->store, 1); i++)
        if (json_same(&list->node[i], value) &&
            (value->kind != JSON_NUMBER || list->node[i].rounded_off == value->rounded_off))
            return true;
    return false;
}

bool shape_lists(schema_compiler *c, const shape *s, const json *value) {
    for (const fact *f = s->facts; f && store_spend(c->store, 1); f = f->earlier)
        if ((f->kind == FACT_ONE_OF || f->kind == FACT_NONE_OF) &&
            is_listed(c, f, value) != (f->kind == FACT_ONE_OF))
            return false;
    return s->types & type_of(value);
}

static bool key_matches(schema_compiler *c, const json *pattern, span key, bool generous) {
    enum { BYTES_IN_A_STEP = 8 };
    regex_options options = {.encoding = ENCODE_RAW, .anywhere = true, .generous = generous};
    return store_spend(c->store, 1 + (int64_t)key.length / BYTES_IN_A_STEP) &&
           term_matches(c->store, schema_pattern(c, pattern, key_of(pattern), options), key);
}

/* Where dialects differ on whether a pattern matches, both outcomes apply; or if `loose`, none. */
static void add_other_key_claims(schema_compiler *c, claim_list *claims, const json *schema,
                                 span key, bool loose) {
    bool covered = schema_member(c, json_get(schema, "properties"), key);
    JSON_EACH (pattern, json_get(schema, "patternProperties")) {
        if (!pattern->key)
            return;
        if (key_matches(c, pattern, key, !loose))
            claims_add(c, claims, (claim){pattern, CLAIM_IS});
        covered = covered || key_matches(c, pattern, key, loose);
    }
    const json *others =
        loose ? schema_get(schema, "additionalProperties") : schema_other_keys(schema);
    if (!covered)
        claims_add(c, claims, (claim){others, CLAIM_IS});
}

claim_list shape_key_claims(schema_compiler *c, const shape *s, span key, bool loose) {
    enum { FACTS_IN_A_STEP = 8 };
    claim_list claims = {0};
    int64_t seen = 0;
    for (const fact *f = s->facts; f && !c->store->failed; f = f->earlier, seen++) {
        if (f->kind == FACT_KEY && same_text(f->key, key))
            claims_add(c, &claims, f->about);
        else if (f->kind == FACT_OTHER_KEYS)
            add_other_key_claims(c, &claims, f->node, key, loose);
    }
    store_spend(c->store, 1 + seen / FACTS_IN_A_STEP);
    for (size_t i = 0; i < claims.count / 2; i++) { /* into the schema's order */
        claim swapped = claims.items[i];
        claims.items[i] = claims.items[claims.count - 1 - i];
        claims.items[claims.count - 1 - i] = swapped;
    }
    return claims;
}

/* ---- Proofs that no value has a shape ---- */

static bool is_void(schema_compiler *c, const shape *s, int levels);

static bool may_be_object(schema_compiler *c, const shape *s, int levels) {
    for (const fact *f = s->facts; f && levels > 0 && !c->store->failed; f = f->earlier) {
        if (f->kind != FACT_REQUIRED)
            continue;
        shape value = shape_of(c, shape_key_claims(c, s, f->key, true));
        if (is_void(c, &value, levels - 1))
            return false;
    }
    return s->members.least <= s->members.most;
}

static bool may_have_value(schema_compiler *c, const shape *s, int levels) {
    const fact *listed = shape_find(s, FACT_ONE_OF);
    for (uint32_t i = 0; listed && i < listed->count; i++)
        if (shape_lists(c, s, &listed->node[i]))
            return true;
    number_bound low = s->range.low, high = s->range.high;
    bool has_numbers =
        low.value < high.value || (low.value == high.value && !low.exclusive && !high.exclusive);
    return !listed &&
           (s->types & (TYPE_NULL | TYPE_BOOLEAN) || (s->types & TYPE_NUMBER && has_numbers) ||
            (s->types & TYPE_STRING && s->length.least <= s->length.most) ||
            (s->types & TYPE_ARRAY && s->items.least <= s->items.most) ||
            (s->types & TYPE_OBJECT && may_be_object(c, s, levels)));
}

static bool is_void(schema_compiler *c, const shape *s, int levels) {
    shape_list shapes = shape_expand(c, *s, true);
    for (size_t i = 0; i < shapes.count; i++)
        if (may_have_value(c, &shapes.items[i], levels))
            return false;
    return true;
}

/* It looks deeper only if it must, since a constant near the top mostly decides. */
bool shape_is_void(schema_compiler *c, const shape *s) {
    return is_void(c, s, 1) || is_void(c, s, MAX_PROBED_LEVELS - 1);
}

/* ---- Choices. Each replaces the shapes from `first` on with those that it allows. ---- */

typedef struct {
    schema_compiler *compiler;
    shape_list open; /* a stack */
    bool loose;
} expansion;

/* Adds the shapes in which `s` takes one of the keyword's alternatives. */
typedef void chooser(expansion *e, const shape *s, const json *keyword, int depth, shape_list *out);

static void choose_value(expansion *e, const shape *s, const json *values, int depth,
                         shape_list *out) {
    shape scalar = *s;
    unsigned types = 0;
    JSON_EACH (value, values) {
        types |= type_of(value);
        if (!store_spend(e->compiler->store, 1) || !(type_of(value) & TYPE_COMPOUND & s->types))
            continue;
        shape equal = *s;
        shape_add_claim(e->compiler, &equal, (claim){value, CLAIM_EQUALS}, depth);
        shape_list_add(e->compiler, out, &equal);
    }
    scalar.types &= types & ~(unsigned)TYPE_COMPOUND;
    shape_add_fact(e->compiler, &scalar,
                   (fact){.kind = FACT_ONE_OF, .node = values->items, .count = values->count});
    shape_list_add(e->compiler, out, &scalar);
}

static void choose_any(expansion *e, const shape *s, const json *schemas, int depth,
                       shape_list *out) {
    JSON_EACH (schema, schemas) {
        shape chosen = *s;
        shape_add_claim(e->compiler, &chosen, (claim){schema, CLAIM_IS}, depth);
        shape_list_add(e->compiler, out, &chosen);
    }
}

static void choose_one(expansion *e, const shape *s, const json *schemas, int depth,
                       shape_list *out) {
    JSON_EACH (schema, schemas) {
        shape chosen = *s;
        for (uint32_t i = 0; !e->loose && !e->compiler->store->failed && i < schemas->count; i++)
            if (&schemas->items[i] != schema)
                shape_add_claim(e->compiler, &chosen, (claim){&schemas->items[i], CLAIM_IS_NOT},
                                depth);
        shape_add_claim(e->compiler, &chosen, (claim){schema, CLAIM_IS}, depth);
        shape_list_add(e->compiler, out, &chosen);
    }
}

static void choose(expansion *e, size_t first, const json *keyword, chooser *how, int depth) {
    if (keyword && !json_is(keyword, JSON_ARRAY))
        schema_malformed(e->compiler, keyword, "a list");
    if (!json_is(keyword, JSON_ARRAY))
        return;
    shape_list chosen = {0};
    for (; e->open.count > first && !e->compiler->store->failed; e->open.count--)
        how(e, &e->open.items[e->open.count - 1], keyword, depth, &chosen);
    for (size_t i = chosen.count; i-- > 0;)
        shape_list_add(e->compiler, &e->open, &chosen.items[i]);
}

static void apply_schema(expansion *e, shape s, const json *schema, int depth) {
    schema_compiler *c = e->compiler;
    size_t first = e->open.count;
    if (json_is(schema, JSON_OBJECT))
        shape_apply_keywords(c, &s, schema, depth, e->loose);
    else if (!json_is(schema, JSON_BOOL))
        schema_malformed(c, schema, "a schema: an object, true or false");
    else if (!schema->boolean)
        return;
    shape_list_add(c, &e->open, &s);
    choose(e, first, schema_get(schema, "enum"), choose_value, depth);
    choose(e, first, schema_get(schema, "anyOf"), choose_any, depth);
    choose(e, first, schema_get(schema, "oneOf"), choose_one, depth);
}

static void apply_condition(expansion *e, const shape *s, const json *schema, int depth) {
    for (int holds = 0; holds < 2; holds++) {
        shape way = *s;
        claim test = {schema_get(schema, "if"), holds ? CLAIM_IS : CLAIM_IS_NOT};
        claim outcome = {schema_get(schema, holds ? "then" : "else"), CLAIM_IS};
        shape_add_claim(e->compiler, &way, outcome, depth);
        shape_add_claim(e->compiler, &way, test, depth);
        shape_list_add(e->compiler, &e->open, &way);
    }
}

static void apply_dependency(expansion *e, const shape *s, const json *needs, int depth) {
    schema_compiler *c = e->compiler;
    shape without = *s, with = *s;
    fact absent = {.kind = FACT_KEY, .key = key_of(needs), .about = {&SCHEMA_FALSE, CLAIM_IS}};
    shape_add_fact(c, &without, absent);
    shape_list_add(c, &e->open, &without);
    with.types &= TYPE_OBJECT;
    shape_add_fact(c, &with, (fact){.kind = FACT_REQUIRED, .key = key_of(needs)});
    bool is_list = json_is(needs, JSON_ARRAY);
    if (!is_list && !json_is(needs, JSON_STRING))
        shape_add_claim(c, &with, (claim){needs, CLAIM_IS}, depth);
    for (uint32_t i = 0; i < (is_list ? needs->count : json_is(needs, JSON_STRING)); i++) {
        const json *name = is_list ? &needs->items[i] : needs;
        if (json_is(name, JSON_STRING))
            shape_add_fact(c, &with, (fact){.kind = FACT_REQUIRED, .key = text_of(name)});
        else
            schema_malformed(c, needs, "a schema or a list of strings");
    }
    shape_list_add(c, &e->open, &with);
}

static void apply(expansion *e, shape s, open_claim next) {
    schema_compiler *c = e->compiler;
    const json *node = next.is.node;
    if (++next.depth > MAX_CLAIM_DEPTH) {
        schema_refuse(c, node, "it refers to itself, or its subschemas nest past 64 levels");
    } else if (next.is.kind == CLAIM_IS) {
        apply_schema(e, s, schema_follow(c, node), next.depth);
    } else if (next.is.kind == CLAIM_EQUALS) {
        shape_apply_value(c, &s, node);
        shape_list_add(c, &e->open, &s);
    } else if (next.is.kind == CLAIM_IS_NOT) {
        shape_negate(c, &s, next, &e->open);
    } else if (!is_void(c, &s, 1)) {
        (next.is.kind == CLAIM_DEPENDS ? apply_dependency : apply_condition)(e, &s, node,
                                                                             next.depth);
    }
}

shape_list shape_expand(schema_compiler *c, shape start, bool loose) {
    expansion e = {.compiler = c, .loose = loose};
    shape_list done = {0};
    const json *last = c->root;
    shape_list_add(c, &e.open, &start);
    while (e.open.count > 0 && store_spend(c->store, 1)) {
        shape s = e.open.items[--e.open.count];
        const open_claim **list = s.first || loose ? &s.first : &s.later, *next = *list;
        if (next) {
            *list = next->next;
            last = next->is.node;
            apply(&e, s, *next);
        } else if (done.count < MAX_SHAPES) {
            shape_list_add(c, &done, &s);
        } else {
            schema_refuse(c, last, "it makes more than the limit of 4096 alternatives");
        }
    }
    return c->store->failed ? (shape_list){0} : done;
}
