#include "markup/call_reader.h"

#include <string.h>

#include "base/markup.h"

/* Of a bare value, after which it is plain whether it could be anything but a string. */
enum { UNDECIDED_BYTES = 8 };

static bool span_is(span text, const char *other) {
    return other && text.length == strlen(other) && memcmp(text.data, other, text.length) == 0;
}

static void set_name(call_reader *self, span name) {
    buffer_append(&self->name, name.data, name.length);
    self->tool = name.length > 0 ? tool_set_find(self->tools, name) : NULL;
}

static value_reader arguments_reader(const call_reader *self) {
    return (value_reader){self->tags->form->written_in, self->tags->quote, .is_arguments = true};
}

void call_start(call_reader *self, const tool_set *tools, const call_tags *tags, span name) {
    static const call_step first_steps[] = {[BODY_ARGUMENTS] = CALL_IN_ARGUMENTS,
                                            [BODY_MEMBERS] = CALL_AT_MEMBER,
                                            [BODY_PARAMETERS] = CALL_AT_PARAMETER};
    self->tools = tools;
    self->tags = tags;
    self->step = first_steps[tags->form->body];
    self->has_arguments = self->has_others = self->is_string = false;
    self->value = arguments_reader(self);
    buffer_truncate(&self->name, 0);
    buffer_truncate(&self->arguments, 0);
    set_name(self, name);
}

/* Moves past the pattern, if it is there. */
static read_result take(const char *pattern, text_cursor *text, tag_match *found) {
    read_result result = tags_match(pattern, text, found);
    if (result == READ_DONE)
        text->at = found->end;
    return result;
}

/* ---- The members of {"name": ..., "arguments": ...}, in any order ---- */

static read_result start_member(call_reader *self, text_cursor *text) {
    tag_match found;
    read_result result = tags_match(TAG_GAP "\"" TAG_KEY "\"" TAG_GAP ":" TAG_GAP, text, &found);
    if (result != READ_DONE)
        return result;
    text->at = found.end;
    const call_form *form = self->tags->form;
    bool is_arguments = span_is(found.key, "arguments") || span_is(found.key, form->arguments_key);
    self->member = is_arguments                 ? MEMBER_ARGUMENTS
                   : span_is(found.key, "name") ? MEMBER_NAME
                                                : MEMBER_OTHER;
    if (self->member == MEMBER_OTHER)
        self->has_others |= !span_is(found.key, "id") && !span_is(found.key, "type");
    if ((is_arguments && self->has_arguments) ||
        (self->member == MEMBER_NAME && self->name.length > 0) ||
        (self->has_others && form->unmarked))
        return READ_FAILED;
    buffer_truncate(&self->scratch, 0);
    self->value = (value_reader){.is_arguments = is_arguments && text->data[text->at] == '{'};
    self->step = CALL_IN_MEMBER;
    return READ_DONE;
}

/* Takes the name, or arguments that the model wrote as the text of an object. */
static bool keep_string(call_reader *self) {
    arena memory = {0};
    infer_error error = {0};
    const json *string =
        buffer_check(&self->scratch, &error)
            ? json_parse_strict(&memory, "call", self->scratch.data, self->scratch.length, &error)
            : NULL;
    bool ok = string && json_is_c_string(string);
    if (ok && self->member == MEMBER_NAME) {
        set_name(self, (span){string->text, string->count});
    } else if (ok) {
        ok = json_is(json_parse_strict(&memory, "call", string->text, string->count, &error),
                     JSON_OBJECT);
        if (ok)
            buffer_append(&self->arguments, string->text,
                          (size_t)(strrchr(string->text, '}') + 1 - string->text));
    }
    self->scratch.out_of_memory |= error.status == INFER_ERROR_MEMORY;
    arena_free(&memory);
    return ok;
}

static read_result read_member(call_reader *self, text_cursor *text) {
    bool is_object = self->value.is_arguments;
    read_result result =
        value_read(&self->value, text, is_object ? &self->arguments : &self->scratch);
    if (result != READ_DONE)
        return result;
    if (!is_object && self->member != MEMBER_OTHER && !keep_string(self))
        return READ_FAILED;
    self->has_arguments |= self->member == MEMBER_ARGUMENTS;
    self->step = CALL_AFTER_MEMBER;
    return READ_DONE;
}

