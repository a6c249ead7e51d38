/* What each keyword says about a value, where that involves no choice. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "grammar/schema.h"

enum { MAX_FOLLOWED = 64 };

void shape_add_fact(schema_compiler *c, shape *s, fact added) {
    fact *kept = schema_allocate(c, 1, sizeof *kept);
    if (!kept)
        return;
    *kept = added;
    kept->earlier = s->facts;
    s->facts = kept;
}

void shape_add_claim(schema_compiler *c, shape *s, claim added, int depth) {
    const open_claim **list =
        added.kind == CLAIM_IS || added.kind == CLAIM_EQUALS ? &s->first : &s->later;
    open_claim *kept = added.node ? schema_allocate(c, 1, sizeof *kept) : NULL;
    if (!kept)
        return;
    *kept = (open_claim){added, depth, *list};
    *list = kept;
}

bool schema_draft_has(const schema_compiler *c, const char *keyword) {
    return c->draft >= DRAFT_6 || strcmp(keyword, "const") != 0;
}

const json *schema_follow(schema_compiler *c, const json *schema) {
    for (int i = 0; i < MAX_FOLLOWED && schema_spend_on_keys(c, schema); i++) {
        const json *reference = schema_get(schema, "$ref");
        uint32_t notes = !!json_get(schema, "description") + !!json_get(schema, "title") +
                         !!json_get(schema, "default");
        if (!reference || (!c->references_stand_alone && schema->count > notes + 1))
            return schema;
        const json *target = schema_resolve(c, reference);
        if (!target)
            return &SCHEMA_FALSE;
        schema = target;
    }
    schema_refuse(c, schema, "its references go in a circle, or past the limit of 64 in a row");
    return &SCHEMA_FALSE;
}

/* ---- Types ---- */

unsigned type_of(const json *value) {
    static const unsigned types[] = {
        [JSON_NULL] = TYPE_NULL,     [JSON_BOOL] = TYPE_BOOLEAN, [JSON_NUMBER] = TYPE_FRACTION,
        [JSON_STRING] = TYPE_STRING, [JSON_ARRAY] = TYPE_ARRAY,  [JSON_OBJECT] = TYPE_OBJECT};
    bool whole = value->kind == JSON_NUMBER && value->number == floor(value->number);
    return whole ? TYPE_INTEGER : types[value->kind];
}

