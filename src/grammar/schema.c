/* From a JSON Schema to a term: its rules, and the values that have no parts. */
#include "grammar/schema.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"

enum { MAX_INDENT = 32 };

typedef struct {
    term_id rule;
    claim_list claims;
} unbuilt_rule;

text_encoding schema_encoding(const schema_compiler *c) {
    return c->request->spelling == SPELL_GEMMA ? ENCODE_RAW : ENCODE_JSON;
}

/* ---- Strings ---- */

static text_encoding encoding_for(const schema_compiler *c, writing how) {
    return how == WRITE_BARE ? ENCODE_RAW : schema_encoding(c);
}

static term_id any_character(schema_compiler *c, text_encoding encoding) {
    if (c->characters[encoding] == NOTHING)
        c->characters[encoding] = term_any_character(c->store, encoding);
    return c->characters[encoding];
}

/* Where nothing looks at a string's characters, each may have any of its spellings. */
static term_id plain_character(schema_compiler *c) {
    static const span escape =
        SPAN("\\\\(/|u([0-9a-cefA-CEF][0-9a-fA-F]{3}|[dD]([0-7][0-9a-fA-F]{2}|"
             "[89abAB][0-9a-fA-F]{2}\\\\u[dD][c-fC-F][0-9a-fA-F]{2})))");
    if (c->plain_character == NOTHING) {
        term_id escapes = schema_pattern(c, c->root, escape, (regex_options){0});
        c->plain_character = grammar_either(c->store, any_character(c, ENCODE_JSON), escapes);
    }
    return c->plain_character;
}

/* `known` may be this, for no condition yet. */
enum { UNRESTRICTED = -1 };

static term_id restrict_to(term_store *store, term_id known, term_id condition) {
    return known == UNRESTRICTED ? condition : term_both(store, known, condition);
}

static term_id scalar_literal(schema_compiler *c, const json *value, text_encoding encoding) {
    bool python = c->request->spelling == SPELL_PYTHON;
    if (value->kind == JSON_STRING)
        return term_encoded(c->store, text_of(value), encoding);
    if (value->kind == JSON_NUMBER)
        return term_number(c->store, value);
    if (value->kind == JSON_NULL)
        return term_literal(c->store, python ? "None" : "null");
    if (value->boolean)
        return term_literal(c->store, python ? "True" : "true");
    return term_literal(c->store, python ? "False" : "false");
}

/* The values of these types that the shape's enums have; or UNRESTRICTED. */
static term_id listed_values(schema_compiler *c, const shape *s, unsigned types,
                             text_encoding encoding) {
    const fact *list = shape_find(s, FACT_ONE_OF);
    term_id result = list ? NOTHING : UNRESTRICTED;
    for (uint32_t i = 0; list && i < list->count; i++)
        if (type_of(&list->node[i]) & types && shape_lists(c, s, &list->node[i]))
            result = grammar_either(c->store, result, scalar_literal(c, &list->node[i], encoding));
    return result;
}

static term_id pattern_term(schema_compiler *c, const fact *f, text_encoding encoding) {
    const char *format = f->kind == FACT_FORMAT ? format_pattern(f->node->text) : NULL;
    regex_options options = {encoding, !format, f->kind == FACT_NOT_PATTERN};
    return schema_pattern(c, f->node, format ? (span){format, strlen(format)} : text_of(f->node),
                          options);
}

static term_id local_times(schema_compiler *c, const fact *f, text_encoding encoding) {
    static const span pattern = SPAN("([01]\\d|2[0-3]):[0-5]\\d(:[0-5]\\d(\\.\\d{1,9})?)?");
    return schema_pattern(c, f->node, pattern, (regex_options){.encoding = encoding});
}

/* The texts that its enums, patterns and formats allow; or UNRESTRICTED. */
static term_id wanted_texts(schema_compiler *c, const shape *s, text_encoding encoding) {
    term_id result = listed_values(c, s, TYPE_STRING, encoding);
    for (const fact *f = s->facts; f; f = f->earlier)
        if (f->kind == FACT_PATTERN)
            result = restrict_to(c->store, result, pattern_term(c, f, encoding));
    for (const fact *f = s->facts; f; f = f->earlier) {
        if (f->kind != FACT_FORMAT)
            continue;
        term_id formatted = restrict_to(c->store, result, pattern_term(c, f, encoding));
        /* zod's times have this format beside a pattern that forbids the offset which it needs. */
        bool gives_way = json_text_is(f->node, "time") && shape_find(s, FACT_PATTERN) &&
                         !term_is_live(c->store, formatted);
        result = gives_way ? term_both(c->store, result, local_times(c, f, encoding)) : formatted;
    }
    return result;
}