static read_result end_member(call_reader *self, text_cursor *text) {
    tag_match found;
    read_result result = take(TAG_GAP EITHER(",", "}"), text, &found);
    if (result != READ_DONE)
        return result;
    if (text->data[text->at - 1] == ',') {
        self->step = CALL_AT_MEMBER;
        return READ_DONE;
    }
    if (self->name.length == 0 || (self->has_others && !self->has_arguments))
        return READ_FAILED;
    if (!self->has_arguments)
        buffer_append_text(&self->arguments, "{}");
    self->has_arguments = true;
    self->step = CALL_AT_END;
    return READ_DONE;
}

/* ---- Parameters between tags ---- */

static void write_key(call_reader *self) {
    buffer *out = &self->arguments;
    buffer_append_text(out, out->length > 1 ? ", " : "");
    self->value.key_start = out->length;
    json_quote(out, self->key.data, self->key.length);
    self->value.key_end = out->length;
    buffer_append_text(out, ": ");
}

static span value_so_far(const call_reader *self, const text_cursor *text) {
    return (span){text->data + self->value_start, text->at - self->value_start};
}

static void start_string(call_reader *self, const text_cursor *text) {
    write_key(self);
    buffer_append_text(&self->arguments, "\"");
    value_escape(&self->arguments, value_so_far(self, text));
    self->is_string = true;
}

static json_kind kind_starting_with(char c) {
    return c == '{'                             ? JSON_OBJECT
           : c == '[' || c == '('               ? JSON_ARRAY
           : c == '-' || (c >= '0' && c <= '9') ? JSON_NUMBER
           : c == 't' || c == 'f'               ? JSON_BOOL
           : c == 'n'                           ? JSON_NULL
                                                : JSON_STRING;
}

/* From its first UNDECIDED_BYTES, which are more than true, false or null and a line end. */
static bool must_be_string(const call_reader *self, char first) {
    json_kind kind = kind_starting_with(first);
    bool is_long = kind == JSON_OBJECT || kind == JSON_ARRAY || kind == JSON_NUMBER;
    return self->kinds & KIND_BIT(JSON_STRING) && !markup_is_space(first) &&
           !(is_long && self->kinds & KIND_BIT(kind));
}

/* Templates write a value that is no string as JSON, or as Python prints it. */
static bool write_other_value(call_reader *self, const text_cursor *text) {
    text_cursor bare = {text->data, self->value_start, text->at, .ended = true, text->tags};
    value_reader reader = {.written_in = NOTATION_PYTHON};
    buffer_truncate(&self->scratch, 0);
    if (value_read(&reader, &bare, &self->scratch) != READ_DONE || self->scratch.out_of_memory)
        return false;
    while (bare.at < bare.length && markup_is_space(bare.data[bare.at]))
        bare.at++;
    json_kind kind = kind_starting_with(*self->scratch.data);
    if (bare.at < bare.length || (self->kinds & KIND_BIT(JSON_STRING) &&
                                  (kind == JSON_STRING || !(self->kinds & KIND_BIT(kind)))))
        return false;
    write_key(self);
    buffer_append(&self->arguments, self->scratch.data, self->scratch.length);
    return true;
}

static read_result start_parameter(call_reader *self, text_cursor *text, bool complete) {
    tag_match found;
    read_result parameter = take(self->tags->before_value, text, &found);
    if (parameter == READ_NEEDS_MORE && !text->ended)
        return parameter;
    if (parameter != READ_DONE) {
        read_result end = tags_match(self->tags->after, text, &found);
        if (end == READ_FAILED || (end == READ_NEEDS_MORE && !complete))
            return end;
        buffer_append_text(&self->arguments, self->arguments.length > 0 ? "}" : "{}");
        self->has_arguments = true;
        self->step = CALL_AT_END;
        return READ_DONE;
    }
    buffer_append_text(&self->arguments, self->arguments.length > 0 ? "" : "{");
    buffer_truncate(&self->key, 0);
    buffer_append(&self->key, found.key.data, found.key.length);
    self->kinds = !found.flag.length            ? tool_parameter_kinds(self->tool, found.key)
                  : span_is(found.flag, "true") ? KIND_BIT(JSON_STRING)
                                                : ANY_KIND & ~KIND_BIT(JSON_STRING);
    self->value_start = text->at;
    if (self->kinds == KIND_BIT(JSON_STRING))
        start_string(self, text);
    self->step = CALL_IN_PARAMETER;
    return READ_DONE;
}

/* Nothing is escaped in a bare value, so its end tag counts only if the call goes on after it. */
static read_result find_value_end(const call_reader *self, const text_cursor *text, size_t *end) {
    tag_match found;
    read_result result = tags_match(self->tags->after_value, text, &found);
    if (result != READ_DONE)
        return result;
    text_cursor after = *text;
    *end = after.at = found.end;
    result = tags_match(self->tags->before_value, &after, &found);
    read_result closing = tags_match(self->tags->after, &after, &found);
    result = result > closing ? result : closing;
    return result == READ_NEEDS_MORE && text->ended ? READ_DONE : result;
}

