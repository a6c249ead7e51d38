#include "markup/constraint.h"

#include <stdio.h>
#include <string.h>

#include "base/markup.h"
#include "grammar/terms.h"

enum { MAX_GAP_BYTES = 2, MAX_NUMBER_DIGITS = 5 };

#define PLACEHOLDERS TAG_NAME TAG_KEY TAG_WORD TAG_FLAG TAG_GAP

typedef struct {
    grammar *g;
    const markup *rules;
    const call_tags *tags;
    bool all_schemas; /* those of tools that are not strict apply too */
    grammar_part gap;
} builder;

/* ---- Patterns, which have their usual spelling alone ---- */

static span whole(const char *pattern) {
    return (span){pattern, strlen(pattern)};
}

/* `filling` stands for a TAG_NAME or a TAG_FLAG. */
static grammar_part spell(const builder *b, span pattern, span filling) {
    grammar *g = b->g;
    grammar_part rest = GRAMMAR_EMPTY;
    for (const char *p = pattern.data + pattern.length; p-- > pattern.data;) {
        grammar_part part =
            *p == *TAG_GAP    ? b->gap
            : *p == *TAG_WORD ? grammar_repeat(g, term_bytes(g, '0', '9'), 1, MAX_NUMBER_DIGITS)
            : *p == *TAG_NAME || *p == *TAG_FLAG ? grammar_text(g, filling.data, filling.length)
                                                 : grammar_text(g, p, 1);
        rest = grammar_then(g, part, rest);
    }
    return rest;
}

static grammar_part tags_of(const builder *b, const char *pattern) {
    return spell(b, whole(pattern), SPAN(""));
}

/* The text with which the pattern always starts. */
static grammar_part start_of(const builder *b, const char *pattern) {
    return grammar_text(b->g, pattern, strcspn(pattern, PLACEHOLDERS));
}

static grammar_part optional(const builder *b, grammar_part part) {
    return grammar_repeat(b->g, part, 0, 1);
}

/* One item or more. */
static grammar_part list_of(const builder *b, grammar_part item, grammar_part separator) {
    grammar_part next = grammar_then(b->g, separator, item);
    return grammar_then(b->g, item, grammar_repeat(b->g, next, 0, GRAMMAR_UNBOUNDED));
}

/* ---- Arguments ---- */

static value_spelling spelling_of(const call_form *form) {
    return form->body == BODY_PARAMETERS         ? SPELL_BARE
           : form->written_in == NOTATION_PYTHON ? SPELL_PYTHON
           : form->written_in == NOTATION_GEMMA  ? SPELL_GEMMA
                                                 : SPELL_JSON;
}

static member_markup members_of(const builder *b) {
    if (b->tags->form->body != BODY_PARAMETERS)
        return (member_markup){GRAMMAR_EMPTY, tags_of(b, "="), GRAMMAR_EMPTY,
                               .separator = tags_of(b, "," TAG_GAP)};
    const char *before = b->tags->before_value, *key = strchr(before, *TAG_KEY);
    return (member_markup){
        .before_key = spell(b, (span){before, (size_t)(key - before)}, SPAN("")),
        .after_key = spell(b, whole(key + 1), SPAN("false")),
        .after_key_of_string = spell(b, whole(key + 1), SPAN("true")),
        .after_value = tags_of(b, b->tags->after_value),
        .separator = GRAMMAR_EMPTY,
    };
}

/* Whatever the parser can read as members, under no schema. */
static grammar_part any_members(const builder *b, const schema_request *request) {
    grammar *g = b->g;
    const member_markup *members = request->members;
    grammar_part key = grammar_regex(g, request->name, "[A-Za-z0-9_$@.-]{1,128}");
    grammar_part value =
        request->spelling == SPELL_BARE
            ? grammar_free_text(g, request->not_in_bare, false)
            : grammar_schema(g, &(schema_request){request->name, .spelling = request->spelling});
    grammar_part after_key = grammar_either(g, members->after_key, members->after_key_of_string);
    grammar_part member =
        GRAMMAR_SEQUENCE(g, members->before_key, key, after_key, value, members->after_value);
    return optional(b, list_of(b, member, members->separator));
}