static term_id unwanted_texts(schema_compiler *c, const shape *s, text_encoding encoding) {
    term_id result = NOTHING;
    for (const fact *f = s->facts; f && store_spend(c->store, 1); f = f->earlier) {
        if (f->kind == FACT_NOT_PATTERN)
            result = grammar_either(c->store, result, pattern_term(c, f, encoding));
        for (uint32_t i = 0; f->kind == FACT_NONE_OF && i < f->count; i++)
            if (f->node[i].kind == JSON_STRING)
                result = grammar_either(c->store, result, scalar_literal(c, &f->node[i], encoding));
    }
    return result;
}

static term_id string_content(schema_compiler *c, const shape *s, writing how) {
    term_store *store = c->store;
    text_encoding encoding = encoding_for(c, how);
    term_id result = wanted_texts(c, s, encoding), unwanted = unwanted_texts(c, s, encoding);
    bool plain = result == UNRESTRICTED && unwanted == NOTHING && how == WRITE_VALUE &&
                 encoding == ENCODE_JSON;
    if (result == UNRESTRICTED || s->length.least > 0 || s->length.most < UNBOUNDED) {
        term_id character = plain ? plain_character(c) : any_character(c, encoding);
        result = restrict_to(store, result,
                             grammar_repeat(store, character, s->length.least, s->length.most));
    }
    return term_texts_except(store, result, unwanted, encoding);
}

static term_id string_value(schema_compiler *c, const shape *s, writing how) {
    term_store *store = c->store;
    term_id content = string_content(c, s, how), markers = c->request->not_in_bare;
    if (how == WRITE_BARE && markers != NOTHING)
        return term_both(store, content, grammar_free_text(store, markers, false));
    if (how == WRITE_BARE || how == WRITE_KEY)
        return content;
    term_id quote = c->request->spelling == SPELL_GEMMA ? grammar_special(store, "<|\"|>")
                                                        : term_literal(store, "\"");
    return GRAMMAR_SEQUENCE(store, quote, content, quote);
}

/* ---- Numbers ---- */

static term_id multiples_of(schema_compiler *c, const json *keyword) {
    term_id multiples;
    if (!(keyword->number > 0) || isinf(keyword->number))
        return schema_malformed(c, keyword, "a number above 0");
    if (!term_multiple_of(c->store, keyword->number, &multiples))
        return schema_refuse(c, keyword, "its digits must be at most 10000, in 15 decimal places");
    return multiples;
}

static term_id numbers_within(term_store *store, number_range range, unsigned types, writing how) {
    if (types == TYPE_NUMBER && how != WRITE_CANONICAL)
        return term_numbers(store, range, NUMBERS_DECIMAL);
    term_id whole = types & TYPE_INTEGER ? term_numbers(store, range, NUMBERS_WHOLE) : NOTHING;
    if (!(types & TYPE_FRACTION))
        return whole;
    return grammar_either(store, whole, term_numbers(store, range, NUMBERS_FRACTIONAL));
}

static term_id numbers_other_than(term_store *store, const json *number) {
    number_bound value = {number_value(number), true};
    term_id below = term_numbers(store, (number_range){{-INFINITY, false}, value}, NUMBERS_DECIMAL);
    term_id above = term_numbers(store, (number_range){value, {INFINITY, false}}, NUMBERS_DECIMAL);
    return grammar_either(store, below, above);
}

static term_id number_term(schema_compiler *c, const shape *s, writing how) {
    term_store *store = c->store;
    unsigned types = s->types & TYPE_NUMBER;
    term_id listed = listed_values(c, s, types, ENCODE_RAW), result = listed;
    for (const fact *f = s->facts; f; f = f->earlier) {
        if (f->kind == FACT_MULTIPLE)
            result = restrict_to(store, result, multiples_of(c, f->node));
        for (uint32_t i = 0; f->kind == FACT_NONE_OF && i < f->count; i++)
            if (f->node[i].kind == JSON_NUMBER && isfinite(f->node[i].number))
                result = restrict_to(store, result, numbers_other_than(store, &f->node[i]));
    }
    bool unbounded = s->range.low.value == -INFINITY && s->range.high.value == INFINITY;
    if (unbounded && listed != UNRESTRICTED)
        return result;
    if (unbounded && result == UNRESTRICTED && types == TYPE_NUMBER && how != WRITE_CANONICAL)
        return term_any_number(store);
    return restrict_to(store, result, numbers_within(store, s->range, types, how));
}

/* ---- Values ---- */

