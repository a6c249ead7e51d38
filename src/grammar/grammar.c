/* A grammar's start and end, its simple parts, and the public constraints. */
#include <stdlib.h>
#include <string.h>

#include "base/markup.h"
#include "grammar/regex.h"

enum { MAX_SCHEMA_BYTES = 1 << 20 };
/* Each running request has a copy, which the engine's thread makes. */
enum { MAX_FINISHED_TERMS = MAX_TERMS / 4 };

static grammar *keep(grammar *g, bool ok) {
    if (!ok)
        grammar_discard(g);
    return ok ? g : NULL;
}

grammar *grammar_open(infer_error *error) {
    grammar *g = malloc(sizeof *g);
    return keep(g, g ? store_init(g, error) : FAIL_MEMORY(error));
}

grammar *grammar_reopen(const infer_constraint *constraint, grammar_part *part,
                        infer_error *error) {
    grammar *g = malloc(sizeof *g);
    *part = constraint->whole;
    return keep(g, g ? store_copy(g, &constraint->store, part, error) : FAIL_MEMORY(error));
}

void grammar_discard(grammar *g) {
    if (g)
        store_free(g);
    free(g);
}

static bool fill_constraint(infer_constraint *self, const grammar *g, term_id whole) {
    atomic_init(&self->holders, 1);
    self->whole = whole;
    if (!store_copy(&self->store, g, &self->whole, g->error))
        return false;
    self->store.error = NULL; /* it is only read from now on */
    return self->store.count <= MAX_FINISHED_TERMS ||
           FAIL(g->error, INFER_ERROR_UNSUPPORTED,
                "the constraint is too complex: it is past the limit on size");
}

infer_constraint *grammar_finish(grammar *g, grammar_part whole) {
    if (!g)
        return NULL;
    if (!term_is_live(g, whole))
        store_fail(g, INFER_ERROR_ARGUMENT, "no reply can satisfy the constraint");
    infer_constraint *result = g->failed ? NULL : malloc(sizeof *result);
    if (!result) {
        store_fail_memory(g);
    } else if (!fill_constraint(result, g, whole)) {
        infer_constraint_close(result);
        result = NULL;
    }
    grammar_discard(g);
    return result;
}

infer_constraint *constraint_hold(const infer_constraint *constraint) {
    infer_constraint *held = (infer_constraint *)constraint; /* only its count changes */
    atomic_fetch_add(&held->holders, 1);
    return held;
}

void infer_constraint_close(infer_constraint *constraint) {
    if (!constraint || atomic_fetch_sub(&constraint->holders, 1) > 1)
        return;
    store_free(&constraint->store);
    free(constraint);
}

/* ---- Parts ---- */

grammar_part grammar_special(grammar *g, const char *spelling) {
    return GRAMMAR_SEQUENCE(g, grammar_text(g, &(char){SPECIAL_START}, 1),
                            term_literal(g, spelling), grammar_text(g, &(char){SPECIAL_END}, 1));
}

grammar_part grammar_free_text(grammar *g, grammar_part markers, bool with_specials) {
    int last = with_specials ? UINT8_MAX : (unsigned char)SPECIAL_START - 1;
    term_id any = term_star(g, term_bytes(g, 0, last));
    return term_except(g, any, GRAMMAR_SEQUENCE(g, any, markers, any));
}

grammar_part grammar_space(grammar *g, int most) {
    term_id blank = NOTHING;
    for (const char *c = " \t\r\n"; *c; c++)
        blank = grammar_either(g, blank, grammar_text(g, c, 1));
    return grammar_repeat(g, blank, 0, most);
}

grammar_part grammar_regex(grammar *g, const char *name, const char *pattern) {
    regex_fault fault;
    term_id result = regex_compile(g, (span){pattern, strlen(pattern)}, (regex_options){0}, &fault);
    if (fault.cause)
        return store_fail(g, fault.status, "%s: %s, at byte %zu", name, fault.cause, fault.offset);
    if (!term_is_live(g, result))
        return store_fail(g, INFER_ERROR_ARGUMENT, "%s: no text matches it", name);
    return result;
}

/* ---- The public options ---- */

static term_id from_schema_text(grammar *g, const char *name, span text) {
    if (text.length > MAX_SCHEMA_BYTES)
        return store_fail(g, INFER_ERROR_UNSUPPORTED, "%s is longer than the limit of 1 MiB", name);
    arena memory = {0};
    infer_error error;
    schema_request request = {.name = name,
                              .schema = json_parse(&memory, name, text.data, text.length, &error)};
    term_id result = NOTHING;
    if (!request.schema)
        store_fail(g, error.status == INFER_ERROR_FILE ? INFER_ERROR_ARGUMENT : error.status, "%s",
                   error.message);
    /* As a schema, OpenAI's wrapper has no known keyword, and so would allow any value at all. */
    else if (json_is(json_get(request.schema, "json_schema"), JSON_OBJECT) ||
             (json_get(request.schema, "name") && json_get(request.schema, "schema") &&
              !json_get(request.schema, "type") && !json_get(request.schema, "properties")))
        store_fail(g, INFER_ERROR_ARGUMENT,
                   "%s is a response format; give only what it has as \"schema\"", name);
    else
        result = grammar_schema(g, &request);
    arena_free(&memory);
    return result;
}

static term_id from_choices(grammar *g, const char *name, const char *const *choices,
                            size_t count) {
    term_id result = NOTHING;
    for (size_t i = 0; i < count && !g->failed; i++) {
        span choice = {choices[i], strlen(choices[i])};
        if (span_valid_length(choice) < choice.length)
            return store_fail(g, INFER_ERROR_ARGUMENT, "%s: choice %zu is not UTF-8", name, i + 1);
        result = grammar_either(g, result, term_encoded(g, choice, ENCODE_RAW));
    }
    return result;
}

grammar_part grammar_from_options(grammar *g, const infer_constraint_options *o) {
    bool has_choices = o->choices && o->choice_count > 0;
    if (!!o->json_schema + o->json_object + !!o->regex + has_choices != 1)
        return store_fail(
            g, INFER_ERROR_ARGUMENT,
            "a constraint is exactly one of a JSON Schema, any JSON object, a regular "
            "expression, and a list of one or more choices");
    if (o->json_schema)
        return from_schema_text(g, o->name ? o->name : "the schema",
                                (span){o->json_schema, o->json_schema_length});
    if (o->regex)
        return grammar_regex(g, o->name ? o->name : "the regular expression", o->regex);
    if (o->json_object)
        return grammar_schema(g, &(schema_request){.name = "the schema", .object_only = true});
    return from_choices(g, o->name ? o->name : "the choices", o->choices, o->choice_count);
}
