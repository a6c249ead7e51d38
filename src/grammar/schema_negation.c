/* Values that are not valid under a schema, for "not", "if" and "oneOf". A value that breaks any
 * one keyword is such a value. Keywords with no simple opposite are passed over, which only leaves
 * some valid values out. */
#include <string.h>

#include "base/numbers.h"
#include "grammar/schema.h"

/* Negations multiply, so past this many shapes each takes only its first way. */
enum { MAX_WAYS = 32, MAX_LOOK_AHEAD = 2 };

typedef struct {
    schema_compiler *compiler;
    const shape *base;
    int depth;
    int room; /* for more ways */
    shape_list *out;
} negation;

static void offer(negation *n, shape way, unsigned types) {
    way.types &= types;
    if (n->room > 0 && way.types && !shape_is_void(n->compiler, &way)) {
        shape_list_add(n->compiler, n->out, &way);
        n->room--;
    }
}

static void offer_fact(negation *n, fact broken, unsigned types) {
    shape way = *n->base;
    shape_add_fact(n->compiler, &way, broken);
    offer(n, way, types);
}

static void offer_claims(negation *n, const json *schemas, uint32_t count, claim_kind kind) {
    shape way = *n->base;
    for (uint32_t i = 0; i < count; i++)
        shape_add_claim(n->compiler, &way, (claim){&schemas[i], kind}, n->depth);
    offer(n, way, TYPE_ANY);
}

static void offer_other_values(negation *n, const json *values, uint32_t count) {
    unsigned types = TYPE_ANY;
    for (uint32_t i = 0; i < count && store_spend(n->compiler->store, 1); i++)
        types &= ~(type_of(&values[i]) & TYPE_COMPOUND);
    offer_fact(n, (fact){.kind = FACT_NONE_OF, .node = values, .count = count}, types);
}

static bool may_have_key(schema_compiler *c, const shape *s, span key) {
    if (c->look_ahead == MAX_LOOK_AHEAD)
        return true;
    c->look_ahead++;
    shape_list values = shape_expand(c, shape_of(c, shape_key_claims(c, s, key, false)), false);
    c->look_ahead--;
    return values.count > 0;
}

/* The key is there, with a value that is not valid under `schema`. */
static void offer_bad_value(negation *n, span key, const json *schema) {
    shape way = *n->base;
    if (n->room == 0 || !(way.types & TYPE_OBJECT))
        return;
    shape_add_fact(n->compiler, &way,
                   (fact){.kind = FACT_KEY, .key = key, .about = {schema, CLAIM_IS_NOT}});
    shape_add_fact(n->compiler, &way, (fact){.kind = FACT_REQUIRED, .key = key});
    if (may_have_key(n->compiler, &way, key))
        offer(n, way, TYPE_OBJECT);
}

static void break_object(negation *n, const json *schema) {
    JSON_EACH (name, json_get(schema, "required")) {
        fact absent = {.kind = FACT_KEY, .about = {&SCHEMA_FALSE, CLAIM_IS}};
        if (json_is(name, JSON_STRING)) {
            absent.key = text_of(name);
            offer_fact(n, absent, TYPE_OBJECT);
        }
    }
    const json *properties = json_get(schema, "properties");
    JSON_EACH (property, properties)
        if (property->key)
            offer_bad_value(n, key_of(property), property);
    const json *others = schema_get(schema, "additionalProperties");
    if (!others || json_get(schema, "patternProperties"))
        return;
    for (const fact *f = n->base->facts; f; f = f->earlier)
        if (f->kind == FACT_KEY && !schema_member(n->compiler, properties, f->key))
            offer_bad_value(n, f->key, others);
}

static void break_first_item(negation *n, const json *items) {
    shape way = *n->base;
    way.items.least = MAX(way.items.least, 1);
    shape_add_fact(n->compiler, &way, (fact){.kind = FACT_ITEMS, .about = {items, CLAIM_IS_NOT}});
    offer(n, way, TYPE_ARRAY);
}

static void break_keyword(negation *n, const json *schema, const json *keyword) {
    schema_compiler *c = n->compiler;
    const char *name = keyword->key;
    bool is_list = json_is(keyword, JSON_ARRAY);
    shape way = *n->base;
    unsigned types = shape_apply_bound(c, &way, schema, keyword, true);
    if (types) {
        offer(n, way, types);
    } else if (!strcmp(name, "const") && schema_draft_has(c, name)) {
        offer_other_values(n, keyword, 1);
    } else if (!strcmp(name, "enum") && is_list) {
        offer_other_values(n, keyword->items, keyword->count);
    } else if (!strcmp(name, "pattern") && json_is(keyword, JSON_STRING)) {
        offer_fact(n, (fact){.kind = FACT_NOT_PATTERN, .node = keyword}, TYPE_STRING);
    } else if (!strcmp(name, "items") && !is_list && json_is_set(keyword) &&
               !json_get(schema, "prefixItems")) {
        break_first_item(n, keyword);
    } else if (!strcmp(name, "not") && json_is_set(keyword)) {
        offer_claims(n, keyword, 1, CLAIM_IS);
    } else if ((!strcmp(name, "anyOf") || !strcmp(name, "oneOf")) && is_list) {
        offer_claims(n, keyword->items, keyword->count, CLAIM_IS_NOT);
    } else if (!strcmp(name, "allOf") && is_list) {
        JSON_EACH (part, keyword)
            offer_claims(n, part, 1, CLAIM_IS_NOT);
    } else if (!strcmp(name, "$ref") && json_is_set(keyword)) {
        const json *target = schema_resolve(c, keyword);
        offer_claims(n, target, target != NULL, CLAIM_IS_NOT);
    }
}

void shape_negate(schema_compiler *c, const shape *s, open_claim negated, shape_list *out) {
    const json *schema = schema_follow(c, negated.is.node);
    shape overlap = *s;
    shape_add_claim(c, &overlap, (claim){schema, CLAIM_IS}, negated.depth);
    if (shape_is_void(c, &overlap)) {
        shape_list_add(c, out, s);
        return;
    }
    if (!json_is(schema, JSON_OBJECT))
        return;
    size_t first = out->count;
    negation n = {c, s, negated.depth, MAX(MAX_WAYS / s->ways, 1), out};
    break_object(&n, schema);
    JSON_EACH (keyword, schema)
        if (keyword == json_get(schema, keyword->key) && store_spend(c->store, schema->count))
            break_keyword(&n, schema, keyword);
    if (schema_get(schema, "type"))
        offer(&n, *s, ~schema_types(c, schema_get(schema, "type")));
    for (size_t i = first; i < out->count; i++)
        out->items[i].ways *= (int)(out->count - first);
}