static read_result read_parameter(call_reader *self, text_cursor *text) {
    size_t end = 0;
    read_result result;
    while ((result = find_value_end(self, text, &end)) == READ_FAILED) {
        span unit = {text->data + text->at, markup_unit_length(text->data + text->at)};
        text->at += unit.length;
        span value = value_so_far(self, text);
        if (self->is_string)
            value_escape(&self->arguments, unit);
        else if (value.length >= UNDECIDED_BYTES && must_be_string(self, *value.data))
            start_string(self, text);
    }
    if (result != READ_DONE)
        return result;
    if (!self->is_string && !write_other_value(self, text))
        start_string(self, text);
    buffer_append_text(&self->arguments, self->is_string ? "\"" : "");
    self->is_string = false;
    text->at = end;
    self->step = CALL_AT_PARAMETER;
    return READ_DONE;
}

/* ---- The whole call ---- */

static read_result read_arguments(call_reader *self, text_cursor *text) {
    read_result result = value_read(&self->value, text, &self->arguments);
    self->has_arguments = result == READ_DONE;
    self->step = self->has_arguments ? CALL_AT_END : self->step;
    return result;
}

/* A call whose body is whole counts even if the reply ends before its last tags. */
static read_result read_end(call_reader *self, text_cursor *text) {
    read_result result = take(self->tags->after, text, &(tag_match){0});
    if (result == READ_FAILED || (result == READ_NEEDS_MORE && !text->ended))
        return result;
    text->at = result == READ_DONE ? text->at : text->length;
    self->step = CALL_ENDED;
    return READ_DONE;
}

static read_result read_step(call_reader *self, text_cursor *text, bool complete) {
    if (self->tags->form->unmarked && self->name.length > 0 && !self->tool)
        return READ_FAILED;
    switch (self->step) {
    case CALL_AT_MEMBER:
        return start_member(self, text);
    case CALL_IN_MEMBER:
        return read_member(self, text);
    case CALL_AFTER_MEMBER:
        return end_member(self, text);
    case CALL_AT_PARAMETER:
        return start_parameter(self, text, complete);
    case CALL_IN_PARAMETER:
        return read_parameter(self, text);
    case CALL_IN_ARGUMENTS:
        return read_arguments(self, text);
    default:
        return read_end(self, text);
    }
}

read_result call_read(call_reader *self, text_cursor *text, bool complete) {
    read_result result = READ_DONE;
    while (result == READ_DONE && self->step != CALL_ENDED)
        result = read_step(self, text, complete);
    return result;
}

size_t call_streamable_bytes(const call_reader *self) {
    return self->arguments.length - (self->has_arguments && self->arguments.length > 0);
}

/* A client may run whatever parses. The last value may be only part of what the model meant, so
 * its key is repeated with null, which JSON's readers take in its place. */
void call_abandon(call_reader *self) {
    buffer *out = &self->arguments;
    buffer_truncate(out, call_streamable_bytes(self));
    if (self->is_string)
        buffer_append_text(out, "\"");
    else if (!self->has_arguments && self->tags->form->body != BODY_PARAMETERS)
        value_close_inner(&self->value, out);
    if (out->out_of_memory)
        return;
    size_t last = out->length - 1;
    while (markup_is_space(out->data[last]))
        last--;
    buffer_append_text(out, out->data[last] == '{' || out->data[last] == ',' ? "" : ", ");
    if (self->value.key_end > self->value.key_start && self->value.is_arguments) {
        buffer_truncate(&self->scratch, 0);
        buffer_append(&self->scratch, out->data + self->value.key_start,
                      self->value.key_end - self->value.key_start);
        buffer_append(out, self->scratch.data, self->scratch.length);
        buffer_append_text(out, ": null, ");
    }
    buffer_append_text(out, "\"_incomplete\": true}");
}

bool call_reader_check(call_reader *self, infer_error *error) {
    return !(self->name.out_of_memory || self->arguments.out_of_memory ||
             self->scratch.out_of_memory || self->key.out_of_memory) ||
           FAIL_MEMORY(error);
}

void call_reader_free(call_reader *self) {
    buffer_free(&self->name);
    buffer_free(&self->arguments);
    buffer_free(&self->scratch);
    buffer_free(&self->key);
}