static term_id shape_term(schema_compiler *c, const shape *s, writing how) {
    static const json words[] = {{.kind = JSON_NULL},
                                 {.kind = JSON_BOOL, .boolean = true},
                                 {.kind = JSON_BOOL, .boolean = false}};
    term_store *store = c->store;
    term_id result = NOTHING;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (s->types & type_of(&words[i]) && shape_lists(c, s, &words[i]))
            result = grammar_either(store, result, scalar_literal(c, &words[i], ENCODE_RAW));
    if (s->types & TYPE_NUMBER)
        result = grammar_either(store, result, number_term(c, s, how));
    if (s->types & TYPE_STRING)
        result = grammar_either(store, result, string_value(c, s, how));
    if (s->types & TYPE_ARRAY)
        result = grammar_either(store, result, schema_array(c, s));
    if (s->types & TYPE_OBJECT)
        result = grammar_either(store, result, schema_object(c, s, NULL));
    return result;
}

static shape_list shapes_of(schema_compiler *c, claim_list claims, unsigned types) {
    shape start = shape_of(c, claims);
    start.types = types;
    return shape_expand(c, start, false);
}

term_id schema_value(schema_compiler *c, claim_list claims, unsigned types, writing how) {
    shape_list shapes = shapes_of(c, claims, types);
    term_id result = NOTHING;
    for (size_t i = 0; i < shapes.count && !c->store->failed; i++)
        result = grammar_either(c->store, result, shape_term(c, &shapes.items[i], how));
    return result;
}

term_id schema_rule(schema_compiler *c, claim_list claims) {
    for (size_t i = 0; i < claims.count; i++)
        if (claims.items[i].kind == CLAIM_IS && json_same(claims.items[i].node, &SCHEMA_FALSE))
            return NOTHING;
    const char *key = claims.count > 0 ? (const char *)claims.items : "";
    size_t length = claims.count * sizeof *claims.items;
    unbuilt_rule added = {map_get(&c->rules, key, length), claims};
    if (added.rule != MAP_ABSENT)
        return added.rule;
    added.rule = term_new_rule(c->store);
    schema_remember(c, &c->rules, key, length, added.rule);
    buffer_append(&c->unbuilt, &added, sizeof added);
    return store_check(c->store, &c->unbuilt) ? added.rule : NOTHING;
}

static void build_rules(schema_compiler *c) {
    for (size_t i = 0; i < c->unbuilt.length / sizeof(unbuilt_rule) && !c->store->failed; i++) {
        unbuilt_rule next = ((const unbuilt_rule *)c->unbuilt.data)[i];
        term_id body = schema_value(c, next.claims, TYPE_ANY, WRITE_VALUE);
        c->store->terms[next.rule].is.a = body;
    }
}

/* Enough for compact JSON, and for that of a formatter. */
static void make_punctuation(schema_compiler *c) {
    term_store *s = c->store;
    term_id gap = EMPTY;
    c->space = EMPTY;
    if (c->request->spelling != SPELL_GEMMA) {
        gap = term_optional(s, term_literal(s, " "));
        term_id blank = grammar_either(s, term_literal(s, " "), term_literal(s, "\t"));
        term_id line =
            grammar_then(s, term_literal(s, "\n"), grammar_repeat(s, blank, 0, MAX_INDENT));
        c->space = grammar_either(s, gap, line);
    }
    c->comma = grammar_then(s, term_literal(s, ","), c->space);
    c->colon = grammar_then(s, term_literal(s, ":"), gap);
}

static term_id root_value(schema_compiler *c) {
    const schema_request *request = c->request;
    claim_list claims = {0};
    claims_add(c, &claims, (claim){c->root, CLAIM_IS});
    if (!request->members)
        return schema_value(c, claims, request->object_only ? TYPE_OBJECT : TYPE_ANY,
                            request->spelling == SPELL_BARE ? WRITE_BARE : WRITE_VALUE);
    shape_list shapes = shapes_of(c, claims, TYPE_OBJECT);
    term_id result = NOTHING;
    for (size_t i = 0; i < shapes.count; i++)
        result =
            grammar_either(c->store, result, schema_object(c, &shapes.items[i], request->members));
    return result;
}

term_id grammar_schema(grammar *g, const schema_request *request) {
    static const json anything = {.kind = JSON_BOOL, .boolean = true};
    schema_compiler c = {
        .store = g, .request = request, .root = request->schema ? request->schema : &anything};
    schema_index(&c);
    make_punctuation(&c);
    term_id whole = root_value(&c);
    build_rules(&c);
    store_settle_rules(g);
    if (!term_is_live(g, whole))
        store_fail(g, INFER_ERROR_ARGUMENT,
                   "%s: no %s is valid under it, as far as could be found; look for a required key "
                   "that it forbids, or bounds that cross",
                   request->name, request->members || request->object_only ? "object" : "value");
    arena_free(&c.memory);
    buffer_free(&c.named);
    buffer_free(&c.unbuilt);
    map_free(&c.scopes);
    map_free(&c.patterns);
    map_free(&c.rules);
    return g->failed ? NOTHING : term_group(g, whole);
}
