#include "markup/markup.h"

#include <stdlib.h>
#include <string.h>

#include "base/markup.h"
#include "markup/constraint.h"
#include "text/chat.h"
#include "text/detokenizer.h"

typedef struct {
    markup *self;
    buffer tags;
    bool failed;
    infer_error *error;
} resolver;

/* Joins two patterns, either of which may be NULL. */
static const char *resolve_both(resolver *r, const char *first, const char *second) {
    markup *self = r->self;
    const char *joined =
        arena_format(&self->memory, r->error, "%s%s", first ? first : "", second ? second : "");
    const char *resolved =
        joined ? tags_resolve(joined, self->vocabulary, self->constrained, &self->memory, r->error)
               : NULL;
    r->failed |= !resolved;
    buffer_append_text(&r->tags, resolved ? resolved : "");
    return resolved;
}

static const char *resolve(resolver *r, const char *pattern) {
    return pattern ? resolve_both(r, pattern, NULL) : NULL;
}

static call_tags resolve_calls(resolver *r, const call_form *form) {
    const char *separator = form->separator ? form->separator : TAG_GAP;
    return (call_tags){
        .form = form,
        .first = resolve_both(r, form->open, form->before),
        .next = resolve_both(r, separator, form->before),
        .open = resolve_both(r, form->open, NULL),
        .separator = resolve(r, separator),
        .before = resolve(r, form->before),
        .after = resolve_both(r, form->after, NULL),
        .close = resolve_both(r, form->close, NULL),
        .before_value = resolve(r, form->before_value),
        .after_value = resolve(r, form->after_value),
        .quote = resolve(r, form->quote),
    };
}

static bool resolve_forms(markup *self, const call_form *form, infer_error *error) {
    resolver r = {self, .error = error};
    reasoning_form *reasoning = &self->reasoning;
    reasoning->start = resolve(&r, reasoning->start);
    reasoning->end = resolve(&r, reasoning->end);
    reasoning->prefix = resolve(&r, reasoning->prefix);
    reasoning->answer = resolve(&r, reasoning->answer);
    for (; form; form = self->constrained ? NULL : form->other)
        self->calls[self->call_form_count++] = resolve_calls(&r, form);
    if (!r.failed && buffer_check(&r.tags, error))
        self->tags = arena_copy(&self->memory, r.tags.data, r.tags.length, error);
    buffer_free(&r.tags);
    return self->tags;
}

static int32_t find_token(const markup *self, const char *text) {
    return text ? tokenizer_find(self->vocabulary, text, strlen(text)) : -1;
}

static void find_tokens(markup *self, const call_form *form, const infer_markup_options *options) {
    for (size_t i = 0; i < MAX_FORM_END_TOKENS; i++)
        self->end_tokens[i] = find_token(self, form->end_tokens[i]);
    self->inner_token = find_token(self, self->reasoning.inner_token);
    int32_t counted = find_token(self, form->counted_token);
    for (size_t i = 0; counted >= 0 && i < options->token_count; i++)
        self->earlier_calls += options->tokens[i] == counted;
}

/* A constraint lets the reply reason only if the model knows how, or else it would be a way out. */
static bool read_prompt(markup *self, const char *source, const infer_markup_options *options,
                        infer_error *error) {
    const reasoning_form *form = &self->reasoning;
    buffer end = {0};
    detokenizer_spell_end(self->vocabulary, options->tokens, options->token_count, &end);
    bool ok = buffer_check(&end, error);
    bool closed = ok && markup_ends_with(end.data, end.length, form->closing);
    bool knows =
        form->sign || find_token(self, form->opening) >= 0 || strstr(source, form->closing);
    self->opened = ok && markup_ends_with(end.data, end.length, form->opening);
    self->may_reason = !self->constrained || (knows && !closed && !self->continues);
    buffer_free(&end);
    return ok;
}

static bool read_request(markup *self, const infer_markup_options *options, infer_error *error) {
    const json *request = NULL;
    if (options->request) {
        request = chat_parse_request(&self->request_tree, "the request",
                                     (span){options->request, options->request_length}, error);
        if (!request)
            return false;
    }
    const json *continues = json_get(request, "continue_final_message");
    self->continues = json_is(continues, JSON_BOOL) && continues->boolean;
    return tool_set_read(&self->tools, request, &self->memory, error);
}

static bool prepare(markup *self, const chat *templates, const infer_markup_options *options,
                    infer_error *error) {
    if (!read_request(self, options, error))
        return false;
    const char *source = chat_template_for(templates, self->tools.count > 0)->source;
    const call_form *form = call_form_of(source);
    self->reasoning = *reasoning_form_of(source);
    self->has_format = options->format;
    self->constrained = self->has_format || self->tools.limited;
    find_tokens(self, form, options);
    return resolve_forms(self, form, error) && read_prompt(self, source, options, error) &&
           (!self->constrained || markup_constrain(self, options->format, error));
}

/* Parsed JSON is many times its text's size, and only bare values need their schemas later. */
static void drop_schemas(markup *self) {
    if (self->tools.offered && self->calls[0].form->body == BODY_PARAMETERS)
        return;
    for (size_t i = 0; i < self->tools.count; i++)
        self->tools.tools[i].schema = NULL;
    arena_free(&self->request_tree);
}

markup *markup_create(const chat *templates, const tokenizer *vocabulary,
                      const infer_markup_options *options, infer_error *error) {
    markup *self = calloc(1, sizeof *self);
    if (!self) {
        FAIL_MEMORY(error);
        return NULL;
    }
    self->vocabulary = vocabulary;
    if (!prepare(self, templates, options, error)) {
        markup_close(self);
        return NULL;
    }
    drop_schemas(self);
    return self;
}

void markup_close(markup *self) {
    if (!self)
        return;
    infer_constraint_close(self->constraint);
    tool_set_free(&self->tools);
    arena_free(&self->request_tree);
    arena_free(&self->memory);
    free(self);
}