unsigned schema_types(schema_compiler *c, const json *type) {
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {{"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER},
                 {"number", TYPE_NUMBER}, {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
                 {"object", TYPE_OBJECT}, {"any", TYPE_ANY}};
    unsigned types = 0;
    uint32_t count = json_is(type, JSON_ARRAY) ? type->count : 1;
    for (uint32_t i = 0; i < count && store_spend(c->store, 1); i++) {
        const json *name = json_is(type, JSON_ARRAY) ? &type->items[i] : type;
        size_t row = 0;
        while (row < COUNT_OF(names) && !json_text_is(name, names[row].name))
            row++;
        if (row == COUNT_OF(names))
            return (unsigned)schema_malformed(
                c, type,
                "one or a list of null, boolean, integer, number, string, array and object");
        types |= names[row].types;
    }
    return types;
}

/* ---- Bounds ---- */

typedef struct {
    const char *keyword;
    unsigned types;
    bool is_lower, exclusive;
} bound_rule;

static const bound_rule BOUNDS[] = {
    {"minimum", TYPE_NUMBER, true, false},         {"maximum", TYPE_NUMBER, false, false},
    {"exclusiveMinimum", TYPE_NUMBER, true, true}, {"exclusiveMaximum", TYPE_NUMBER, false, true},
    {"minLength", TYPE_STRING, true, false},       {"maxLength", TYPE_STRING, false, false},
    {"minItems", TYPE_ARRAY, true, false},         {"maxItems", TYPE_ARRAY, false, false},
    {"minProperties", TYPE_OBJECT, true, false},   {"maxProperties", TYPE_OBJECT, false, false},
};

static void bound_number(shape *s, bool is_lower, number_bound bound) {
    number_bound *old = is_lower ? &s->range.low : &s->range.high;
    if (bound.value == old->value)
        old->exclusive |= bound.exclusive;
    else if (is_lower == (bound.value > old->value))
        *old = bound;
}

static void bound_count(count_range *counts, bool is_lower, number_bound bound) {
    long double count = bound.value + (is_lower ? bound.exclusive : -bound.exclusive);
    if (is_lower)
        counts->least = (int32_t)MIN(MAX(counts->least, count), UNBOUNDED - 1);
    else
        counts->most = (int32_t)MIN(counts->most, count);
}

unsigned shape_apply_bound(schema_compiler *c, shape *s, const json *schema, const json *keyword,
                           bool opposite) {
    const bound_rule *rule = BOUNDS;
    while (rule < BOUNDS + COUNT_OF(BOUNDS) && strcmp(rule->keyword, keyword->key) != 0)
        rule++;
    if (rule == BOUNDS + COUNT_OF(BOUNDS) || !json_is_set(keyword) ||
        (rule->exclusive && json_is(keyword, JSON_BOOL)))
        return 0;
    bool is_count = rule->types != TYPE_NUMBER;
    if (!json_is(keyword, JSON_NUMBER) || isnan(keyword->number) ||
        (is_count && (keyword->number < 0 || type_of(keyword) != TYPE_INTEGER)))
        return (unsigned)schema_malformed(c, keyword, is_count ? "a count" : "a number");
    if (!schema_spend_on_keys(c, schema))
        return 0;
    /* Draft 4 says so with a boolean beside the bound. */
    const json *flag = json_get(schema, rule->is_lower ? "exclusiveMinimum" : "exclusiveMaximum");
    bool exclusive = rule->exclusive || (!is_count && json_is_true(flag));
    number_bound bound = {number_value(keyword), exclusive != opposite};
    bool is_lower = rule->is_lower != opposite;
    if (!is_count)
        bound_number(s, is_lower, bound);
    else if (rule->types == TYPE_STRING)
        bound_count(&s->length, is_lower, bound);
    else
        bound_count(rule->types == TYPE_ARRAY ? &s->items : &s->members, is_lower, bound);
    return rule->types;
}

/* ---- Keywords of one type ---- */

/* A keyword, if it is there and of that kind. */
static const json *expect(schema_compiler *c, const json *schema, const char *keyword,
                          json_kind kind) {
    static const char *const kinds[] = {[JSON_BOOL] = "true or false",
                                        [JSON_NUMBER] = "a number",
                                        [JSON_STRING] = "a string",
                                        [JSON_ARRAY] = "a list",
                                        [JSON_OBJECT] = "an object"};
    const json *node = schema_get(schema, keyword);
    if (node && node->kind != kind)
        schema_malformed(c, node, kinds[kind]);
    return json_is(node, kind) ? node : NULL;
}

static void add_keyword(schema_compiler *c, shape *s, fact_kind kind, const json *keyword) {
    if (keyword)
        shape_add_fact(c, s, (fact){.kind = kind, .node = keyword});
}

static void apply_scalars(schema_compiler *c, shape *s, const json *schema) {
    add_keyword(c, s, FACT_PATTERN, expect(c, schema, "pattern", JSON_STRING));
    add_keyword(c, s, FACT_MULTIPLE, expect(c, schema, "multipleOf", JSON_NUMBER));
    add_keyword(c, s, FACT_MULTIPLE, expect(c, schema, "divisibleBy", JSON_NUMBER));
    const json *format = json_get(schema, "format");
    if (json_text(format) && format_pattern(format->text))
        add_keyword(c, s, FACT_FORMAT, format);
    if (json_text_is(format, "int32") || json_text_is(format, "int64")) {
        long double limit = json_text_is(format, "int32") ? 0x1p31L : 0x1p63L;
        bound_number(s, true, (number_bound){-limit, false});
        bound_number(s, false, (number_bound){limit, true});
    }
}

static void add_items(schema_compiler *c, shape *s, uint32_t first, int32_t last, claim about) {
    if (about.node)
        shape_add_fact(
            c, s, (fact){.kind = FACT_ITEMS, .positions = {(int32_t)first, last}, .about = about});
}

static void apply_arrays(schema_compiler *c, shape *s, const json *schema) {
    const json *tuple = expect(c, schema, "prefixItems", JSON_ARRAY);
    const json *rest = schema_get(schema, "items");
    bool skips_tuple = c->draft == DRAFT_2020;
    if (json_is(rest, JSON_ARRAY)) {
        if (tuple)
            schema_malformed(c, rest, "one schema, beside \"prefixItems\"");
        tuple = rest;
        rest = schema_get(schema, "additionalItems");
        skips_tuple = true;
    }
    for (uint32_t i = 0; tuple && i < tuple->count; i++)
        add_items(c, s, i, (int32_t)i, (claim){&tuple->items[i], CLAIM_IS});
    add_items(c, s, tuple && skips_tuple ? tuple->count : 0, UNBOUNDED, (claim){rest, CLAIM_IS});
    if (json_is_true(expect(c, schema, "uniqueItems", JSON_BOOL)))
        add_keyword(c, s, FACT_UNIQUE, json_get(schema, "uniqueItems"));

    /* The items that it asks for are put first. */
    const json *contained = schema_get(schema, "contains");
    int64_t count = 1;
    const json *least = contained ? schema_get(schema, "minContains") : NULL;
    if (least && !json_integer(least, 0, UNBOUNDED - 1, &count))
        schema_malformed(c, least, "a count");
    if (c->draft < DRAFT_2019) /* it has no minContains, so that cannot ask for less */
        count = MAX(count, 1);
    if (contained && count > 0) {
        add_items(c, s, 0, (int32_t)count - 1, (claim){contained, CLAIM_IS});
        s->items.least = MAX(s->items.least, (int32_t)count);
    }
}

static bool has_subschemas(const json *schema) {
    static const char *const keywords[] = {"$ref",  "allOf", "anyOf",
                                           "oneOf", "if",    "dependentSchemas"};
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (json_get(schema, keywords[i]))
            return true;
    return false;
}

const json *schema_other_keys(const json *schema) {
    const json *others = schema_get(schema, "additionalProperties");
    return others ? others : schema_get(schema, "unevaluatedProperties");
}

static void apply_objects(schema_compiler *c, shape *s, const json *schema, bool loose) {
    const json *properties = expect(c, schema, "properties", JSON_OBJECT);
    JSON_EACH (property, properties) {
        fact about_key = {.kind = FACT_KEY, .key = key_of(property), .about = {property, CLAIM_IS}};
        shape_add_fact(c, s, about_key);
        /* Draft 3's way. */
        if (!loose && schema_spend_on_keys(c, property) &&
            json_is_true(json_get(property, "required")))
            shape_add_fact(c, s, (fact){.kind = FACT_REQUIRED, .key = key_of(property)});
    }
    const json *required = json_is(json_get(schema, "required"), JSON_BOOL)
                               ? NULL
                               : expect(c, schema, "required", JSON_ARRAY);
    JSON_EACH (name, required) {
        if (json_is(name, JSON_STRING))
            shape_add_fact(c, s, (fact){.kind = FACT_REQUIRED, .key = text_of(name)});
        else
            schema_malformed(c, required, "a list of strings");
    }
    if (expect(c, schema, "patternProperties", JSON_OBJECT) || schema_other_keys(schema))
        add_keyword(c, s, FACT_OTHER_KEYS, schema);
    const json *names = schema_get(schema, "propertyNames");
    if (names)
        shape_add_fact(c, s, (fact){.kind = FACT_NAMES, .about = {names, CLAIM_IS}});
}

/* ---- Keywords of any type ---- */

static void refuse_unsupported(schema_compiler *c, const shape *s, const json *schema) {
    static const struct {
        const char *keyword;
        unsigned types;
    } rows[] = {{"$dynamicRef", TYPE_ANY},
                {"$recursiveRef", TYPE_ANY},
                {"disallow", TYPE_ANY},
                {"maxContains", TYPE_ARRAY},
                {"unevaluatedItems", TYPE_ARRAY}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const json *keyword = schema_get(schema, rows[i].keyword);
        if (keyword && !json_is_true(keyword) && s->types & rows[i].types)
            schema_refuse(c, keyword, "this keyword is not supported");
    }
    const json *others = schema_other_keys(schema);
    if (others && others == json_get(schema, "unevaluatedProperties") && !json_is_true(others) &&
        has_subschemas(schema))
        schema_refuse(c, others, "it is not supported beside \"$ref\", \"allOf\" and their like");
}

/* The last is applied first, so the properties of allOf keep their order. */
static void add_subschemas(schema_compiler *c, shape *s, const json *list, int depth) {
    for (uint32_t i = json_is(list, JSON_ARRAY) ? list->count : 0; i-- > 0;)
        shape_add_claim(c, s, (claim){&list->items[i], CLAIM_IS}, depth);
    if (json_is(list, JSON_OBJECT))
        shape_add_claim(c, s, (claim){list, CLAIM_IS}, depth);
}

static void add_conditions(schema_compiler *c, shape *s, const json *schema, int depth) {
    static const char *const keywords[] = {"dependencies", "dependentRequired", "dependentSchemas"};
    shape_add_claim(c, s, (claim){schema_get(schema, "not"), CLAIM_IS_NOT}, depth);
    if (schema_get(schema, "if") && (schema_get(schema, "then") || schema_get(schema, "else")))
        shape_add_claim(c, s, (claim){schema, CLAIM_CONDITION}, depth);
    for (size_t i = 0; i < COUNT_OF(keywords); i++) {
        const json *dependencies = expect(c, schema, keywords[i], JSON_OBJECT);
        JSON_EACH (dependency, dependencies)
            shape_add_claim(c, s, (claim){dependency, CLAIM_DEPENDS}, depth);
    }
}

void shape_apply_keywords(schema_compiler *c, shape *s, const json *schema, int depth, bool loose) {
    enum { STEPS_PER_KEYWORD = 4 };
    if (!store_spend(c->store, STEPS_PER_KEYWORD * (int64_t)schema->count))
        return;
    if (schema_get(schema, "type"))
        s->types &= schema_types(c, schema_get(schema, "type"));
    JSON_EACH (keyword, schema)
        shape_apply_bound(c, s, schema, keyword, false);
    if (s->types & TYPE_OBJECT)
        apply_objects(c, s, schema, loose);
    add_subschemas(c, s, expect(c, schema, "allOf", JSON_ARRAY), depth);
    const json *reference = schema_get(schema, "$ref");
    if (reference)
        shape_add_claim(c, s, (claim){schema_resolve(c, reference), CLAIM_IS}, depth);
    if (!loose || schema_draft_has(c, "const"))
        shape_add_claim(c, s, (claim){json_get(schema, "const"), CLAIM_EQUALS}, depth);
    if (loose)
        return;
    refuse_unsupported(c, s, schema);
    add_subschemas(c, s, json_get(schema, "extends"), depth);
    apply_scalars(c, s, schema);
    if (s->types & TYPE_ARRAY)
        apply_arrays(c, s, schema);
    add_conditions(c, s, schema, depth);
}

void shape_apply_value(schema_compiler *c, shape *s, const json *value) {
    s->types &= type_of(value);
    if (!(type_of(value) & TYPE_COMPOUND)) {
        shape_add_fact(c, s, (fact){.kind = FACT_ONE_OF, .node = value, .count = 1});
        return;
    }
    number_bound size = {0};
    for (uint32_t i = 0; i < value->count; i++) {
        claim about = {&value->items[i], CLAIM_EQUALS};
        if (value->kind == JSON_ARRAY) {
            add_items(c, s, i, (int32_t)i, about);
            size.value++;
        } else if (schema_member(c, value, key_of(about.node)) == about.node) { /* the last wins */
            span key = key_of(about.node);
            shape_add_fact(c, s, (fact){.kind = FACT_KEY, .key = key, .about = about});
            shape_add_fact(c, s, (fact){.kind = FACT_REQUIRED, .key = key});
            size.value++;
        }
    }
    bound_count(value->kind == JSON_ARRAY ? &s->items : &s->members, false, size);
    if (value->kind == JSON_ARRAY)
        bound_count(&s->items, true, size);
}