/* Keys that stand between tags, or bare, have no escapes. */
static void check_keys(const builder *b, const schema_request *request) {
    if (request->spelling == SPELL_JSON)
        return;
    JSON_EACH (property, json_get(request->schema, "properties"))
        if (property->key &&
            (!tags_can_key((span){property->key, property->key_length}) ||
             (request->spelling != SPELL_BARE && strpbrk(property->key, ":=,'()[]{}"))))
            store_fail(b->g, INFER_ERROR_UNSUPPORTED,
                       "%s: this model's calls cannot have the key \"%.80s\"", request->name,
                       property->key);
}

/* Under the tool's schema; or any at all, if `tool` is NULL. */
static grammar_part arguments_of(const builder *b, const chat_tool *tool) {
    static const json no_others = {"additionalProperties", sizeof "additionalProperties" - 1,
                                   .kind = JSON_BOOL};
    static const json no_parameters = {.kind = JSON_OBJECT, .items = &no_others, .count = 1};
    char name[128];
    snprintf(name, sizeof name, "the parameters of the tool \"%.64s\"",
             tool ? tool->name.data : "");
    member_markup members = members_of(b);
    schema_request request = {name, .spelling = spelling_of(b->tags->form), .object_only = true};
    request.schema = !tool ? NULL : tool->schema ? tool->schema : &no_parameters;
    if (request.spelling == SPELL_BARE || request.spelling == SPELL_PYTHON)
        request.members = &members;
    if (request.spelling == SPELL_BARE)
        request.not_in_bare = members.after_value;
    check_keys(b, &request);
    grammar_part part =
        !tool && request.members ? any_members(b, &request) : grammar_schema(b->g, &request);
    return request.spelling == SPELL_PYTHON
               ? GRAMMAR_SEQUENCE(b->g, tags_of(b, "("), part, tags_of(b, ")"))
               : part;
}

/* ---- Calls ---- */

static grammar_part call_of(const builder *b, const chat_tool *tool, grammar_part arguments) {
    const call_form *form = b->tags->form;
    if (!tags_can_name(tool->name))
        return store_fail(b->g, INFER_ERROR_UNSUPPORTED,
                          "a call of the tool \"%.80s\" cannot be enforced; give it a name of "
                          "letters, digits, \"_\" and \"-\"",
                          tool->name.data);
    grammar_part before = spell(b, whole(b->tags->before), tool->name);
    if (form->body != BODY_MEMBERS)
        return grammar_then(b->g, before, arguments);
    return GRAMMAR_SEQUENCE(b->g, before,
                            spell(b, SPAN("\"name\": \"" TAG_NAME "\", \""), tool->name),
                            tags_of(b, form->arguments_key ? form->arguments_key : "arguments"),
                            tags_of(b, "\": "), arguments, tags_of(b, "}"));
}

static grammar_part calls_of(const builder *b) {
    grammar *g = b->g;
    const tool_set *tools = &b->rules->tools;
    grammar_part any = arguments_of(b, NULL), call = GRAMMAR_NOTHING;
    for (const chat_tool *tool = tools->tools; tool < tools->tools + tools->count; tool++) {
        if (!tool->allowed)
            continue;
        grammar_part arguments = tool->strict || b->all_schemas ? arguments_of(b, tool) : any;
        call = grammar_either(g, call, call_of(b, tool, arguments));
    }
    call = grammar_then(g, term_group(g, call), tags_of(b, b->tags->after));
    if (tools->single || b->tags->form->single)
        return GRAMMAR_SEQUENCE(g, tags_of(b, b->tags->open), call, tags_of(b, b->tags->close));
    /* Without the last gap, a model that ends its line would have to call again. */
    return GRAMMAR_SEQUENCE(g, tags_of(b, b->tags->open),
                            list_of(b, call, tags_of(b, b->tags->separator)),
                            tags_of(b, b->tags->close), b->gap);
}

/* ---- The reply ---- */

/* Text that the parser reads as content alone. */
static grammar_part plain_content(const builder *b) {
    grammar *g = b->g;
    const reasoning_form *reasoning = &b->rules->reasoning;
    bool anywhere = !b->tags->form->at_start;
    grammar_part call = start_of(b, b->tags->first);
    grammar_part first_tags = anywhere || reasoning->answer ? GRAMMAR_NOTHING : call;
    if (b->rules->may_reason && !b->rules->opened && !reasoning->answer)
        first_tags = grammar_either(g, first_tags, start_of(b, reasoning->start));
    grammar_part blank = grammar_either(g, term_bytes(g, '\t', '\r'), tags_of(b, " "));
    grammar_part misread = GRAMMAR_SEQUENCE(g, term_star(g, blank), first_tags,
                                            grammar_free_text(g, GRAMMAR_NOTHING, true));
    return term_except(g, grammar_free_text(g, anywhere ? call : GRAMMAR_NOTHING, false), misread);
}

/* `format` is GRAMMAR_NOTHING if there is none. */
static grammar_part answer_of(const builder *b, grammar_part format) {
    grammar *g = b->g;
    const markup *rules = b->rules;
    bool has_header = rules->reasoning.answer && !rules->continues;
    grammar_part calls = rules->tools.offered ? calls_of(b) : GRAMMAR_NOTHING;
    grammar_part calls_alone = grammar_then(g, has_header ? GRAMMAR_EMPTY : b->gap, calls);
    if (rules->tools.required)
        return calls_alone;
    grammar_part content = rules->has_format ? format : plain_content(b);
    if (!rules->has_format && !b->tags->form->at_start)
        return grammar_then(g, content, optional(b, calls));
    grammar_part header = has_header ? tags_of(b, rules->reasoning.answer) : GRAMMAR_EMPTY;
    return grammar_either(g, calls_alone, grammar_then(g, header, content));
}

static grammar_part reply_of(const builder *b, grammar_part format) {
    grammar *g = b->g;
    const markup *rules = b->rules;
    const reasoning_form *form = &rules->reasoning;
    grammar_part end = tags_of(b, form->end), answer = term_group(g, answer_of(b, format));
    grammar_part between = form->answer         ? tags_of(b, form->prefix)
                           : rules->keeps_space ? GRAMMAR_EMPTY
                                                : b->gap;
    grammar_part reasoned =
        GRAMMAR_SEQUENCE(g, grammar_free_text(g, end, false), end, between, answer);
    if (rules->opened || !rules->may_reason)
        return rules->opened ? reasoned : answer;
    grammar_part before = form->answer ? GRAMMAR_EMPTY : b->gap;
    return grammar_either(g, answer,
                          GRAMMAR_SEQUENCE(g, before, tags_of(b, form->start), reasoned));
}

static bool may_start_with_space(grammar *g, grammar_part part) {
    bool may = false;
    for (const char *c = " \t\n\v\f\r"; *c; c++)
        may |= term_is_live(g, term_derive(g, part, *c));
    return may;
}

static bool compile(markup *self, const infer_constraint *format, bool all_schemas,
                    infer_error *error) {
    grammar_part content = GRAMMAR_NOTHING;
    grammar *g = format ? grammar_reopen(format, &content, error) : grammar_open(error);
    if (!g)
        return false;
    self->keeps_space = may_start_with_space(g, content);
    builder b = {g, self, self->calls, all_schemas, grammar_space(g, MAX_GAP_BYTES)};
    self->constraint = grammar_finish(g, reply_of(&b, content));
    return self->constraint;
}

/* A call that is forced follows its schema too, where that can be enforced. */
bool markup_constrain(markup *self, const infer_constraint *format, infer_error *error) {
    if (self->tools.required && compile(self, format, true, error))
        return true;
    return !(self->tools.required && error->status == INFER_ERROR_MEMORY) &&
           compile(self, format, false, error);
}
